"""Samplers choose which of a ring's rows to train on."""

import math
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize

from sb3_options.replay.ring import EpisodeBuffer

#: How many of the newest transitions count as recent.
_RECENT_STEPS = 3000
#: The share of a batch that comes from the best episodes, while they are far fewer than so many, and the newest
#: is far less than so many steps old.
_BEST_SHARE, _FEW_EPISODES, _FRESH_STEPS = 0.25, 30, 5000


def random_envs(ring: EpisodeBuffer, rows: np.ndarray) -> np.ndarray:
    """An env for each row."""
    return np.random.randint(ring.n_envs, size=len(rows)) if ring.n_envs > 1 else np.zeros_like(rows)


def distinct_places(ring: EpisodeBuffer, count: int, favour_new: bool) -> tuple[np.ndarray, np.ndarray]:
    """The rows and envs of up to ``count`` different steps, spread as batches are."""
    if ring.size() * ring.n_envs <= count:
        return np.divmod(np.arange(ring.size() * ring.n_envs), ring.n_envs)
    rows = rows_favouring_new(ring, count) if favour_new else np.random.randint(ring.size(), size=count)
    return np.divmod(np.unique(rows * ring.n_envs + random_envs(ring, rows)), ring.n_envs)


def count_recent(batch_size: int) -> int:
    """How many of the rows that :func:`end_in_recent` replaces."""
    return max(batch_size // 4, 1)


def end_in_recent(ring: EpisodeBuffer, rows: np.ndarray) -> None:
    """Let the last quarter of the rows show where the agent goes now."""
    newest, recent = min(math.ceil(_RECENT_STEPS / ring.n_envs), ring.size()), count_recent(len(rows))
    rows[-recent:] = (ring.pos - 1 - np.random.randint(newest, size=recent)) % ring.buffer_size


def rows_favouring_new(ring: EpisodeBuffer, batch_size: int) -> np.ndarray:
    """Rows of which half are from the newest quarter, and a tenth from the newest hundredth.

    Uniform draws replay the first steps of a run many times as often as later ones, which show what the agent does now.
    """
    ages = (ring.size() * np.random.random(batch_size) ** 2).astype(np.int64)
    return (ring.pos - 1 - ages) % ring.buffer_size


class TrainingBuffer(EpisodeBuffer):
    """A ring whose batches for training are not uniform."""

    #: The (row, env) at which the best episodes end. The algorithm fills them in.
    best_episodes = np.zeros((0, 2), int)

    def sample_to_train(self, batch_size: int, env: VecNormalize | None, favour_new: bool, with_recent: bool = False) -> Any:
        """As ``sample``, but with more of the best episodes. A subclass that samples in its own way is left to.

        :param favour_new: Draw by :func:`rows_favouring_new`.
        :param with_recent: See :func:`end_in_recent`.
        """
        is_ours = all(method.__module__.startswith("sb3_options.") for method in (self.sample, self._get_samples))
        if not is_ours or self.size() == 0:
            return self.sample(batch_size, env)
        # An old step with a new goal is new experience.
        by_age = favour_new and not self.hindsight
        rows = rows_favouring_new(self, batch_size) if by_age else np.random.randint(self.size(), size=batch_size)
        if with_recent:
            end_in_recent(self, rows)
        return self._get_samples(rows, env, self._best_share())

    def _best_share(self) -> float:
        """Replaying lucky episodes makes a gamble look good. So it fades as they grow common, and as they grow old."""
        ages = (self.pos - 1 - self.best_episodes[:, 0]) % self.buffer_size * self.n_envs
        return _BEST_SHARE * math.exp(-len(ages) / _FEW_EPISODES - ages.min() / _FRESH_STEPS) if len(ages) else 0.0

    def _get_samples(self, batch_inds: np.ndarray, env: VecNormalize | None = None, best_share: float = 0.0) -> Any:
        raise NotImplementedError


def window_starts(ring: EpisodeBuffer, rows: np.ndarray, length: int, whole: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The rows and envs at which windows start: the given rows, some replaced by episodes' first steps, or if ``whole`` all.

    No earlier window covers a first step, so it is drawn more often. Nothing after a start may affect its chance: if long
    episodes were likelier, every value would lean toward the outcomes after which an episode goes on.
    """
    count = len(rows)
    rows = np.concatenate([np.random.randint(ring.size(), size=count * (4 * length if whole else length // 2)), rows])
    envs = random_envs(ring, rows)
    behind = ring.steps_behind(rows, envs) % (length if whole else ring.buffer_size)
    pool = np.concatenate([np.flatnonzero(behind[:-count] == 0), np.arange(len(rows) - count, len(rows))])
    chosen = pool[:count] if whole else np.random.permutation(pool)[:count]
    return (rows - behind * whole)[chosen] % ring.buffer_size, envs[chosen]


def with_best(ring: "TrainingBuffer", rows: np.ndarray, envs: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows and envs, with about that share replaced by steps of the ring's best episodes."""
    best = ring.best_episodes[ring.best_episodes[:, 0] < ring.size()]
    if len(best) and len(chosen := np.flatnonzero(np.random.random(len(rows)) < share)):
        ends, envs[chosen] = best[np.random.randint(len(best), size=len(chosen))].T
        rows[chosen] = (ends - np.random.randint(1 + ring.steps_behind(ends, envs[chosen]))) % ring.buffer_size
    return rows, envs
