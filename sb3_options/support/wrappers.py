"""Looking into an env's wrappers."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper, VecTransposeImage


def _layers(env: Any) -> Iterator[Any]:
    """The env and everything inside it that is in this process, outermost first."""
    yield env
    if isinstance(env, VecEnvWrapper):
        yield from _layers(env.venv)
    elif isinstance(env, DummyVecEnv):
        yield from _layers(env.envs[0])
    elif isinstance(env, gym.Wrapper):
        yield from _layers(env.env)


@contextmanager
def naming_wrappers(env: Any) -> Iterator[None]:
    """Add to a ``ValueError`` the names of the wrappers that change the env's spaces, or that may change its observations."""
    try:
        yield
    except ValueError as error:
        suspects = [
            type(outer).__name__
            for outer, inner in pairwise(_layers(env))
            if not isinstance(outer, VecTransposeImage)
            and (
                isinstance(outer, VecEnvWrapper | gym.ObservationWrapper)
                or (outer.observation_space, outer.action_space) != (inner.observation_space, inner.action_space)
            )
        ]
        if not suspects:
            raise
        raise ValueError(f"{error} The cause may be in the env's wrappers: {', '.join(suspects)}.") from None
