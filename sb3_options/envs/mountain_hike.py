"""Mountain Hike, from DVRL's paper: follow a ridge with a noisy sense of where you are."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_options.support import checks

#: The three ridges, as Gaussian densities: the weight, the mean (x, y) and the deviations (x, y).
_RIDGES = ((1.0, 0.5, 0.5, 0.75, 0.1), (0.8, 0.0, 0.2, 0.1, 0.75), (0.55, -0.375, -0.5, 0.75, 0.1))
_START, _START_NOISE = -0.85, 0.1
_LONGEST_STEP, _STEP_NOISE = 0.05, 0.025
#: An observation is this many times a position.
_SCALE = 10.0


def terrain(x: float, y: float) -> float:
    """The reward for being at a position."""
    if max(abs(x), abs(y)) > 1:
        return -6.0
    height = max(
        weight * math.exp(-0.5 * (((x - mean_x) / std_x) ** 2 + ((y - mean_y) / std_y) ** 2)) / (2 * math.pi * std_x * std_y)
        for weight, mean_x, mean_y, std_x, std_y in _RIDGES
    )
    return -0.5 - 4 * (1 - height / 3) ** 4 + (x + y) / 4


class MountainHikeEnv(gym.Env):
    """An action is a step in the plane, which is cut to a length of 0.05 and costs a tenth of its uncut length.

    :param noise: The deviation of the observed position. The map reaches from -1 to 1.
    """

    def __init__(self, noise: float = 0.3) -> None:
        self.noise = checks.number()("noise", noise)
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
        self.action_space = spaces.Box(-1.0, 1.0, (2,), np.float32)
        self.position = np.full(2, _START)

    def _observe(self) -> np.ndarray:
        return (_SCALE * (self.position + self.noise * self.np_random.standard_normal(2))).astype(np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.position = _START + _START_NOISE * self.np_random.standard_normal(2)
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        length = math.hypot(*action)
        move = np.asarray(action) * (_LONGEST_STEP / max(length, _LONGEST_STEP))
        self.position = self.position + move + _STEP_NOISE * self.np_random.standard_normal(2)
        return self._observe(), terrain(*self.position.tolist()) - 0.1 * length, False, False, {}
