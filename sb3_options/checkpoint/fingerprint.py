"""A run's settings as plain values, to tell whether a checkpoint belongs to it."""

import enum
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.noise import ActionNoise, VectorizedActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_options.support.checks import argument_names
from sb3_options.support.spaces import describe_space

#: Arguments that do not change what is learnt, or that are described in another way.
_LEFT_OUT = {
    *("env", "policy", "verbose", "device", "compile_update"),
    *("tensorboard_log", "stats_window_size", "_init_setup_model"),
}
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


def fingerprint(model: OffPolicyAlgorithm, total_timesteps: float) -> dict[str, Any]:
    assert model.env is not None and model.replay_buffer is not None
    names = [name for name in argument_names(type(model)) if name not in _LEFT_OUT and hasattr(model, name)]
    normalizer = model.get_vec_normalize_env()
    # A worker process may be unable to pickle its env's spec, and would die trying.
    spec = getattr(getattr(model.env.unwrapped, "envs", [None])[0], "spec", None)
    rates = [float(model.lr_schedule(progress)) for progress in (1.0, 0.75, 0.5, 0.25, 0.0)]
    return _describe(
        {
            "algorithm": type(model),
            "policy": model.policy_class,
            **({} if spec is None else {"env": spec.id}),
            **{name: getattr(model, name) for name in ["observation_space", "action_space", "n_envs", *names]},
            "learning_rate": rates[0] if len(set(rates)) == 1 else rates,
            "total_timesteps": total_timesteps,
            "buffer_size": model.replay_buffer.buffer_size * model.replay_buffer.n_envs,
            "VecNormalize": normalizer and {name: getattr(normalizer, name, None) for name in _NORMALIZER_SETTINGS},
        }
    )


def differences(saved: dict[str, Any], current: dict[str, Any], prefix: str = "") -> list[str]:
    """A phrase for each setting that has changed. One that only one side knows, as after an upgrade, does not count."""
    found = []
    for key in saved | current if prefix else filter(current.__contains__, saved):
        was, now = saved.get(key), current.get(key)
        if isinstance(was, dict) and isinstance(now, dict):
            found += differences(was, now, f"{prefix}{key}.")
        elif was != now:
            found.append(f"{prefix}{key} was {was!r} and is {now!r}")
    return found
