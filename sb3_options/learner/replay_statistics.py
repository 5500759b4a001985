"""What a learner needs to know of its whole replay buffer, brought up to date now and then."""

import math
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor

from sb3_options.replay import returns, samplers
from sb3_options.replay.ring import EpisodeBuffer
from sb3_options.replay.transfer import send
from sb3_options.replay.views import DistinctSteps, read_distinct_steps

#: The updates between two looks at a small buffer.
_INTERVAL = 100
#: A sample holds about this many numbers, in so many steps at least and at most.
_SAMPLE_ENTRIES, _SAMPLE_STEPS = 1 << 22, (512, 4096)
#: The steps whose statistics count as one batch, and the most batches that a sample counts for.
_STEPS_PER_BATCH, _LARGEST_WEIGHT = 10, 100
#: With ``n_steps="auto"``, the rewards in a longer return.
_LONGER_RETURN = 3


def is_due(buffer: EpisodeBuffer, n_updates: int, size_last_seen: int) -> bool:
    """It is when the buffer has doubled, and at intervals that grow with the buffer, all of which is read."""
    interval = _INTERVAL * (1 + buffer.size() * buffer.n_envs // 100_000)
    return buffer.size() > 0 and (n_updates % interval == 0 or buffer.size() >= 2 * size_last_seen)


def sample(buffer: EpisodeBuffer, normalizer: VecNormalize | None, favour_new: bool) -> tuple[DistinctSteps, int]:
    """Steps for running statistics, and the weight that they deserve. A batch would repeat a wild reading."""
    entries = sum(map(math.prod, buffer.layout.shapes.values()))
    places = samplers.distinct_places(buffer, int(np.clip(_SAMPLE_ENTRIES // entries, *_SAMPLE_STEPS)), favour_new)
    weight = int(np.clip(buffer.size() * buffer.n_envs // _STEPS_PER_BATCH, 1, _LARGEST_WEIGHT))
    return send(read_distinct_steps(buffer, *places, normalizer), buffer.device), weight


def largest_return(buffer: EpisodeBuffer, normalizer: VecNormalize | None, steps: DistinctSteps) -> float:
    if buffer.hindsight is None:
        return returns.largest_return(buffer, normalizer)
    # No stored episode shows what relabelled goals pay, and the agent may stay at one for ever.
    return returns.paid_for_ever(float(steps.rewards.abs().max()), buffer.gamma)


def follow_largest(unit: Tensor, largest: float) -> None:
    """A sudden change of unit would spoil the values that a critic has, so it shrinks slowly."""
    unit.fill_(max(largest, 0.99 * float(unit)))


def choose_horizons(buffer: Any) -> None:
    """A categorical critic's ``n_steps="auto"``: as many returns are long as stored steps are from episodes that terminated.

    Longer returns bring the news of an ending back sooner. Where there is none, they only add the noise of older policies.
    Discrete actions do without them: one exploring action can be ruinous, and the actions before it would take the blame.
    """
    buffer.multi_step_share = 0.0 if buffer.hindsight else min(returns.terminating_share(buffer), 1.0)
    buffer.n_steps = _LONGER_RETURN if buffer.multi_step_share else 1
