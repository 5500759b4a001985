"""What the returns in a replay ring are like."""

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize

from sb3_options.replay.ring import EpisodeBuffer

#: The most rewards that a return sums. It bounds those that are not discounted.
LONGEST_RETURN = 2048


def largest_return(ring: EpisodeBuffer, normalizer: VecNormalize | None) -> float:
    """The largest size of a discounted return. After a time limit the next episode stands in for what would have come."""
    filled = slice(ring.size())
    returns = np.array(
        ring.rewards[filled] if normalizer is None else normalizer.normalize_reward(ring.rewards[filled]), np.float32
    )
    discounts = np.float32(ring.gamma) * (~ring.terminations()).astype(np.float32)
    # Each round doubles the number of rewards that every row has summed.
    for summed in 2 ** np.arange(int(np.log2(LONGEST_RETURN))):
        returns[:-summed] += discounts[:-summed] * returns[summed:]
        discounts[:-summed] *= discounts[summed:]
    return float(np.abs(returns).max(initial=0.0))


def paid_for_ever(reward: float, gamma: float) -> float:
    """The return of a reward at every step."""
    return reward / max(1 - gamma, 1 / LONGEST_RETURN)


def terminating_share(ring: EpisodeBuffer) -> float:
    """The share of the stored steps whose episode the task ended, as by a fall, rather than a time limit."""
    filled = slice(ring.size())
    ended = ring.terminations()
    return float((ring.episode_steps[filled][ended] + 1).sum() / max(ended.size, 1))


def best_episodes(ring: EpisodeBuffer) -> np.ndarray:
    """The (row, env) at which each stored episode ends whose return is in a class of its own.

    A gap has to part those from the rest that is twice as wide as the rest reach above the median. So the luckiest episodes
    of a noisy task are none, even where returns have a long tail.
    """
    oldest = ring.pos if ring.full else 0
    rows, envs = np.nonzero(ring.dones[: ring.size()])
    ends = (rows - oldest) % ring.buffer_size + 1
    paid = np.pad(np.roll(ring.rewards[: ring.size()], -oldest, 0).cumsum(0, dtype=float), ((1, 0), (0, 0)))
    returns = paid[ends, envs] - paid[ends - 1 - ring.steps_behind(rows, envs), envs]
    upper = np.sort(returns)[(len(returns) - 1) // 2 :]
    bars = upper[:-1][np.diff(upper) > 2 * (upper[:-1] - upper[:1]) + 0.1 * (upper[-1:] - upper[:1])]
    return np.column_stack([rows, envs])[returns > bars.max() if len(bars) else slice(0)]
