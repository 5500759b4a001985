"""Which of a run's steps a checkpoint keeps. This is all that differs between on-policy and off-policy algorithms."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.type_aliases import TrainFrequencyUnit

from sb3_options.checkpoint import rows
from sb3_options.checkpoint.logs import Logs
from sb3_options.replay.ring import EpisodeBuffer


class Experience(ABC):
    """Follows a model's rollouts."""

    #: Whether a rollout is under way, as opposed to an update.
    collecting = False

    def on_rollout_start(self) -> None:
        self.collecting = True

    def on_env_step(self) -> None:  # noqa: B027
        """The model has counted a step, and has not stored it yet."""

    def on_rollout_end(self) -> None:
        self.collecting = False

    @abstractmethod
    def steps_kept(self) -> int:
        """The step that a checkpoint written now would resume from."""

    @abstractmethod
    def saving(self) -> AbstractContextManager[dict[str, Any]]:
        """The checkpoint's entries about those steps. The caller commits them inside the ``with`` block."""

    def files_at_risk(self) -> list[Path]:
        """The files of another run that a first save would delete."""
        return []

    def restore(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Take up the entries that :meth:`saving` gave."""


class OnPolicyExperience(Experience):
    """An unfinished rollout is dropped and collected again. The weights have not changed since it began."""

    def __init__(self, model: OnPolicyAlgorithm, logs: Logs) -> None:
        self._model, self._logs = model, logs

    def on_rollout_start(self) -> None:
        self._rollout_start, self._logs_at_start = self._model.num_timesteps, self._logs.capture()
        super().on_rollout_start()

    def steps_kept(self) -> int:
        return self._rollout_start if self.collecting else self._model.num_timesteps

    def saving(self) -> AbstractContextManager[dict[str, Any]]:
        return nullcontext({"logs": self._logs_at_start if self.collecting else self._logs.capture()})


class OffPolicyExperience(Experience):
    """Every step in the replay buffer is kept, and an unfinished rollout is completed after resuming."""

    def __init__(self, model: OffPolicyAlgorithm, folder: Path, logs: Logs) -> None:
        self._model, self._folder, self._logs = model, folder, logs
        rows.check_supported(self._buffer)
        self._train_freq: Any = model.train_freq
        self._rollout_start = model.num_timesteps
        self._position_before_step: int | None = None
        #: The buffer's files at the last save, and the buffer with the step, its position and its count of rows then.
        self._chain: list[dict[str, Any]] = []
        self._last_save: tuple[ReplayBuffer, int, int, int] | None = None

    @property
    def _buffer(self) -> ReplayBuffer:
        assert self._model.replay_buffer is not None
        return self._model.replay_buffer

    def on_rollout_start(self) -> None:
        super().on_rollout_start()
        if self._model.train_freq is self._train_freq:
            self._rollout_start = self._model.num_timesteps
        # SB3 has read the shortened length of a resumed rollout by now, and later rollouts are whole.
        self._model.train_freq = self._train_freq
        self._position_before_step = None

    def on_env_step(self) -> None:
        self._position_before_step = self._buffer.pos

    def steps_kept(self) -> int:
        step_is_unstored = self.collecting and self._buffer.pos == self._position_before_step
        return self._model.num_timesteps - (self._model.n_envs if step_is_unstored else 0)

    def _mark(self, steps: int) -> tuple[ReplayBuffer, int, int, int]:
        return self._buffer, steps, self._buffer.pos, getattr(self._buffer, "rows_written", 0)

    def _count_new_rows(self, steps: int) -> int:
        """Callbacks may have added rows of their own since the last save, or replaced the buffer."""
        buffer = self._buffer
        if self._last_save is None or self._last_save[0] is not buffer:
            return buffer.size()
        _, saved_steps, saved_position, saved_rows = self._last_save
        if isinstance(buffer, EpisodeBuffer):
            return buffer.rows_written - saved_rows
        # The position alone would miss whole laps.
        collected = (steps - saved_steps) // buffer.n_envs
        return collected + (buffer.pos - saved_position - collected) % buffer.buffer_size

    @contextmanager
    def saving(self) -> Iterator[dict[str, Any]]:
        buffer, steps, n_envs = self._buffer, self.steps_kept(), self._model.n_envs
        try:
            entry = rows.save(self._folder, buffer, self._chain, self._count_new_rows(steps))
            yield {
                "buffer": entry,
                "steps_into_rollout": (steps - self._rollout_start) // n_envs,
                "logs": self._logs.capture(),
            }
        except OSError:
            rows.remove_unused(self._folder, self._chain)
            raise
        self._chain, self._last_save = entry["chain"], self._mark(steps)
        rows.remove_unused(self._folder, self._chain)

    def files_at_risk(self) -> list[Path]:
        # With a filled buffer, they may be this run's own, from a first save that was killed.
        return rows.files(self._folder) if self._buffer.size() == 0 else []

    def restore(self, state: dict[str, Any]) -> None:
        rows.restore(self._folder, self._buffer, state["buffer"])
        steps, collected = state["model"]["counters"]["num_timesteps"], state["steps_into_rollout"]
        self._chain, self._last_save = state["buffer"]["chain"], self._mark(steps)
        self._rollout_start = steps - collected * self._model.n_envs
        was_interrupted = self._train_freq.unit == TrainFrequencyUnit.STEP and 0 < collected < self._train_freq.frequency
        if was_interrupted and steps < self._model._total_timesteps:
            # Finishing the interrupted rollout keeps the updates, and the last step, where they would have been.
            self._model.train_freq = self._train_freq._replace(frequency=self._train_freq.frequency - collected)


def experience_of(model: BaseAlgorithm, folder: Path, logs: Logs) -> Experience:
    if isinstance(model, OffPolicyAlgorithm):
        return OffPolicyExperience(model, folder, logs)
    if isinstance(model, OnPolicyAlgorithm):
        return OnPolicyExperience(model, logs)
    raise ValueError(
        f"ResumableCheckpoint needs an on-policy or off-policy algorithm, and {type(model).__name__} is neither. "
        "Use SB3's CheckpointCallback."
    )
