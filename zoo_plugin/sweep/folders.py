"""A sweep's memory: each run's folder says which run it is, and how far it has got. There is no central list."""

import functools
import itertools
import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from filelock import FileLock, Timeout
from huggingface_sb3 import EnvironmentName

from sb3_options.checkpoint import rows, store
from sb3_options.support.files import atomic_write, check_version
from zoo_plugin.sweep.changes import Changes, Comparer
from zoo_plugin.sweep.plan import Run

FORMAT_VERSION = 1
_RECORD = "sweep_run.json"
_FINISHED = "finished"
_PROGRESS = "progress"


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

    def _results(self) -> list[Path]:
        return [file for pattern in ("*.zip", "*.npz", "*.pkl") for file in self.path.glob(pattern)]

    @property
    def has_saved(self) -> bool:
        """Whether the folder holds any training or results."""
        saves = [*self.checkpoint.glob("*.zip"), *rows.files(self.checkpoint), *self.path.glob("attempt_*")]
        return bool(self._results() or saves) or store.saved_steps(self.checkpoint) > 0

    def kept_work(self) -> int:
        """A number that grows whenever the run has done work that a restart will not repeat."""
        run, progress = self.run, self.path / _PROGRESS
        if run is not None and run.trials is not None:
            # A study's worker writes this file after each trial.
            return progress.stat().st_mtime_ns if progress.exists() else 0
        return store.saved_steps(self.checkpoint)

    def mark_finished(self) -> None:
        (self.path / _FINISHED).touch()

    def lock(self) -> FileLock:
        """Held by whichever process works on the run."""
        return FileLock(self.path / "lock")

    @property
    def progress(self) -> float:
        """From 0 to 1."""
        try:
            return 1.0 if self.finished else min(float((self.path / _PROGRESS).read_text()), 1.0)
        except (OSError, ValueError):
            return 0.0

    @progress.setter
    def progress(self, fraction: float) -> None:
        (self.path / _PROGRESS).write_text(f"{fraction:.4f}")

    def set_results_aside(self) -> None:
        """Move what an attempt without a checkpoint has left to ``attempt_<n>``, since the next would overwrite it."""
        if results := self._results():
            attempt = _first_free(self.path / f"attempt_{number}" for number in itertools.count(1))
            attempt.mkdir()
            for file in [*results, *self.path.glob("*monitor.csv"), *self.path.glob("*/vecnormalize.pkl")]:
                file.rename(attempt / file.name)

    def _is_running(self) -> bool:
        try:
            with self.lock().acquire(blocking=False):
                return False
        except Timeout:
            return True

    def _holds_work(self, run: Run) -> bool:
        if run.trials is not None:
            return any(self.path.parent.glob(f"*/{_PROGRESS}"))
        return self._is_running() or self.finished or self.has_saved

    def check(self, run: Run, comparer: Comparer | None = None) -> bool:
        """Whether the folder's run has other settings. That is allowed only if it failed before it saved anything."""
        return bool(self.allowed_changes(run, comparer or Comparer()).phrases)

    def allowed_changes(self, run: Run, comparer: Comparer) -> Changes:
        """How ``run`` differs from the folder's. Raises if going ahead would lose or mix training."""
        old = self.run
        assert old is not None
        changes = comparer.changes(old, run, self.path)
        if changes.phrases and self._holds_work(run):
            raise ValueError(
                f"{self.path} holds {run} with other settings: {'; '.join(changes.phrases)}. "
                "Go back to those, name a new --variant, or use another folder."
            )
        if changes.has_larger_total and self.finished and not store.exists(self.checkpoint):
            raise ValueError(
                f"{self.path} holds {run}, which has finished and has no checkpoint to go on from. "
                "Go back to its total, name a new --variant, or use another folder."
            )
        if changes.has_larger_total and run != old and self._is_running():
            raise ValueError(f"{run} is running in {self.path}, to a smaller total. Let it finish, or stop it first.")
        return changes

    def update(self, run: Run, comparer: Comparer | None = None) -> None:
        """Make the folder that of ``run``, or refuse."""
        changes, is_new = self.allowed_changes(run, comparer or Comparer()), run != self.run
        if changes.phrases:
            # The run has taken no step, so these two hold nothing but the settings that it failed with.
            store.remove(self.checkpoint)
            (self.path / EnvironmentName(run.env) / "config.yml").unlink(missing_ok=True)
        if changes.has_larger_total and self.finished:
            self.progress = 0
        # A study may have been given more trials.
        if changes.has_larger_total or (is_new and run.trials is not None):
            (self.path / _FINISHED).unlink(missing_ok=True)
        if is_new:
            self.write(run)


def _first_free(paths: Iterator[Path]) -> Path:
    return next(path for path in paths if not path.exists())


def find(root: Path, runs: list[Run]) -> list[RunFolder | None]:
    """Each run's folder, if it has one."""
    known, comparer = {}, Comparer()
    for record in sorted([*root.glob(f"*/*/{_RECORD}"), *root.glob(f"studies/*/*/{_RECORD}")]):
        folder = RunFolder(record.parent)
        if (run := folder.run) and not folder.path.name.startswith("."):
            known[str(run)] = (run.algo, folder)
    for run in runs:
        if str(run) in known:
            algo, folder = known[str(run)]
            if algo != run.algo:
                raise ValueError(f"{folder.path} holds {run}, where that name means {algo}. Choose another name or folder.")
            folder.check(run, comparer)
    return [known[str(run)][1] if str(run) in known else None for run in runs]


def _numbered_paths(parent: Path, env: EnvironmentName) -> Iterator[Path]:
    """The zoo's folders for an env, from the one after its latest."""
    numbers = (path.name.removeprefix(f"{env}_") for path in parent.glob(f"{env}_*"))
    first = max((int(number) for number in numbers if number.isdecimal()), default=0) + 1
    return (parent / f"{env}_{number}" for number in itertools.count(first))


def _create(path: Path, run: Run) -> RunFolder:
    # The folder appears with its record or not at all.
    draft = RunFolder(path.with_name(".new"))
    draft.write(run)
    return RunFolder(draft.path.rename(path))


def claim(root: Path, runs: list[Run]) -> list[RunFolder]:
    """Each run's folder: the one that it has, or else the zoo's next."""
    root.mkdir(parents=True, exist_ok=True)
    # Finding the latest number lists a whole folder, so it is done once and not for each run.
    numbered_paths, comparer, claimed = functools.cache(_numbered_paths), Comparer(), []
    with FileLock(root / ".sweep.lock"):
        for run, folder in zip(runs, find(root, runs), strict=True):
            env = EnvironmentName(run.env)
            if folder is not None:
                folder.update(run, comparer)
            elif run.trials is None:
                folder = _create(_first_free(numbered_paths(root / run.algo, env)), run)
            else:
                folder = _create(root / "studies" / f"{run.name}-{env}" / f"worker_{run.seed}", run)
            claimed.append(folder)
    return claimed
