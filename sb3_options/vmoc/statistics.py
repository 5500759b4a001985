"""How the agent has used its options lately."""

import numpy as np

from sb3_options.networks.option_heads import NO_OPTION

#: About how many env steps the averages cover.
_WINDOW = 500


def track_options(
    usage: np.ndarray, switch_rate: float, previous: np.ndarray, options: np.ndarray
) -> tuple[np.ndarray, float]:
    """Move the options' shares and the switch rate toward one step of every env.

    They are measured on the running agent because the replay buffer mostly tells what older policies did.
    """
    usage = usage + _weight(len(options)) * (np.bincount(options, minlength=len(usage)) / len(options) - usage)
    running = previous != NO_OPTION
    if running.any():
        switch_rate += _weight(int(running.sum())) * (float(np.mean(options[running] != previous[running])) - switch_rate)
    return usage, switch_rate


def _weight(samples: int) -> float:
    return 1 - (1 - 1 / _WINDOW) ** samples
