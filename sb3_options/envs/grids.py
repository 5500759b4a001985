"""Small grids of ids, such as MiniGrid's."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.utils import RecordConstructorArgs

from sb3_options.support import checks
from sb3_options.support.spaces import parts

#: The number of MiniGrid's objects, colours and door states.
_PARTIAL_VIEW_SIZES = (11, 6, 3)
#: A full view shows the agent too, with one of four directions in place of a state.
_FULL_VIEW_SIZES = (11, 6, 4)


def _is_full_view(env: gym.Env) -> bool:
    # MiniGrid is optional, so its wrapper is known by name.
    if any(base.__name__ == "FullyObsWrapper" for base in type(env).__mro__):
        return True
    return isinstance(env, gym.Wrapper) and _is_full_view(env.env)


class GridObservation(gym.ObservationWrapper, RecordConstructorArgs):
    """Declares a grid of ids as ``MultiDiscrete``, so that each id gets a code of its own and is not read as a shade.

    :param sizes: The number of ids in each of a cell's channels. The default is MiniGrid's objects, colours and states:
        ``(11, 6, 3)``, or ``(11, 6, 4)`` on its ``FullyObsWrapper``, which shows the agent's direction.
    :param key: The grid's key, if the observation is a ``Dict``. Its other parts, such as a mission's text, are dropped.
    """

    def __init__(self, env: gym.Env, sizes: Sequence[int] | None = None, key: str = "image") -> None:
        RecordConstructorArgs.__init__(self, sizes=sizes, key=key)
        gym.ObservationWrapper.__init__(self, env)
        if sizes is None:
            sizes = _FULL_VIEW_SIZES if _is_full_view(env) else _PARTIAL_VIEW_SIZES
        self._key = key if isinstance(env.observation_space, spaces.Dict) else "observation"
        checks.check_names("observation key", [self._key], parts(env.observation_space))
        shape = parts(env.observation_space)[self._key].shape
        if not shape or shape[-1] != len(sizes):
            raise checks.refuse("sizes", sizes, f"a number of ids for each channel, the last axis of {shape}")
        self._sizes = tuple(checks.whole(1, 127)("sizes", size) for size in sizes)
        self.observation_space = spaces.MultiDiscrete(np.broadcast_to(self._sizes, shape), np.int8)

    def observation(self, observation: Any) -> np.ndarray:
        grid = np.asarray(parts(observation)[self._key])
        if (outside := (grid < 0) | (grid >= self._sizes)).any():
            cell = tuple(np.argwhere(outside)[0])
            raise ValueError(
                f"Channel {cell[-1]} of the grid holds the id {grid[cell]}, but sizes={self._sizes} allows 0 to "
                f"{self._sizes[cell[-1]] - 1}. Number the ids from 0, and give GridObservation sizes that hold them all."
            )
        return grid.astype(np.int8)
