"""A run's logs in a checkpoint. Running a script again empties its log files, so the checkpoint holds copies."""

import contextlib
from pathlib import Path
from typing import Any

import psutil
from stable_baselines3.common.logger import CSVOutputFormat, Logger, TensorBoardOutputFormat
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_options.common.files import atomic_write


def monitor_files(model: OffPolicyAlgorithm) -> list[Path]:
    """The files that Monitors have open. Asking the system finds those in env workers too, which cannot tell us."""
    assert model.env is not None
    workers = [worker.pid for worker in getattr(model.env.unwrapped, "processes", [])]
    paths = []
    for pid in [None, *workers]:
        with contextlib.suppress(psutil.Error):
            paths += [Path(file.path) for file in psutil.Process(pid).open_files() if file.path.endswith(Monitor.EXT)]
    return sorted(set(paths))


def _path(output: Any) -> Path:
    return Path(output.file.name).resolve()


def _files(logger: Logger) -> dict[str, Any]:
    """The logger's outputs that write to a file of their own, by the file's name."""
    outputs: list[Any] = [output for output in logger.output_formats if hasattr(output, "file")]
    return {_path(output).name: output for output in outputs if getattr(output, "own_file", True)}


def _tensorboard(logger: Logger) -> TensorBoardOutputFormat | None:
    return next((output for output in logger.output_formats if isinstance(output, TensorBoardOutputFormat)), None)


def capture(model: OffPolicyAlgorithm, monitors: list[Path], started_at: int) -> dict[str, Any]:
    """The logs so far. ``started_at`` is the step from which this process has been writing the Monitors' files."""
    for output in _files(model.logger).values():
        output.file.flush()
    board = _tensorboard(model.logger)
    return {
        "files": {name: _path(output).read_bytes() for name, output in _files(model.logger).items()},
        "tensorboard": board and str(Path(board.writer.log_dir).resolve()),
        "monitors": {path.name: path.read_bytes() for path in monitors if path.exists()},
        "started_at": started_at,
        "paths": [str(path) for path in [*monitors, *map(_path, _files(model.logger).values())]],
    }


def restore(model: OffPolicyAlgorithm, monitors: list[Path], state: dict[str, Any]) -> None:
    """Put the logs back as they were at the checkpoint, without what was written after it."""
    _restore_files(list(_files(model.logger).values()), monitors, state)
    if (board := _tensorboard(model.logger)) and state["tensorboard"]:
        _continue_tensorboard(model, board, Path(state["tensorboard"]))


def rescue(model: OffPolicyAlgorithm, monitors: list[Path], state: dict[str, Any]) -> None:
    """Refill those of the checkpoint's own log files that another run, about to be refused, has emptied."""
    outputs = [output for output in _files(model.logger).values() if str(_path(output)) in state["paths"]]
    _restore_files(outputs, [path for path in monitors if str(path) in state["paths"]], state)


def _restore_files(outputs: list[Any], monitors: list[Path], state: dict[str, Any]) -> None:
    for output in outputs:
        text = state["files"].get(_path(output).name, b"").decode().replace("\r\n", "\n")
        output.file.seek(0)
        output.file.truncate()
        output.file.write(text)
        output.file.flush()
        if isinstance(output, CSVOutputFormat):
            output.keys = text.partition("\n")[0].split(output.separator) if text else []
    for path in monitors:
        _restore_monitor(path, state["monitors"].get(path.name, b""), state["started_at"])


def _continue_tensorboard(model: OffPolicyAlgorithm, board: TensorBoardOutputFormat, earlier: Path) -> None:
    fresh = Path(board.writer.log_dir).resolve()
    board.writer.close()
    folder = fresh
    if not model._custom_logger and earlier != fresh and earlier.parent == fresh.parent:
        # SB3 has just opened the next numbered folder, which holds one empty event file.
        folder, model.logger.dir = earlier, str(earlier)
        if len(events := list(fresh.iterdir())) == 1:
            events[0].unlink()
            fresh.rmdir()
    board.writer = type(board.writer)(log_dir=str(folder), purge_step=model.num_timesteps + 1)


def _restore_monitor(path: Path, saved: bytes, started_at: int) -> None:
    """Put a Monitor's earlier episodes in a file beside its own. SB3's ``load_results`` reads them all."""
    # Two lines are only the header, and a Monitor that appends has lost nothing.
    if saved.count(b"\n") > 2 and not path.read_bytes().startswith(saved):
        with atomic_write(path.with_name(f"from_step_{started_at}.{path.name}")) as file:
            file.write(saved)
