"""Observation wrappers that work on any env."""

from collections.abc import Iterator
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.utils import RecordConstructorArgs
from stable_baselines3.common.preprocessing import is_image_space

from sb3_options.support import checks
from sb3_options.support.spaces import parts


def _blank(space: spaces.Space) -> Any:
    """The observation nearest to all zeros that ``space`` holds."""
    if isinstance(space, spaces.Dict):
        return {key: _blank(part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_blank, space))
    if isinstance(space, spaces.Box):
        return np.asarray(np.clip(0, space.low, space.high), dtype=space.dtype)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return space.start.copy()
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape, space.dtype)
    raise ValueError(f"A {type(space).__name__} space has no blank value. Convert it with TransformObservation first.")


class FlickerObservation(gym.ObservationWrapper, RecordConstructorArgs):
    """Blanks each observation with some probability, and sets ``info["blanked"]``. ``reset(seed=...)`` seeds it.

    A blank is zeros, or the nearest value that the space holds; for a discrete space, its first value.

    :param probability: The chance that an observation is blanked.
    :param keys: The parts of a ``Dict`` or ``Tuple`` to blank. By default its images or, if it has none,
        everything but the ``previous_reward``.
    """

    def __init__(self, env: gym.Env, probability: float = 0.5, keys: list[str | int] | None = None) -> None:
        RecordConstructorArgs.__init__(self, probability=probability, keys=keys)
        gym.ObservationWrapper.__init__(self, env)
        self.probability = checks.number(0, 1)("probability", probability)
        self._parts = parts(env.observation_space)
        images = [key for key, part in self._parts.items() if is_image_space(part)]
        senses = [key for key in self._parts if key != "previous_reward"]
        self._keys = (images or senses) if keys is None else [str(key) for key in keys]
        checks.check_names("observation key", self._keys, self._parts)
        self._generator = np.random.default_rng()
        self._blanked = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            # A stream of its own: the env's would change the task, and the same seed would tie flicker to its dice.
            self._generator = np.random.default_rng(np.random.SeedSequence(seed).spawn(1)[0])
        observation, info = super().reset(seed=seed, options=options)
        return observation, {**info, "blanked": self._blanked}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, reward, terminated, truncated, {**info, "blanked": self._blanked}

    def observation(self, observation: Any) -> Any:
        self._blanked = bool(self._generator.random() < self.probability)
        if not self._blanked:
            return observation
        shown = parts(observation) | {key: _blank(self._parts[key]) for key in self._keys}
        if isinstance(self.observation_space, spaces.Dict):
            return shown
        return tuple(shown.values()) if isinstance(self.observation_space, spaces.Tuple) else shown.popitem()[1]


class PreviousRewardObservation(gym.Wrapper, RecordConstructorArgs):
    """Adds the last reward to the observation, since ``predict`` gets none. It is 0 at an episode's start.

    The result is a ``Dict``, for ``MultiInputPolicy``: ``previous_reward`` beside the env's own keys, a ``Tuple``'s
    indices, or ``observation``.
    """

    def __init__(self, env: gym.Env) -> None:
        RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        named = parts(env.observation_space)
        if "previous_reward" in named:
            raise ValueError("The observation has a 'previous_reward' already. Apply this wrapper once, or rename that key.")
        self.observation_space = spaces.Dict({**named, "previous_reward": spaces.Box(-np.inf, np.inf, (1,), np.float32)})

    def _with_reward(self, observation: Any, reward: SupportsFloat) -> dict[str, Any]:
        return {**parts(observation), "previous_reward": np.array([reward], dtype=np.float32).reshape(1)}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._with_reward(observation, 0.0), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._with_reward(observation, reward), reward, terminated, truncated, info


def _leaves(space: spaces.Space, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], spaces.Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(part, (*path, key))
    else:
        yield path, space


class FlattenNestedObservation(gym.ObservationWrapper, RecordConstructorArgs):
    """Turns nested ``Dict`` and ``Tuple`` spaces, which SB3 refuses, into one ``Dict`` with keys such as ``arm/0/angle``.

    Unlike Gymnasium's ``FlattenObservation``, it leaves each part as it is, so images stay images.
    """

    def __init__(self, env: gym.Env) -> None:
        RecordConstructorArgs.__init__(self)
        gym.ObservationWrapper.__init__(self, env)
        self._paths: dict[str, tuple[Any, ...]] = {}
        flat = {}
        for path, space in _leaves(env.observation_space):
            # Torch allows no dot in the name of a features extractor's part.
            key = "/".join(map(str, path)).replace(".", "_") or "observation"
            if key in flat:
                raise ValueError(f"Both {self._paths[key]} and {path} would be named '{key}'. Rename one of them.")
            self._paths[key], flat[key] = path, space
        self.observation_space = spaces.Dict(flat)

    def observation(self, observation: Any) -> dict[str, Any]:
        flat = {}
        for key, path in self._paths.items():
            flat[key] = observation
            for step in path:
                flat[key] = flat[key][step]
        return flat
