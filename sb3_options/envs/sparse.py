"""MuJoCo bodies that are paid only for arriving at a distant goal."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from sb3_options.support import checks


class _SparseGoal(gym.Env):
    """A body whose observation starts with its position. Only arriving pays, 1, and ends the episode."""

    metadata: dict[str, Any] = {"render_modes": ["human", "rgb_array"], "render_fps": 20}  # noqa: RUF012
    _body: ClassVar[str]
    _arguments: ClassVar[dict[str, Any]] = {}

    def __init__(self, goal: Any, shape: tuple[int, ...], render_mode: str | None) -> None:
        if np.shape(goal) != shape or np.asarray(goal).dtype.kind not in "iuf" or not np.isfinite(goal).all():
            raise checks.refuse("goal", goal, "a pair (x, y) in metres" if shape else "a position in metres")
        self.goal, self.render_mode = np.array(goal, dtype=float), render_mode
        arguments: Any = self._arguments | {"exclude_current_positions_from_observation": False, "render_mode": render_mode}
        self.body = gym.make(self._body, **arguments).unwrapped
        self.observation_space, self.action_space = self.body.observation_space, self.body.action_space

    def _arrived(self, observation: np.ndarray) -> bool:
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self.body.reset(seed=seed, options=options)[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation = self.body.step(action)[0]
        arrived = self._arrived(observation)
        return observation, float(arrived), arrived, False, {"is_success": arrived}

    def render(self) -> Any:
        return self.body.render()

    def close(self) -> None:
        self.body.close()


class SparseHalfCheetahEnv(_SparseGoal):
    """HalfCheetah-v5, with x first in the observation.

    :param goal: The x to reach or pass, in metres. A negative one lies behind.
    """

    _body = "HalfCheetah-v5"

    def __init__(self, goal: float = 15.0, render_mode: str | None = None) -> None:
        super().__init__(goal, (), render_mode)

    def _arrived(self, observation: np.ndarray) -> bool:
        return bool(observation[0] >= self.goal if self.goal >= 0 else observation[0] <= self.goal)


class SparseAntEnv(_SparseGoal):
    """Ant-v5, with x and y first in the observation, and without contact forces.

    :param goal: The (x, y) to come within 3 m of.
    """

    _body = "Ant-v5"
    _arguments: ClassVar[dict[str, Any]] = {"include_cfrc_ext_in_observation": False, "terminate_when_unhealthy": False}

    def __init__(self, goal: tuple[float, float] = (8.0, 0.0), render_mode: str | None = None) -> None:
        super().__init__(goal, (2,), render_mode)

    def _arrived(self, observation: np.ndarray) -> bool:
        return bool(np.linalg.norm(observation[:2] - self.goal) <= 3.0)
