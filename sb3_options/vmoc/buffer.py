"""A replay buffer that knows each step's option and previous option."""

import math
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor

from sb3_options.replay.ring import Column, ColumnSpec, EpisodeBuffer
from sb3_options.support.spaces import TensorObservation, map_parts

#: The previous option at an episode's first step.
NO_OPTION = -1
#: How many of the newest transitions count as recent.
_RECENT_STEPS = 3000


def recent_rows(batch_size: int) -> int:
    """How many rows at a batch's end :meth:`OptionReplayBuffer.sample_with_recent` draws from the recent transitions."""
    return max(batch_size // 4, 1)


class OptionSamples(NamedTuple):
    """SB3's ``ReplayBufferSamples``, in its shapes, and the options, of shape (batch,)."""

    observations: TensorObservation
    actions: Tensor
    next_observations: TensorObservation
    dones: Tensor
    rewards: Tensor
    discounts: Tensor
    options: Tensor
    previous_options: Tensor
    action_masks: Tensor | None = None
    next_action_masks: Tensor | None = None


class OptionReplayBuffer(EpisodeBuffer):
    """VMOC's replay buffer. Transitions added without a state count as option 0."""

    options = Column()
    previous_options = Column()

    def column_specs(self) -> dict[str, ColumnSpec]:
        return super().column_specs() | dict.fromkeys(("options", "previous_options"), ((), np.dtype(np.int64)))

    def _state_entries(
        self, state: tuple[np.ndarray, ...] | None, next_state: tuple[np.ndarray, ...] | None, continues: np.ndarray
    ) -> dict[str, Any]:
        return {
            "previous_options": np.where(continues, self.options[self.pos - 1], NO_OPTION) if state is None else state[0],
            "options": 0 if next_state is None else next_state[0],
        }

    def sample_with_recent(self, batch_size: int, env: VecNormalize | None = None) -> OptionSamples:
        """As ``sample``, but the last quarter shows where the agent goes now. A subclass's own ``sample`` is used as it is."""
        if type(self).sample is not EpisodeBuffer.sample or self.size() == 0 or batch_size < 4:
            return self.sample(batch_size, env)
        window = min(math.ceil(_RECENT_STEPS / self.n_envs), self.size())
        rows, recent = np.random.randint(self.size(), size=batch_size), recent_rows(batch_size)
        rows[-recent:] = (self.pos - 1 - np.random.randint(window, size=recent)) % self.buffer_size
        return self._get_samples(rows, env)

    def _get_samples(self, batch_inds: np.ndarray, env: VecNormalize | None = None) -> OptionSamples:  # type: ignore[override]
        rows = batch_inds
        envs = np.random.randint(self.n_envs, size=len(rows)) if self.n_envs > 1 else np.zeros_like(rows)
        lengths = self._run_lengths(rows, envs, self.n_steps + 1)
        horizons = np.minimum(lengths, self.n_steps)
        observations, masks = self._read_frames(rows, envs, np.array([[0], [self.n_steps]]), lengths, env)
        returns, dones = self._read_returns(rows, envs, horizons, env)
        return OptionSamples(
            observations=map_parts(lambda pair: pair[0], observations),
            actions=self._tensor(self.actions[rows, envs]),
            next_observations=map_parts(lambda pair: pair[1], observations),
            dones=self._tensor(dones[:, None]),
            rewards=self._tensor(returns[:, None]),
            discounts=self._tensor((self.gamma**horizons).astype(np.float32)[:, None]),
            options=self._tensor(self.options[rows, envs]),
            previous_options=self._tensor(self.previous_options[rows, envs]),
            action_masks=None if masks is None else masks[0],
            next_action_masks=None if masks is None else masks[1],
        )
