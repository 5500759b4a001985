"""A small pixel task that cannot be solved without memory."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class CueRecall(gym.Env):
    """A square shows in one quarter of the first frame. ``delay`` frames later, a bar asks which quarter it was.

    The right answer pays 1, so the best return is 1 and an agent without memory can expect 0.25. The square's place
    within its quarter varies, and every frame has noise.
    """

    def __init__(self, delay: int = 4) -> None:
        self.delay = delay
        self.observation_space = spaces.Box(0, 255, (36, 36, 1), np.uint8)
        self.action_space = spaces.Discrete(4)

    def _frame(self) -> np.ndarray:
        frame = self.np_random.integers(0, 32, (36, 36, 1), dtype=np.uint8)
        if self._time == 0:
            top, left = 18 * np.array(divmod(self._cue, 2)) + self.np_random.integers(2, 9, size=2)
            frame[top : top + 8, left : left + 8] = 255
        elif self._time == self.delay:
            frame[16:20] = 255
        return frame

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._time, self._cue = 0, int(self.np_random.integers(4))
        return self._frame(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        asked = self._time == self.delay
        self._time += 1
        return self._frame(), float(asked and action == self._cue), asked, False, {}


gym.register("CueRecall-v0", f"{__name__}:CueRecall")
