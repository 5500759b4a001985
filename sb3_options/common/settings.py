"""Declaring settings. A constructor's annotations are the one declaration of its settings:

    def __init__(self, ..., gamma: Fraction = 0.99, n_options: Annotated[int, checks.whole(1), FIXED] = 4)

Checks, assignment, loading, checkpoints and the zoo all read them through :func:`declared`.
"""

import enum
import functools
import inspect
import math
import os
from typing import Annotated, Any, NamedTuple, get_args, get_origin

import torch as th
from gymnasium import spaces
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.type_aliases import Schedule, TrainFreq, TrainFrequencyUnit

from sb3_options.support import checks
from sb3_options.support.spaces import action_size


class Trait(enum.Enum):
    #: It shapes the weights, so it cannot change once a model is built.
    FIXED = enum.auto()
    #: It does not change what is learnt, so a checkpoint lets it differ.
    INCIDENTAL = enum.auto()
    #: The policy, or the replay buffer, is built with it.
    FOR_POLICY = enum.auto()
    FOR_BUFFER = enum.auto()


FIXED, INCIDENTAL, FOR_POLICY, FOR_BUFFER = Trait


class Setting(NamedTuple):
    default: Any
    rule: checks.Rule
    traits: frozenset[Trait]


def parameters(cls: type) -> dict[str, inspect.Parameter]:
    """A constructor's named parameters, after those that it passes on to its bases. The nearest declaration counts."""
    found: dict[str, inspect.Parameter] = {}
    for base in cls.__mro__:
        if "__init__" in vars(base):
            own = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
            found = {p.name: p for p in own if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)} | found
            if not any(p.kind is p.VAR_KEYWORD for p in own):
                break
    return found


@functools.cache
def declared(cls: type) -> dict[str, Setting]:
    """The settings of a class: every annotated parameter of its constructor or of a base's."""
    found: dict[str, Setting] = {}
    for base in reversed(cls.__mro__):
        for name, parameter in parameters(base).items():
            if get_origin(parameter.annotation) is Annotated:
                _, rule, *traits = get_args(parameter.annotation)
                found[name] = Setting(parameter.default, rule, frozenset(traits))
    return found


def names_with(trait: Trait, cls: type) -> list[str]:
    return [name for name, setting in declared(cls).items() if trait in setting.traits]


def learning_rate(name: str, value: Any) -> Any:
    # 0 is allowed: the zoo's enjoy script loads every model with it.
    checks.number()(name, value(1.0) if callable(value) else value)
    return value


def _train_freq(name: str, value: Any) -> TrainFreq:
    if isinstance(value, TrainFreq):
        checks.whole(1)(name, value.frequency)
        return value
    pair = value if isinstance(value, tuple | list) else (value, "step")
    if len(pair) != 2:
        raise checks.refuse(name, value, "a number of steps, or a pair such as (1, 'episode')")
    unit = checks.choice("step", "episode")(f"The unit of {name}", pair[1])
    return TrainFreq(checks.whole(1)(name, pair[0]), TrainFrequencyUnit(unit))


def _keywords(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise checks.refuse(name, value, "a dict")
    return dict(value or {})


def _path(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise checks.refuse(name, value, "a folder's path, or None")
    return os.fspath(value)


def _verbosity(name: str, value: Any) -> int:
    return checks.whole(0)(name, int(value) if isinstance(value, bool) else value)


def _device(name: str, value: Any) -> Any:
    try:
        return value if value == "auto" else th.device(value)
    except (RuntimeError, TypeError):
        raise checks.refuse(name, value, "'auto', 'cpu', 'cuda' or another of torch's devices") from None


def _noise(name: str, value: Any) -> ActionNoise:
    if not isinstance(value, ActionNoise):
        raise checks.refuse(name, value, "one of stable_baselines3.common.noise's ActionNoise objects")
    return value


def _class(name: str, value: Any) -> type:
    if not isinstance(value, type):
        raise checks.refuse(name, value, "a class, or None")
    return value


def _no_gsde(name: str, value: Any) -> Any:
    if value not in ((-1,) if name == "sde_sample_freq" else (False,)):
        raise ValueError(f"{name}={value!r} asks for gSDE, which is not supported. Leave it out, or use action_noise.")
    return value


horizon, window_length, burn_in = checks.whole(1, 10_000), checks.whole(1, 100_000), checks.whole(0, 100_000)

Flag = Annotated[bool, checks.flag]
Count = Annotated[int, checks.whole(1)]
Fraction = Annotated[float, checks.number(0, 1)]
#: A loss's weight: a number of at least 0.
Weight = Annotated[float, checks.number()]
#: A weight in units of reward that may be tuned, and the target that it is tuned toward.
Tunable = Annotated[float | str, checks.coefficient, FOR_POLICY]
Target = Annotated[float | str, checks.auto_or(checks.number(-math.inf))]
Switch = Annotated[bool, checks.flag, INCIDENTAL]

LearningRate = Annotated[float | Schedule, learning_rate]
DecayingRate = Annotated[float | Schedule | str, checks.auto_or(learning_rate)]
WarmUp = Annotated[int | str, checks.auto_or(checks.whole(0))]
BatchSize = Annotated[int, checks.whole(1, 1_000_000)]
Tau = Annotated[float | str, checks.auto_or(checks.number(0, 1, above=True))]
Gamma = Annotated[Fraction, FOR_BUFFER]
Horizon = Annotated[int | str, checks.auto_or(horizon), FOR_BUFFER]
TrainFrequency = Annotated[int | str | tuple[int, str], checks.auto_or(_train_freq)]
BufferSize = Annotated[int | str, checks.auto_or(checks.whole(1))]
ReplayBatchSize = Annotated[int | str, checks.auto_or(checks.whole(1, 1_000_000))]
GradientSteps = Annotated[int, checks.whole(-1)]
Noise = Annotated[ActionNoise | None, checks.optional(_noise)]
BufferClass = Annotated[type | None, checks.optional(_class)]
BufferFlag = Annotated[Flag, FOR_BUFFER]
Keywords = Annotated[dict[str, Any] | None, _keywords]
PolicyKeywords = Annotated[Keywords, FIXED]
GradientNorm = Annotated[float | None, checks.optional(checks.number(above=True))]
NoGsde = Annotated[Any, _no_gsde]
StatsWindow = Annotated[Count, INCIDENTAL]
LogFolder = Annotated[str | None, checks.optional(_path), INCIDENTAL]
Verbosity = Annotated[int, _verbosity, INCIDENTAL]
Seed = Annotated[int | None, checks.optional(checks.whole(0))]
Device = Annotated[th.device | str, _device, INCIDENTAL]


def check_action_noise(noise: ActionNoise | None, action_space: spaces.Space) -> None:
    if noise is None:
        return
    if not isinstance(action_space, spaces.Box):
        raise ValueError(f"action_noise needs Box actions, not {action_space}. Leave it out.")
    size = getattr(getattr(noise, "_mu", None), "size", 1)
    if size not in (1, action_size(action_space)):
        raise ValueError(f"action_noise has {size} dimensions. Give it one per action dimension: {action_size(action_space)}.")


def check_target(name: str, value: Any, coefficient_name: str, coefficient: float | str) -> None:
    """Refuse a target for a coefficient that is not tuned."""
    if value != "auto" and not isinstance(coefficient, str):
        raise ValueError(
            f"{name}={value!r} has no effect with a fixed {coefficient_name}={coefficient}. "
            f"Set {coefficient_name}='auto', or {name}='auto'."
        )
