"""Small grids of ids, such as MiniGrid's."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.utils import RecordConstructorArgs

from sb3_options.support import checks
from sb3_options.support.spaces import parts


class GridObservation(gym.ObservationWrapper, RecordConstructorArgs):
    """Declares a grid of ids as ``MultiDiscrete``, so that each id gets a code of its own and is not read as a shade.

    :param sizes: The number of ids in each of a cell's channels. The default is MiniGrid's objects, colours and states.
    :param key: The grid's key, if the observation is a ``Dict``. Its other parts, such as a mission's text, are dropped.
    """

    def __init__(self, env: gym.Env, sizes: Sequence[int] = (11, 6, 3), key: str = "image") -> None:
        RecordConstructorArgs.__init__(self, sizes=sizes, key=key)
        gym.ObservationWrapper.__init__(self, env)
        self._key = key if isinstance(env.observation_space, spaces.Dict) else "observation"
        checks.check_names("observation key", [self._key], parts(env.observation_space))
        shape = parts(env.observation_space)[self._key].shape
        if not shape or shape[-1] != len(sizes):
            raise checks.refuse("sizes", sizes, f"a number of ids for each channel, the last axis of {shape}")
        self.observation_space = spaces.MultiDiscrete(
            np.broadcast_to([checks.whole(1, 127)("sizes", size) for size in sizes], shape), np.int8
        )

    def observation(self, observation: Any) -> np.ndarray:
        return np.asarray(parts(observation)[self._key], dtype=np.int8)
