"""Views read chosen rows of a ring as tensors on the host: as single steps, or as windows of consecutive steps."""

from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor

from sb3_options.replay.carried import WithMemory, WithOptions
from sb3_options.replay.hindsight import NewGoals
from sb3_options.replay.ring import EpisodeBuffer
from sb3_options.support.spaces import TensorObservation, map_parts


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
    #: With ``n_steps`` above 1, the option of the last step that a return covers.
    last_options: Tensor | None = None


class BurnIn(NamedTuple):
    """The steps before a window, each (burn_in, batch, ...). Where an episode has fewer, padding comes first."""

    observations: TensorObservation
    previous_actions: Tensor
    mask: Tensor


class Past(NamedTuple):
    """Some parts of the observations before a window, each (length, batch, ...), with padding first."""

    observations: dict[str, Tensor]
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
    #: For a policy with options, (length, batch): as in :class:`OptionSamples`.
    options: Tensor | None = None
    previous_options: Tensor | None = None
    last_options: Tensor | None = None
    #: With ``n_steps`` above 1, each step's own reward: (length, batch).
    step_rewards: Tensor | None = None
    #: If asked for, (1, batch, ...): the observation before the burn-in and the window, or else their episode's first.
    previous_frame: TensorObservation | None = None
    past: Past | None = None

    def trained_frames(self, ahead: int = 0) -> TensorObservation:
        """The observations of the steps that get a loss, or of the next, as rows that line up with ``mask.flatten()``."""
        return map_parts(lambda part: part[ahead : ahead + len(self.mask)].flatten(0, 1), self.observations)


def read_steps(ring: WithOptions, rows: np.ndarray, envs: np.ndarray, normalizer: VecNormalize | None) -> OptionSamples:
    """The transitions at the given rows, each with the rewards of up to the ring's ``n_steps``."""
    return read_spans(ring, rows, envs, ring.draw_horizons(rows.shape), ring.n_steps, normalizer)


def steps_under(ring: WithOptions, rows: np.ndarray, envs: np.ndarray, options: np.ndarray, limit: int) -> np.ndarray:
    """For how many steps of one episode the given options ran from each row on: from 0 to ``limit``."""
    ran = ring.options[(rows + np.arange(limit)[:, None]) % ring.buffer_size, envs]
    return np.minimum(np.logical_and.accumulate(ran == options).sum(0), ring.steps_ahead(rows, envs, limit))


def read_stretches(
    ring: WithOptions, rows: np.ndarray, envs: np.ndarray, normalizer: VecNormalize | None, n_steps: int
) -> OptionSamples:
    """As :func:`read_steps`, but a return also stops where the row's option does."""
    return read_spans(ring, rows, envs, steps_under(ring, rows, envs, ring.options[rows, envs], n_steps), n_steps, normalizer)


def read_spans(
    ring: WithOptions,
    rows: np.ndarray,
    envs: np.ndarray,
    limits: np.ndarray | int,
    n_steps: int,
    normalizer: VecNormalize | None,
) -> OptionSamples:
    """As :func:`read_steps`, with a limit for each row, which is ``n_steps`` at most."""
    lengths = ring.steps_ahead(rows, envs, n_steps + 1)
    horizons = np.minimum(lengths, limits)
    goals = ring.hindsight.draw(ring, rows, envs) if ring.hindsight else None
    observations, masks = ring.read_frames(rows, envs, horizons * np.array([[0], [1]]), lengths, normalizer, goals)
    returns, dones = ring.read_returns(rows, envs, horizons, normalizer, goals)
    return OptionSamples(
        observations=map_parts(lambda pair: pair[0], observations),
        actions=ring.read("actions", rows, envs),
        next_observations=map_parts(lambda pair: pair[1], observations),
        dones=th.from_numpy(dones[:, None]),
        rewards=th.from_numpy(returns[:, None]),
        discounts=th.from_numpy((ring.gamma**horizons).astype(np.float32)[:, None]),
        options=ring.read("options", rows, envs),
        previous_options=ring.read("previous_options", rows, envs),
        action_masks=None if masks is None else masks[0],
        next_action_masks=None if masks is None else masks[1],
        last_options=ring.read("options", rows + horizons - 1, envs) if n_steps > 1 else None,
    )


def read_windows(
    ring: WithMemory,
    rows: np.ndarray,
    envs: np.ndarray,
    length: int,
    burn_in: int,
    normalizer: VecNormalize | None,
    with_previous_frame: bool = False,
    past: tuple[list[str], int] | None = None,
) -> SequenceSamples:
    """The windows that start at the given rows. None crosses an episode's start or end, or the write position.

    :param past: Parts of the observation, and for how many steps before the windows to read them.
    """
    times = np.arange(length + ring.n_steps)[:, None]
    lengths = ring.steps_ahead(rows, envs, len(times))
    # A window gets one goal throughout, or its memory would hold a change that no episode has.
    goals = ring.hindsight.draw(ring, rows, envs) if ring.hindsight else None
    observations, action_masks = ring.read_frames(rows, envs, times, lengths, normalizer, goals)
    steps = np.minimum(times[:-1], lengths - 1)
    actions = ring.actions[(rows + steps) % ring.buffer_size, envs]
    steps = steps[:length]
    horizons = np.minimum(lengths - steps, ring.draw_horizons(steps.shape))
    returns, dones = ring.read_returns(rows + steps, envs, horizons, normalizer, goals)

    behind = ring.steps_behind(rows, envs)
    warm_up = np.minimum(behind, burn_in)
    if ring.store_states:
        states = ring.read("states", rows - warm_up, envs).float()
    else:
        states = th.from_numpy(np.zeros((len(rows), ring.state_size), np.float32))
    extras: dict[str, Any] = {}
    if isinstance(ring, WithOptions):
        extras = {name: ring.read(name, rows + steps, envs) for name in ("options", "previous_options")}
        if ring.n_steps > 1:
            extras["last_options"] = ring.read("options", rows + steps + horizons - 1, envs)
    if ring.n_steps > 1:
        extras["step_rewards"] = th.from_numpy(
            ring.read_returns(rows + steps, envs, np.ones_like(steps), normalizer, goals)[0]
        )
    if with_previous_frame:
        offsets = -np.minimum(behind, burn_in + 1)[None]
        extras["previous_frame"] = ring.read_frames(rows, envs, offsets, lengths, normalizer, goals)[0]
    if past is not None:
        offsets = np.arange(-past[1], 0)[:, None]
        earlier = ring.read_parts(past[0], rows + np.maximum(offsets, -behind), envs, normalizer, goals)
        extras["past"] = Past(earlier, th.from_numpy((offsets >= -behind).astype(np.float32)))
    return SequenceSamples(
        observations=observations,
        previous_actions=th.from_numpy(np.concatenate([ring.previous_actions[rows, envs][None], actions])),
        action_masks=action_masks,
        actions=th.from_numpy(actions[:length]),
        rewards=th.from_numpy(returns),
        discounts=th.from_numpy((ring.gamma**horizons * (1 - dones)).astype(np.float32)),
        next_steps=th.from_numpy(steps + horizons),
        mask=th.from_numpy((times[:length] < lengths).astype(np.float32)),
        states=states,
        burn_in=_read_burn_in(ring, rows, envs, burn_in, warm_up, normalizer, goals) if burn_in else None,
        **extras,
    )


def _read_burn_in(
    ring: WithMemory,
    rows: np.ndarray,
    envs: np.ndarray,
    length: int,
    available: np.ndarray,
    normalizer: VecNormalize | None,
    goals: NewGoals | None,
) -> BurnIn:
    times = np.arange(-length, 0)[:, None]
    offsets = np.maximum(times, -available)
    observations, _ = ring.read_frames(rows, envs, offsets, np.ones_like(rows), normalizer, goals)
    return BurnIn(observations, ring.read("previous_actions", rows + offsets, envs), th.from_numpy(times >= -available))


class DistinctSteps(NamedTuple):
    """Single steps for statistics, of which none is there twice. An episode's first observation is its own previous one."""

    previous_observations: TensorObservation
    observations: TensorObservation
    next_observations: TensorObservation
    rewards: Tensor


def read_distinct_steps(
    ring: EpisodeBuffer, rows: np.ndarray, envs: np.ndarray, normalizer: VecNormalize | None
) -> DistinctSteps:
    goals, ones = ring.hindsight.draw(ring, rows, envs) if ring.hindsight else None, np.ones_like(rows)
    offsets = np.stack([-np.minimum(ring.steps_behind(rows, envs), 1), 0 * ones, ones])
    frames = ring.read_frames(rows, envs, offsets, ring.steps_ahead(rows, envs, 2), normalizer, goals)[0]
    previous, present, following = (map_parts(itemgetter(time), frames) for time in range(3))
    return DistinctSteps(
        previous, present, following, th.from_numpy(ring.read_returns(rows, envs, ones, normalizer, goals)[0])
    )
