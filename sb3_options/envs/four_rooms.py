"""The four-rooms gridworld of Sutton, Precup and Singh (1999)."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_options.support import checks

#: Up, right, down and left, as changes of (row, column).
MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])


def _walls() -> np.ndarray:
    walls = np.ones((13, 13), dtype=bool)
    walls[1:-1, 1:-1] = False
    walls[:, 6] = walls[6, :6] = walls[7, 6:] = True
    for doorway in ((3, 6), (10, 6), (6, 2), (7, 9)):
        walls[doorway] = False
    return walls


class FourRoomsEnv(gym.Env):
    """Walk from a random cell to the goal, which pays 1 and ends the episode. The observation is the cell's number.

    :param goal: The goal's (row, column) on the 13x13 map. By default the east doorway.
    :param slip: The chance that a step goes in a random direction.
    :param render_mode: ``"rgb_array"`` or ``None``.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, goal: tuple[int, int] = (7, 9), slip: float = 0.0, render_mode: str | None = None) -> None:
        self.walls = _walls()
        #: Each observation's (row, column).
        self.cells: list[tuple[int, int]] = [(row, column) for row, column in np.argwhere(~self.walls).tolist()]
        self.goal = tuple(np.ravel(goal).tolist())
        if self.goal not in self.cells:
            raise checks.refuse("goal", goal, "the (row, column) of a free cell, such as (9, 3)")
        self.slip = checks.number(0, 1)("slip", slip)
        self.render_mode = checks.optional(checks.choice("rgb_array"))("render_mode", render_mode)
        self.observation_space = spaces.Discrete(len(self.cells))
        self.action_space = spaces.Discrete(len(MOVES))
        self._cell = self.cells[0]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        starts = [cell for cell in self.cells if cell != self.goal]
        self._cell = starts[self.np_random.integers(len(starts))]
        return self.cells.index(self._cell), {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if self.np_random.random() < self.slip:
            action = self.np_random.integers(len(MOVES))
        row, column = (self._cell + MOVES[action]).tolist()
        if not self.walls[row, column]:
            self._cell = (row, column)
        arrived = self._cell == self.goal
        return self.cells.index(self._cell), float(arrived), arrived, False, {"is_success": arrived}

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        image = np.where(self.walls[..., None], 60, 245).repeat(3, axis=-1).astype(np.uint8)
        image[self.goal], image[self._cell] = (60, 180, 75), (0, 100, 200)
        return image.repeat(16, axis=0).repeat(16, axis=1)
