"""What a ``VecNormalize`` does to observations, as plain arrays that are saved with a policy."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_options.support.spaces import join, parts

#: The mean, the deviation and the bound of each normalised part of the observation. Under a frame stack, of one frame.
Statistics = dict[str, tuple[np.ndarray, np.ndarray, float]]


def observation_statistics(normalizer: VecNormalize | None, space: spaces.Space) -> Statistics | None:
    """Those behind the observations of ``space``; ``None`` if a wrapper other than a frame stack has reshaped them since."""
    if normalizer is None or not normalizer.norm_obs:
        return {}
    statistics, named = {}, parts(space)
    for key, moments in parts(normalizer.obs_rms).items():
        mean = np.array(moments.mean)
        if key not in named or len(named[key].shape) != mean.ndim or np.any(np.mod(named[key].shape, mean.shape)):
            return None
        statistics[key] = (mean, np.sqrt(moments.var + normalizer.epsilon), float(normalizer.clip_obs))
    return statistics


def frozen_normalizer(env: VecEnv, statistics: Statistics) -> VecNormalize:
    """One that has these statistics, keeps them, and leaves rewards alone."""
    keys = list(statistics) if isinstance(env.observation_space, spaces.Dict) else None
    normalizer = VecNormalize(env, training=False, norm_reward=False, epsilon=0.0, norm_obs_keys=keys)
    for key, running in parts(normalizer.obs_rms).items():
        running.mean, std, normalizer.clip_obs = statistics[key]
        running.var = std**2
    return normalizer


def were_normalized(shown: Any, raw: Any) -> bool:
    """Whether a model's last observations differ from those that its env gave. Either may be ``None``."""
    if shown is None or raw is None:
        return False
    shown, raw = parts(shown), parts(raw)
    return shown.keys() != raw.keys() or any(
        shown[key].dtype.kind == "f" and not np.array_equal(shown[key], raw[key]) for key in raw
    )


def known(statistics: Statistics | None, whose: str) -> Statistics:
    if statistics is None:
        raise ValueError(
            f"{whose} was trained under a VecNormalize, whose statistics are not at hand. Load it with "
            "env=VecNormalize.load(...), with no wrapper outside that reshapes observations but VecFrameStack."
        )
    return statistics


def moments(statistics: Statistics, key: str, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the deviation for one part of that shape: repeated for stacked frames, or 0 and 1 if it has none."""
    mean, std, _ = statistics.get(key, (np.zeros(shape), np.ones(shape), 0))
    repeats = np.floor_divide(shape, mean.shape).astype(int)
    return np.tile(mean, repeats), np.tile(std, repeats)


def convert(observation: Any, space: spaces.Space, given: Statistics, wanted: Statistics) -> Any:
    """One observation that was normalised by ``given``, as ``wanted`` would have normalised it."""
    if not (given or wanted):
        return observation
    named = parts(observation) if isinstance(space, spaces.Dict) else parts(np.asarray(observation))
    for key in named.keys() & {*given, *wanted}:
        (mean, std), (new_mean, new_std) = (moments(one, key, np.shape(named[key])) for one in (given, wanted))
        bound = wanted[key][2] if key in wanted else np.inf
        named[key] = np.clip((named[key] * std + mean - new_mean) / new_std, -bound, bound)
    return join(named, space)


def check_images(normalizer: VecNormalize | None) -> None:
    """Refuse images that have been turned into floats, which a policy would take for one long vector."""
    if normalizer is None or not normalizer.norm_obs:
        return
    for key in parts(normalizer.obs_rms):
        part = parts(normalizer.observation_space)[key]
        if len(part.shape) == 3 and np.all(part.low == -normalizer.clip_obs):
            raise ValueError(
                f"VecNormalize has turned the image '{key}' into floats, which the policy's CNN does not take. The policy "
                "scales images itself, so give VecNormalize norm_obs=False, or norm_obs_keys without the image."
            )
