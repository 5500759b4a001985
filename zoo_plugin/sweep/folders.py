"""A sweep's memory: each run's folder says which run it is, and how far it has got. There is no central list."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

from filelock import FileLock, Timeout
from huggingface_sb3 import EnvironmentName
from rl_zoo3.utils import get_latest_run_id

from sb3_options.checkpoint import store
from sb3_options.support.files import atomic_write, check_version
from zoo_plugin.sweep.arguments import differences
from zoo_plugin.sweep.plan import Run

FORMAT_VERSION = 1
_RECORD = "sweep_run.json"
_FINISHED = "finished"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoint = path / "checkpoint"
        self.output = path / "output.txt"

    @property
    def run(self) -> Run | None:
        """``None`` if no sweep made the folder."""
        file = self.path / _RECORD
        if not file.is_file():
            return None
        try:
            record = json.loads(file.read_text())
            check_version("sweep record", record.get("version"), FORMAT_VERSION, file)
            return Run(**record["run"])
        except (json.JSONDecodeError, AttributeError, KeyError, TypeError) as error:
            raise ValueError(f"{file} is damaged ({error!r}). Restore it, or move its folder away.") from error

    def write(self, run: Run) -> None:
        with atomic_write(self.path / _RECORD) as file:
            file.write(json.dumps({"version": FORMAT_VERSION, "run": asdict(run)}, indent=1).encode())

    @property
    def finished(self) -> bool:
        """The zoo saves a model on Ctrl-C too, so only this mark tells."""
        return (self.path / _FINISHED).exists()

    @property
    def has_saved(self) -> bool:
        """Whether the folder holds any training or results."""
        results = [*self.path.glob("*.zip"), *self.path.glob("evaluations.npz"), *self.checkpoint.glob("*.zip")]
        return bool(results) or store.saved_steps(self.checkpoint) > 0

    def mark_finished(self) -> None:
        (self.path / _FINISHED).touch()

    def lock(self) -> FileLock:
        """Held by whichever process works on the run."""
        return FileLock(self.path / "lock")

    @property
    def progress(self) -> float:
        """From 0 to 1."""
        try:
            return 1.0 if self.finished else min(float((self.path / "progress").read_text()), 1.0)
        except (OSError, ValueError):
            return 0.0

    @progress.setter
    def progress(self, fraction: float) -> None:
        (self.path / "progress").write_text(f"{fraction:.4f}")

    def _holds_work(self, run: Run) -> bool:
        if run.trials is not None:
            return any(self.path.parent.glob("*/progress"))
        try:
            with self.lock().acquire(blocking=False):
                return self.finished or self.has_saved
        except Timeout:
            return True

    def check(self, run: Run) -> bool:
        """Whether the folder's run has other settings. That is allowed only if it failed before it saved anything."""
        old = self.run
        assert old is not None
        changes = differences(old.arguments, run.arguments)
        if changes and self._holds_work(run):
            raise ValueError(
                f"{self.path} holds {run} with other settings: {'; '.join(changes)}. "
                "Go back to those, name a new --variant, or use another folder."
            )
        return bool(changes)

    def update(self, run: Run) -> None:
        if self.check(run):
            shutil.rmtree(self.checkpoint, ignore_errors=True)
        if run != self.run:
            self.write(run)
            if run.trials is not None:
                # The study may have been given more trials.
                (self.path / _FINISHED).unlink(missing_ok=True)


def _worker_path(root: Path, run: Run) -> Path:
    return root / "studies" / f"{run.name}-{EnvironmentName(run.env)}" / f"worker_{run.seed}"


def find(root: Path, runs: list[Run]) -> list[RunFolder | None]:
    """Each run's folder, if it has one."""
    known = {}
    for record in sorted([*root.glob(f"*/*/{_RECORD}"), *root.glob(f"studies/*/*/{_RECORD}")]):
        folder = RunFolder(record.parent)
        if (run := folder.run) and not folder.path.name.startswith("."):
            known[str(run)] = (run.algo, folder)
    for run in runs:
        if str(run) in known:
            algo, folder = known[str(run)]
            if algo != run.algo:
                raise ValueError(f"{folder.path} holds {run}, where that name means {algo}. Choose another name or folder.")
            folder.check(run)
    return [known[str(run)][1] if str(run) in known else None for run in runs]


def _create(root: Path, run: Run) -> RunFolder:
    env = EnvironmentName(run.env)
    parent = root / run.algo if run.trials is None else _worker_path(root, run).parent
    # The folder appears with its record or not at all.
    draft = RunFolder(parent / ".new")
    draft.write(run)
    if run.trials is not None:
        return RunFolder(draft.path.rename(_worker_path(root, run)))
    return RunFolder(draft.path.rename(parent / f"{env}_{get_latest_run_id(str(parent), env) + 1}"))


def claim(root: Path, runs: list[Run]) -> list[RunFolder]:
    """Each run's folder: the one that it has, or else the zoo's next."""
    root.mkdir(parents=True, exist_ok=True)
    with FileLock(root / ".sweep.lock"):
        found = find(root, runs)
        for run, folder in zip(runs, found, strict=True):
            if folder is not None:
                folder.update(run)
        return [folder or _create(root, run) for run, folder in zip(runs, found, strict=True)]
