"""Checks on the settings that all our algorithms share with SB3's."""

import os
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.type_aliases import TrainFreq
from stable_baselines3.her import HerReplayBuffer

from sb3_options.support import checks
from sb3_options.support.spaces import action_size


def _learning_rate(name: str, value: Any) -> Any:
    # 0 is allowed: the zoo's enjoy script loads every model with it.
    checks.number()(name, value(1.0) if callable(value) else value)
    return value


def _train_freq(name: str, value: Any) -> tuple[int, str]:
    if isinstance(value, TrainFreq):
        value = (value.frequency, value.unit.value)
    pair = value if isinstance(value, tuple | list) else (value, "step")
    if len(pair) != 2:
        raise checks.refuse(name, value, "a number of steps, or a pair such as (1, 'episode')")
    return checks.whole(1)(name, pair[0]), checks.choice("step", "episode")(f"The unit of {name}", pair[1])


def _keywords(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise checks.refuse(name, value, "a dict")
    return dict(value or {})


def _path(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise checks.refuse(name, value, "a folder's path, or None")
    return os.fspath(value)


def _no_gsde(default: Any) -> checks.Rule:
    def rule(name: str, value: Any) -> Any:
        if value != default:
            raise ValueError(f"{name}={value!r} asks for gSDE, which is not supported. Leave it out, or use action_noise.")
        return value

    return rule


RULES: dict[str, checks.Rule] = {
    "learning_rate": _learning_rate,
    "buffer_size": checks.whole(1),
    "learning_starts": checks.whole(0),
    "batch_size": checks.whole(1),
    "tau": checks.number(0, 1, above=True),
    "gamma": checks.number(0, 1),
    "train_freq": _train_freq,
    "gradient_steps": checks.whole(-1),
    "replay_buffer_kwargs": _keywords,
    "optimize_memory_usage": checks.flag,
    "n_steps": checks.whole(1),
    "ent_coef": checks.coefficient,
    "target_update_interval": checks.whole(1),
    "target_entropy": checks.auto_or(checks.number(-float("inf"))),
    "max_grad_norm": checks.optional(checks.number(above=True)),
    "compile_update": checks.flag,
    "use_sde": _no_gsde(False),
    "sde_sample_freq": _no_gsde(-1),
    "use_sde_at_warmup": _no_gsde(False),
    "_stats_window_size": checks.whole(1),
    "policy_kwargs": _keywords,
    "tensorboard_log": checks.optional(_path),
    "verbose": lambda name, value: checks.whole(0)(name, int(value) if isinstance(value, bool) else value),
    "seed": checks.optional(checks.whole(0)),
}


def check_device(device: Any) -> None:
    try:
        if device != "auto":
            th.device(device)
    except (RuntimeError, TypeError):
        raise checks.refuse("device", device, "'auto', 'cpu', 'cuda' or another of torch's devices") from None


def check_action_noise(noise: Any, action_space: spaces.Space) -> None:
    if noise is None:
        return
    if not isinstance(noise, ActionNoise):
        raise checks.refuse("action_noise", noise, "one of stable_baselines3.common.noise's ActionNoise objects")
    if not isinstance(action_space, spaces.Box):
        raise ValueError(f"action_noise needs Box actions, not {action_space}. Leave it out.")
    size = getattr(getattr(noise, "_mu", None), "size", 1)
    if size not in (1, action_size(action_space)):
        raise ValueError(f"action_noise has {size} dimensions. Give it one per action dimension: {action_size(action_space)}.")


def check_buffer_class(buffer_class: Any, required: type) -> None:
    if isinstance(buffer_class, type) and issubclass(buffer_class, HerReplayBuffer):
        raise ValueError("HER (replay_buffer_class=HerReplayBuffer) is not supported. Leave replay_buffer_class out.")
    if not (isinstance(buffer_class, type) and issubclass(buffer_class, required)):
        raise checks.refuse("replay_buffer_class", buffer_class, f"a subclass of {required.__module__}.{required.__name__}")


def check_target(name: str, value: Any, coefficient_name: str, coefficient: float | str) -> None:
    """Refuse a target for a coefficient that is not tuned."""
    if value != "auto" and not isinstance(coefficient, str):
        raise ValueError(
            f"{name}={value!r} has no effect with a fixed {coefficient_name}={coefficient}. "
            f"Set {coefficient_name}='auto', or {name}='auto'."
        )
