"""Samplers choose which of a ring's rows to train on."""

import math
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize

from sb3_options.replay.ring import EpisodeBuffer

#: How many of the newest transitions count as recent.
_RECENT_STEPS = 3000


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
    """How many of the rows that :func:`rows_ending_in_recent` draws are recent ones."""
    return max(batch_size // 4, 1)


def rows_ending_in_recent(ring: EpisodeBuffer, batch_size: int) -> np.ndarray:
    """Uniform rows, but the last quarter shows where the agent goes now."""
    newest = min(math.ceil(_RECENT_STEPS / ring.n_envs), ring.size())
    rows, recent = np.random.randint(ring.size(), size=batch_size), count_recent(batch_size)
    rows[-recent:] = (ring.pos - 1 - np.random.randint(newest, size=recent)) % ring.buffer_size
    return rows


def rows_favouring_new(ring: EpisodeBuffer, batch_size: int) -> np.ndarray:
    """Rows of which half are from the newest quarter, and a tenth from the newest hundredth.

    Uniform draws replay the first steps of a run many times as often as later ones, which show what the agent does now.
    """
    ages = (ring.size() * np.random.random(batch_size) ** 2).astype(np.int64)
    return (ring.pos - 1 - ages) % ring.buffer_size


class FavoursNew(EpisodeBuffer):
    """A ring that can also be sampled by :func:`rows_favouring_new`."""

    def sample_favouring_new(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        """As ``sample``, but newer steps are likelier. A subclass's own ``sample`` is used as it is."""
        # An old step with a new goal is new experience.
        if type(self).sample is not EpisodeBuffer.sample or self.size() == 0 or self.hindsight:
            return self.sample(batch_size, env)
        return self._get_samples(rows_favouring_new(self, batch_size), env)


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


def half_leading_to(ring: EpisodeBuffer, places: np.ndarray, batch_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows and envs, of which every other one lies on the way to one of the (row, env) ``places``, in its episode."""
    rows = np.random.randint(ring.size(), size=batch_size)
    envs = random_envs(ring, rows)
    if len(places := places[places[:, 0] < ring.size()]):
        ends, envs[::2] = places[np.random.randint(len(places), size=len(rows[::2]))].T
        rows[::2] = (ends - np.random.randint(1 + ring.steps_behind(ends, envs[::2]))) % ring.buffer_size
    return rows, envs
