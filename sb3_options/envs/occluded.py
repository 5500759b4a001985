"""MuJoCo bodies whose velocities, or whose positions, are hidden."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.utils import RecordConstructorArgs


class _KeepPart(gym.ObservationWrapper, RecordConstructorArgs):
    _part: str

    def __init__(self, env: gym.Env) -> None:
        RecordConstructorArgs.__init__(self)
        gym.ObservationWrapper.__init__(self, env)
        sizes, space = getattr(env.unwrapped, "observation_structure", {}), env.observation_space
        if not {"qpos", "qvel"} <= set(sizes) or not isinstance(space, spaces.Box) or space != env.unwrapped.observation_space:
            raise ValueError(
                f"{type(self).__name__} needs one of Gymnasium's MuJoCo v5 bodies, with its own observation, whose "
                "observation_structure names qpos and qvel. For another env, use gymnasium.wrappers.TransformObservation."
            )
        start = 0 if self._part == "qpos" else sizes["qpos"]
        self._kept = slice(start, start + sizes[self._part])
        self.observation_space = spaces.Box(space.low[self._kept], space.high[self._kept], dtype=space.dtype.type)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation[self._kept]


class PositionsOnly(_KeepPart):
    """Keeps the positions and angles of a MuJoCo body. Its velocities and contact forces are dropped."""

    _part = "qpos"


class VelocitiesOnly(_KeepPart):
    """Keeps the velocities of a MuJoCo body."""

    _part = "qvel"


def without_velocities(body: str, **arguments: Any) -> gym.Env:
    """The entry point of the ``NoVel`` tasks. ``arguments`` go to the body's constructor."""
    return PositionsOnly(gym.make(f"{body}-v5", **arguments).unwrapped)
