"""A run's settings as plain values, to tell whether a checkpoint belongs to it."""

import enum
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.noise import ActionNoise, VectorizedActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_options.common.settings import INCIDENTAL, names_with
from sb3_options.support.checks import argument_names
from sb3_options.support.spaces import describe_space

#: Arguments that are not settings. The env and the policy are described in another way.
_NOT_SETTINGS = ("env", "policy", "_init_setup_model")
#: SB3's algorithms declare nothing, so these stand for their ``INCIDENTAL`` settings.
_INCIDENTAL_IN_SB3 = ("verbose", "device", "tensorboard_log", "stats_window_size")
_SCHEDULES = ("learning_rate", "clip_range", "clip_range_vf")
_NORMALIZER_SETTINGS = ("norm_obs", "norm_reward", "norm_obs_keys", "clip_obs", "clip_reward", "gamma", "epsilon")


def _describe(value: Any) -> Any:
    """A value that compares equal in another process."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, dict | spaces.Dict):
        return {str(key): _describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple | spaces.Tuple):
        return [_describe(item) for item in value]
    if isinstance(value, spaces.Space):
        return describe_space(value)
    if isinstance(value, ActionNoise):
        noise = value.base_noise if isinstance(value, VectorizedActionNoise) else value
        kept = {name: getattr(noise, f"_{name}") for name in ("mu", "sigma", "theta", "dt") if hasattr(noise, f"_{name}")}
        return {"class": type(noise).__name__, **_describe(kept)}
    return value if isinstance(value, str | int | float | None) else getattr(value, "__name__", type(value).__name__)


def describe_setting(name: str, value: Any) -> Any:
    """A setting as a plain value. A schedule is known by some of its values."""
    if not (name in _SCHEDULES and callable(value)):
        return _describe(value)
    values = [float(value(progress)) for progress in (1.0, 0.75, 0.5, 0.25, 0.0)]
    return values[0] if len(set(values)) == 1 else values


def fingerprint(model: BaseAlgorithm, total_timesteps: float) -> dict[str, Any]:
    assert model.env is not None
    left_out = [*_NOT_SETTINGS, *(names_with(INCIDENTAL, type(model)) or _INCIDENTAL_IN_SB3)]
    names = [name for name in argument_names(type(model)) if name not in left_out and hasattr(model, name)]
    normalizer = model.get_vec_normalize_env()
    # A worker process may be unable to pickle its env's spec, and would die trying.
    spec = getattr(getattr(model.env.unwrapped, "envs", [None])[0], "spec", None)
    settings: dict[str, Any] = {
        "algorithm": type(model),
        "policy": model.policy_class,
        **({} if spec is None else {"env": spec.id}),
        **{name: getattr(model, name) for name in ["observation_space", "action_space", "n_envs", *names]},
        "learning_rate": model.learning_rate if isinstance(model.learning_rate, str) else model.lr_schedule,
        "total_timesteps": total_timesteps,
        "VecNormalize": normalizer and {name: getattr(normalizer, name, None) for name in _NORMALIZER_SETTINGS},
    }
    if isinstance(model, OffPolicyAlgorithm) and model.replay_buffer is not None:
        settings["buffer_size"] = model.replay_buffer.buffer_size * model.replay_buffer.n_envs
    return {name: describe_setting(name, value) for name, value in settings.items()}


def _changes(name: str, was: Any, now: Any) -> list[str]:
    if isinstance(was, dict) and isinstance(now, dict):
        return [change for key in was | now for change in _changes(f"{name}.{key}", was.get(key), now.get(key))]
    return [] if was == now else [f"{name} was {was!r} and is {now!r}"]


def differences(saved: dict[str, Any], current: dict[str, Any]) -> list[str]:
    """A phrase for each changed setting that forbids resuming.

    A larger total extends the run. A setting that only one side has, as after an upgrade, is ignored.
    """
    saved = saved | {"total_timesteps": max(saved["total_timesteps"], current["total_timesteps"])}
    return [change for name in saved if name in current for change in _changes(name, saved[name], current[name])]
