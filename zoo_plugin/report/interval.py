"""The interquartile mean (IQM) of runs' returns, and its 95% interval."""

from functools import partial

import numpy as np
from scipy import stats

#: If a quarter of all runs fail, nine runs hold no failure 7.5% of the time, so no interval made from them can promise 95%.
FEWEST_RUNS = 10
_BATCHES, _BATCH_SIZE = 20, 100

#: The mean without the best and the worst quarter, each rounded down to whole runs.
interquartile_mean = partial(stats.trim_mean, proportiontocut=0.25)


def _middle_half_weights(generator: np.random.Generator, runs: int) -> np.ndarray:
    """Give random weights to ``runs + 1`` sorted returns, and keep what lies between the quartiles: (batch, runs + 1)."""
    cumulative = generator.dirichlet(np.ones(runs + 1), _BATCH_SIZE).cumsum(axis=1)
    return 2 * np.diff(cumulative.clip(0.25, 0.75), axis=1, prepend=0.25)


def interval(returns: np.ndarray) -> tuple[float, float]:
    """A Bayesian bootstrap interval of the IQM, or NaNs if there are too few runs.

    Returns often pile up at a task's best score or fall into two groups, and a plain bootstrap or a t interval is then far too
    narrow. So the lower end allows for one more run as bad as the worst, and the upper end for one more as good as the best.
    """
    if len(returns) < FEWEST_RUNS:
        return np.nan, np.nan
    ordered, generator = np.sort(returns), np.random.default_rng(0)
    padded = np.column_stack([np.r_[ordered[0], ordered], np.r_[ordered, ordered[-1]]])
    means = np.concatenate([_middle_half_weights(generator, len(returns)) @ padded for _ in range(_BATCHES)])
    # Rounding must not put an end outside the runs, as it would where they are all equal.
    means = means.clip(ordered[0], ordered[-1])
    return float(np.quantile(means[:, 0], 0.025)), float(np.quantile(means[:, 1], 0.975))
