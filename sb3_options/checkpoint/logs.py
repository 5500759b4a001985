"""A run's logs in a checkpoint. Running a script again empties its log files, so the checkpoint holds copies."""

import contextlib
import os
from pathlib import Path
from typing import Any

import psutil
from stable_baselines3.common.logger import CSVOutputFormat, TensorBoardOutputFormat
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_options.support.files import atomic_write


def _monitor_files(model: OffPolicyAlgorithm) -> list[Path]:
    """The files that Monitors have open. Asking the system finds those in env workers too, which cannot tell us."""
    assert model.env is not None
    workers = [worker.pid for worker in getattr(model.env.unwrapped, "processes", [])]
    paths = []
    for pid in [None, *workers]:
        with contextlib.suppress(psutil.Error):
            paths += [Path(file.path) for file in psutil.Process(pid).open_files() if file.path.endswith(Monitor.EXT)]
    return sorted(set(paths))


class Logs:
    """A model's log files. They are known by their path from the checkpoint's ``folder``, so the two can move together."""

    def __init__(self, model: OffPolicyAlgorithm, folder: Path) -> None:
        self._model, self._folder = model, folder.resolve()
        outputs: list[Any] = model.logger.output_formats
        self._board = next((output for output in outputs if isinstance(output, TensorBoardOutputFormat)), None)
        own_files = [output for output in outputs if hasattr(output, "file") and getattr(output, "own_file", True)]
        self._outputs = {self._name(output.file.name): output for output in own_files}
        self._monitors = {self._name(path): path for path in _monitor_files(model)}

    def _name(self, path: str | Path) -> str:
        try:
            return os.path.relpath(Path(path).resolve(), self._folder)
        except ValueError:  # On Windows, it is on another drive.
            return str(Path(path).resolve())

    def capture(self, started_at: int) -> dict[str, Any]:
        """The logs so far. ``started_at`` is the step from which this process has been writing the Monitors' files."""
        for output in self._outputs.values():
            output.file.flush()
        paths = {name: self._folder / name for name in [*self._outputs, *self._monitors]}
        return {
            "files": {name: path.read_bytes() for name, path in paths.items() if path.exists()},
            "tensorboard": self._board and self._name(self._board.writer.log_dir),
            "started_at": started_at,
        }

    def restore_files(self, state: dict[str, Any]) -> None:
        """Put the files back as they were at the checkpoint, without what was written after it."""
        for name, saved in state["files"].items():
            if name in self._outputs:
                _rewrite(self._outputs[name], saved.decode().replace("\r\n", "\n"))
            elif name in self._monitors:
                _restore_monitor(self._monitors[name], saved, state["started_at"])

    def continue_tensorboard(self, state: dict[str, Any]) -> None:
        """Write on in the run's folder, and tell TensorBoard to hide the steps after the checkpoint."""
        model, board = self._model, self._board
        if board is None or state["tensorboard"] is None:
            return
        folder, earlier = Path(board.writer.log_dir).resolve(), (self._folder / state["tensorboard"]).resolve()
        board.writer.close()
        if not model._custom_logger and earlier != folder and earlier.parent == folder.parent:
            # SB3 has just opened the next numbered folder, which holds one empty event file.
            if len(events := list(folder.iterdir())) == 1:
                events[0].unlink()
                folder.rmdir()
            folder, model.logger.dir = earlier, str(earlier)
        board.writer = type(board.writer)(log_dir=str(folder), purge_step=model.num_timesteps + 1)


def _rewrite(output: Any, text: str) -> None:
    output.file.seek(0)
    output.file.truncate()
    output.file.write(text)
    output.file.flush()
    if isinstance(output, CSVOutputFormat):
        output.keys = text.partition("\n")[0].split(output.separator) if text else []


def _restore_monitor(path: Path, saved: bytes, started_at: int) -> None:
    """Put a Monitor's earlier episodes in a file beside its own. SB3's ``load_results`` reads them all."""
    # Two lines are only the header, and a Monitor that appends has lost nothing.
    if saved.count(b"\n") > 2 and not path.read_bytes().startswith(saved):
        with atomic_write(path.with_name(f"from_step_{started_at}.{path.name}")) as file:
            file.write(saved)
