"""Checks on what an env returns, made before any of it is stored or acted on."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_options.support.spaces import ObservationLayout

_ADVICE = "Training has stopped, and neither the weights nor the replay buffer hold that value. Fix the env, or wrap it."


def _refuse(bad: np.ndarray, values: np.ndarray, what: str, step: int) -> None:
    if bad.any():
        place = tuple(np.argwhere(bad)[0])
        raise ValueError(f"Env {place[0]} returned {values[place]} {what} at step {step}. {_ADVICE}")


def check_observation(layout: ObservationLayout, observation: Any, step: int) -> None:
    """Refuse NaN, infinity, and a discrete value that its space does not hold."""
    for key, values in layout.batch(observation)[0].items():
        space = layout.parts[key]
        if values.dtype.kind == "f":
            _refuse(~np.isfinite(values), values, f"in '{key}'", step)
        elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            end = space.start + (space.n if isinstance(space, spaces.Discrete) else space.nvec)
            _refuse((values < space.start) | (values >= end), values, f"in '{key}', outside its space,", step)


def check_rewards(rewards: np.ndarray, step: int) -> None:
    """Refuse NaN and infinity."""
    _refuse(~np.isfinite(rewards), rewards, "as the reward", step)
