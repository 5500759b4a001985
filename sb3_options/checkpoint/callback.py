"""The checkpoint callback."""

import os
import sys
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import TrainFrequencyUnit

from sb3_options.checkpoint import model_state, other_callbacks, rows, store
from sb3_options.checkpoint.fingerprint import differences, fingerprint
from sb3_options.checkpoint.lock import FolderLock
from sb3_options.checkpoint.logs import Logs
from sb3_options.checkpoint.signals import StopRequests, watch_learn
from sb3_options.support import checks
from sb3_options.support.files import atomic_write

#: For people, who may want the model before the run ends. Resuming does not read it.
_MODEL = "model.zip"


class ResumableCheckpoint(BaseCallback):
    """Saves a run as it goes, and carries on from the last save when the same script is run again.

    It works with any off-policy SB3 algorithm. A simulator cannot be saved, so on resuming, the open episodes are
    cut as if by a time limit. SIGTERM, SIGUSR1, SIGUSR2 and Ctrl-C save, then exit with status 128 plus the signal.

    :param path: The checkpoint's folder, which serves one call of ``learn``.
    :param save_freq: Save every so many steps, counted over all envs, at the next start of a rollout.
    :param verbose: 1 to report each save. Resuming is always reported.
    """

    model: OffPolicyAlgorithm

    def __init__(self, path: str | os.PathLike[str], save_freq: int = 10_000, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.path = Path(path)
        self.save_freq = checks.whole(1)("save_freq", save_freq)
        self._lock: FolderLock | None = None
        self._stops: StopRequests | None = None

    def init_callback(self, model: BaseAlgorithm) -> None:
        self._close()
        super().init_callback(model)

    def _on_training_start(self) -> None:
        model = self.model
        if not isinstance(model, OffPolicyAlgorithm) or model.replay_buffer is None:
            raise ValueError(f"ResumableCheckpoint needs an off-policy algorithm, not {type(model).__name__}.")
        rows.check_supported(model.replay_buffer)
        self._root: BaseCallback = self.locals["callback"]
        self._total: float = self.locals["total_timesteps"]
        self._settings = fingerprint(model, self._total)
        self._train_freq: Any = model.train_freq
        self._logs = Logs(model, self.path)
        self._chain: list[dict[str, Any]] | None = None
        self._rollout_start = model.num_timesteps
        self._handled_at_start = sys.exc_info()[1]
        self._lock = FolderLock(self.path, watch_learn(model))
        try:
            if store.exists(self.path):
                self._resume(store.read(self.path))
            elif (self.path / _MODEL).exists():
                raise ValueError(f"A checkpoint would overwrite {self.path / _MODEL}. Give it a folder of its own.")
            self._started_at = self._saved_at = model.num_timesteps
            self._saved_pos = model.replay_buffer.pos
            if self._chain is None:
                # A folder that cannot be written to should fail now, not hours from now.
                self._save()
        except BaseException:
            self._close()
            raise
        self._stops = StopRequests(model, self._save_and_close)

    def _resume(self, state: dict[str, Any]) -> None:
        model = self.model
        assert model.replay_buffer is not None
        if changed := differences(state["settings"], self._settings):
            # This script may have emptied the logs of that run.
            self._logs.restore_files(state["logs"])
            raise ValueError(
                f"The checkpoint in {self.path} belongs to another run: {'; '.join(changed)}. "
                "Go back to its settings to resume it, or give this run a folder of its own."
            )
        rows.restore(self.path, model.replay_buffer, state["buffer"])
        model_state.restore(model, state["model"])
        other_callbacks.restore(self._root, state["callbacks"])
        self._logs.restore_files(state["logs"])
        self._logs.continue_tensorboard(state["logs"])
        self._chain = state["buffer"]["chain"]
        steps_into_rollout = state["steps_into_rollout"]
        self._rollout_start = model.num_timesteps - steps_into_rollout * model.n_envs
        if self._train_freq.unit == TrainFrequencyUnit.STEP and 0 < steps_into_rollout < self._train_freq.frequency:
            # Finishing the interrupted rollout keeps the updates, and the last step, where they would have been.
            model.train_freq = self._train_freq._replace(frequency=self._train_freq.frequency - steps_into_rollout)
        print(f"Resuming {self.path} at step {model.num_timesteps:,} of {self._total:,.0f}.", file=sys.stderr)

    def _on_rollout_start(self) -> None:
        assert self._stops is not None
        if self.model.train_freq is self._train_freq:
            self._rollout_start = self.model.num_timesteps
        self.model.train_freq = self._train_freq
        self._stops.obey()
        if self.model.num_timesteps // self.save_freq > self._saved_at // self.save_freq:
            self._save()

    def _on_step(self) -> bool:
        return True

    def _on_training_end(self) -> None:
        # The zoo calls this a second time, and also when learn has raised.
        if self._stops is not None and sys.exc_info()[1] is self._handled_at_start:
            self.model.train_freq = self._train_freq
            self._save_and_close()
        self._close()

    def _save_and_close(self) -> None:
        try:
            self._save()
        finally:
            self._close()

    def _close(self) -> None:
        if self._stops is not None:
            self._stops.close()
        if self._lock is not None:
            self._lock.release()
        self._stops = self._lock = None

    def _save(self) -> None:
        model, buffer = self.model, self.model.replay_buffer
        assert buffer is not None
        steps = model.num_timesteps
        new_rows = buffer.size()
        if self._chain is not None:
            # The position alone would miss whole laps, and the steps alone any rows that a callback has added.
            new_rows = max((steps - self._saved_at) // model.n_envs, (buffer.pos - self._saved_pos) % buffer.buffer_size)
        try:
            state = {
                "settings": self._settings,
                "model": model_state.capture(model),
                "callbacks": other_callbacks.capture(self._root),
                "logs": self._logs.capture(self._started_at),
                "steps_into_rollout": (steps - self._rollout_start) // model.n_envs,
                "buffer": (entry := rows.save(self.path, buffer, self._chain or [], new_rows)),
            }
            if self._chain is not None:
                with atomic_write(self.path / _MODEL) as file:
                    model.save(file)
            store.write(self.path, state, finished=steps >= self._total)
        except OSError as error:
            rows.remove_unused(self.path, self._chain or [])
            kept = "" if self._chain is None else f" The previous one, from step {self._saved_at:,}, is intact."
            raise OSError(
                error.errno,
                f"Could not write the checkpoint in {self.path} at step {steps:,}: {error.strerror or error}.{kept} "
                "Free some space or fix the folder, then run the same command again",
            ) from error
        self._chain, self._saved_at, self._saved_pos = entry["chain"], steps, buffer.pos
        rows.remove_unused(self.path, entry["chain"])
        if self.verbose:
            print(f"Saved {self.path} at step {steps:,}.")
