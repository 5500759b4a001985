"""A run's logs in a checkpoint. Running a script again empties its log files, so the checkpoint holds copies."""

import copyreg
import os
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import CSVOutputFormat, TensorBoardOutputFormat
from stable_baselines3.common.monitor import Monitor, ResultsWriter
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecMonitor, unwrap_vec_wrapper

from sb3_options.support.files import atomic_write


def _pickle_as_path(writer: ResultsWriter) -> tuple[Any, ...]:
    return Path, (writer.file_handler.name,)


def _monitor_files(env: VecEnv) -> list[Path]:
    """The files that an env's ``VecMonitor`` and ``Monitor`` wrappers write to."""
    writers: list[Any] = [getattr(unwrap_vec_wrapper(env, VecMonitor), "results_writer", None)]
    envs = env.unwrapped
    if isinstance(envs, SubprocVecEnv):
        # A worker cannot send a writer, which holds an open file, so we tell it to send the file's path instead.
        envs.set_attr("register_pickler", copyreg.pickle)
        envs.env_method("register_pickler", ResultsWriter, _pickle_as_path)
    if isinstance(envs, DummyVecEnv | SubprocVecEnv):
        monitored = [index for index, wrapped in enumerate(envs.env_is_wrapped(Monitor)) if wrapped]
        writers += envs.get_attr("results_writer", monitored)
    return [writer if isinstance(writer, Path) else Path(writer.file_handler.name) for writer in writers if writer]


class Logs:
    """A model's log files. They are known by their path from the checkpoint's ``folder``, so the two can move together."""

    def __init__(self, model: BaseAlgorithm, evaluation_envs: list[VecEnv], folder: Path) -> None:
        assert model.env is not None
        self._model, self._folder = model, folder.resolve()
        outputs: list[Any] = model.logger.output_formats
        self._board = next((output for output in outputs if isinstance(output, TensorBoardOutputFormat)), None)
        own_files = [output for output in outputs if hasattr(output, "file") and getattr(output, "own_file", True)]
        self._outputs = {self._name(output.file.name): output for output in own_files}
        self._monitors = {self._name(path): path for env in [model.env, *evaluation_envs] for path in _monitor_files(env)}
        #: The step from which this process has been writing the Monitors' files.
        self._started_at = model.num_timesteps

    def _name(self, path: str | Path) -> str:
        path = Path(path).resolve()
        # On Windows, no relative path leads to another drive.
        return os.path.relpath(path, self._folder) if path.drive == self._folder.drive else str(path)

    def capture(self) -> dict[str, Any]:
        """The logs so far."""
        for output in self._outputs.values():
            output.file.flush()
        paths = {name: self._folder / name for name in [*self._outputs, *self._monitors]}
        return {
            "files": {name: path.read_bytes() for name, path in paths.items() if path.exists()},
            "tensorboard": self._board and self._name(self._board.writer.log_dir),
            "started_at": self._started_at,
        }

    def restore_files(self, state: dict[str, Any]) -> None:
        """Put the files back as they were at the checkpoint, without what was written after it."""
        for name, saved in state["files"].items():
            if name in self._outputs:
                _rewrite(self._outputs[name], saved.decode().replace("\r\n", "\n"))
            elif name in self._monitors:
                _restore_monitor(self._monitors[name], saved, state["started_at"])

    def resume(self, state: dict[str, Any]) -> None:
        """Log on from the model's restored step. TensorBoard stays in the run's folder, and hides any later steps."""
        model, board = self._model, self._board
        self._started_at = model.num_timesteps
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
    # The header takes two lines. A Monitor that appends to its file still has the episodes.
    if saved.count(b"\n") > 2 and not path.read_bytes().startswith(saved):
        with atomic_write(path.with_name(f"from_step_{started_at}.{path.name}")) as file:
            file.write(saved)
