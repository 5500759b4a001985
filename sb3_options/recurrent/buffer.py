"""A replay buffer that hands out windows of consecutive steps."""

from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor

from sb3_options.replay.ring import Column, ColumnSpec, EpisodeBuffer
from sb3_options.support.spaces import TensorObservation

#: The previous discrete action at an episode's first step. For ``Box`` actions it is all zeros.
NO_ACTION = -1


class BurnIn(NamedTuple):
    """The steps before a window, each (burn_in, batch, ...). Where an episode has fewer, padding comes first."""

    observations: TensorObservation
    previous_actions: Tensor
    mask: Tensor


class SequenceSamples(NamedTuple):
    """A batch of windows, time first. A window that is cut short is padded with its last observation."""

    #: (length + n_steps, batch, ...), as are ``previous_actions`` and ``action_masks``.
    observations: TensorObservation
    previous_actions: Tensor
    action_masks: Tensor | None
    #: (length, batch, ...), as are the next four.
    actions: Tensor
    #: The discounted sum of up to ``n_steps`` rewards.
    rewards: Tensor
    #: The weight of the value that follows those rewards: 0 where the task ended.
    discounts: Tensor
    #: The place of that value in the window.
    next_steps: Tensor
    #: 1 for real steps and 0 for padding.
    mask: Tensor
    #: (batch, state_size): the recurrent state before the burn-in.
    states: Tensor
    burn_in: BurnIn | None


class SequenceReplayBuffer(EpisodeBuffer):
    """The replay buffer of the recurrent algorithms. No window crosses an episode's start or end, or the write position.

    :param sequence_length: The number of steps in a window that get a loss.
    :param burn_in: The number of steps before a window that only warm up the recurrent state.
    :param state_size: The size of the recurrent state.
    :param store_states: Keep each step's recurrent state, as float16, to start windows from. Otherwise they start from 0.
    """

    previous_actions = Column()

    def __init__(
        self,
        *args: Any,
        sequence_length: int = 16,
        burn_in: int = 0,
        state_size: int = 0,
        store_states: bool = True,
        **kwargs: Any,
    ) -> None:
        self.sequence_length = sequence_length
        self.burn_in = burn_in
        self.state_size = state_size
        self.store_states = store_states and state_size > 0
        super().__init__(*args, **kwargs)

    def column_specs(self) -> dict[str, ColumnSpec]:
        specs = super().column_specs()
        specs["previous_actions"] = specs["actions"]
        if self.store_states:
            specs["states"] = ((self.state_size,), np.dtype(np.float16))
        return specs

    def _state_entries(
        self, state: tuple[np.ndarray, ...] | None, next_state: tuple[np.ndarray, ...] | None, continues: np.ndarray
    ) -> dict[str, Any]:
        if state is None:
            previous = np.where(continues[:, None], self.actions[self.pos - 1], NO_ACTION if self.discrete else 0)
            state = (np.zeros(self.state_size), previous)
        entries = {"previous_actions": state[1].reshape(self.n_envs, self.action_dim)}
        if self.store_states:
            # An LSTM's cell has no bound of its own.
            entries["states"] = state[0].clip(-6e4, 6e4)
        return entries

    def _get_samples(self, batch_inds: np.ndarray, env: VecNormalize | None = None) -> SequenceSamples:  # type: ignore[override]
        envs = np.random.randint(self.n_envs, size=len(batch_inds))
        # The drawn step gets a random place in its window. As a window's start, an episode's first steps would be rare.
        shifts = np.minimum(np.random.randint(self.sequence_length, size=len(envs)), self._history(batch_inds, envs))
        return self.windows((batch_inds - shifts) % self.buffer_size, envs, env)

    def _history(self, rows: np.ndarray, envs: np.ndarray) -> np.ndarray:
        """How many earlier steps of each row's episode are still stored."""
        oldest = self.pos if self.full else 0
        return np.minimum(self.episode_steps[rows, envs], (rows - oldest) % self.buffer_size)

    def windows(self, rows: np.ndarray, envs: np.ndarray, env: VecNormalize | None = None) -> SequenceSamples:
        """The windows that start at the given rows of the given envs."""
        length = self.sequence_length
        times = np.arange(length + self.n_steps)[:, None]
        lengths = self._run_lengths(rows, envs, len(times))
        observations, action_masks = self._read_frames(rows, envs, times, lengths, env)
        steps = np.minimum(times[:-1], lengths - 1)
        actions = self.actions[(rows + steps) % self.buffer_size, envs]
        steps = steps[:length]
        horizons = np.minimum(lengths - steps, self.n_steps)
        returns, dones = self._read_returns(rows + steps, envs, horizons, env)

        warm_up = np.minimum(self._history(rows, envs), self.burn_in)
        if self.store_states:
            states = self.columns["states"][(rows - warm_up) % self.buffer_size, envs].astype(np.float32)
        else:
            states = np.zeros((len(rows), self.state_size), np.float32)
        return SequenceSamples(
            observations=observations,
            previous_actions=self._tensor(np.concatenate([self.previous_actions[rows, envs][None], actions])),
            action_masks=action_masks,
            actions=self._tensor(actions[:length]),
            rewards=self._tensor(returns),
            discounts=self._tensor((self.gamma**horizons * (1 - dones)).astype(np.float32)),
            next_steps=self._tensor(steps + horizons),
            mask=self._tensor((times[:length] < lengths).astype(np.float32)),
            states=self._tensor(states),
            burn_in=self._read_burn_in(rows, envs, warm_up, env) if self.burn_in else None,
        )

    def _read_burn_in(self, rows: np.ndarray, envs: np.ndarray, warm_up: np.ndarray, env: VecNormalize | None) -> BurnIn:
        times = np.arange(-self.burn_in, 0)[:, None]
        offsets = np.maximum(times, -warm_up)
        observations, _ = self._read_frames(rows, envs, offsets, np.ones_like(rows), env)
        previous_actions = self.previous_actions[(rows + offsets) % self.buffer_size, envs]
        return BurnIn(observations, self._tensor(previous_actions), self._tensor(times >= -warm_up))
