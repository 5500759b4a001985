"""Options that a user brings: functions, or trained SB3 models."""

import io
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy

from sb3_options.common.policy import StatefulPolicy
from sb3_options.networks.heads import ActionHead
from sb3_options.support import checks, normalizers
from sb3_options.support.normalizers import Statistics
from sb3_options.upgrade import pickles

#: From one observation to an action, as ``predict`` takes and gives them.
FixedOption = Callable[[Any], Any]


@dataclass(eq=False)
class TrainedOption:
    """A copy of a model's deterministic policy, with the statistics of its ``VecNormalize``. Saved models name this class."""

    policy: BasePolicy
    statistics: Statistics | None
    #: Whether it is to be spared what the ``VecNormalize`` of the model that runs it has done.
    wants_raw: bool = False

    def __call__(self, observation: Any, given: Statistics | None = None) -> Any:
        """:param given: Those that the observation has been normalised by already."""
        given = given if given and self.wants_raw else {}
        observation = normalizers.convert(observation, self.policy.observation_space, given, self.statistics or {})
        return self.policy.predict(observation, deterministic=True)[0]

    def __getstate__(self) -> dict[str, Any]:
        if not isinstance(self.policy, StatefulPolicy):
            return vars(self)
        # Its own file has a format version, which the internals that a pickle would name have not.
        self.policy.save(file := io.BytesIO())
        return vars(self) | {"policy": (type(self.policy), file.getvalue())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        with th.random.fork_rng(devices=[]):
            if isinstance(policy := state["policy"], tuple):
                self.policy = policy[0].load(io.BytesIO(policy[1]), "cpu")
            elif isinstance(policy, StatefulPolicy):
                self.policy = pickles.rebuilt(policy, policy._get_constructor_parameters())


def _statistics(name: str, option: Any, policy: BasePolicy) -> Statistics | None:
    """Of the ``VecNormalize`` that a model or a policy was trained under; ``None`` if nothing tells whether it had one."""
    if isinstance(option, BaseAlgorithm) and option.get_vec_normalize_env() is not None:
        return normalizers.known(
            normalizers.observation_statistics(option.get_vec_normalize_env(), policy.observation_space), name
        )
    if isinstance(policy, StatefulPolicy):
        return normalizers.known(policy.vec_normalize_statistics, name)
    return {} if getattr(option, "env", None) is not None else None


def _as_function(name: str, option: Any) -> FixedOption:
    policy = option.policy if isinstance(option, BaseAlgorithm) else option
    if not isinstance(policy, BasePolicy):
        if not callable(option):
            raise checks.refuse(name, option, "a function from an observation to an action, or a trained SB3 model")
        return option
    if hasattr(policy, "lstm_actor") or (isinstance(policy, StatefulPolicy) and policy.belief is not None):
        raise ValueError(f"{name} has memory, which would miss the steps of other options. Give a model without.")
    # A trained policy may hold tensors with a graph, which cannot be copied, so it is built anew.
    twin = type(policy)(**policy._get_constructor_parameters())
    twin.load_state_dict(policy.state_dict())
    return TrainedOption(twin, _statistics(name, option, policy), wants_raw=True)


def as_functions(name: str, value: Any) -> list[FixedOption]:
    """The rule of the setting ``fixed_options``."""
    if not isinstance(value, list | tuple | None):
        raise checks.refuse(name, value, "a list of functions or trained SB3 models")
    return [_as_function(f"{name}[{index}]", option) for index, option in enumerate(value or ())]


def check_spaces(options: list[FixedOption], action_space: spaces.Space) -> None:
    for index, option in enumerate(options):
        if isinstance(option, TrainedOption) and option.policy.action_space != action_space:
            raise ValueError(f"fixed_options[{index}] acts in {option.policy.action_space}. Give one for {action_space}.")


def check_under_normalizer(options: list[FixedOption]) -> None:
    for index, option in enumerate(options):
        if isinstance(option, TrainedOption) and option.statistics is None:
            raise ValueError(
                f"This env has a VecNormalize, and nothing tells whether fixed_options[{index}] was trained under one. "
                "Give its model the env that it was trained on, as with load(path, env=...)."
            )


def run(
    options: list[FixedOption],
    index: int,
    observation: Any,
    head: ActionHead,
    mask: np.ndarray | None,
    statistics: Statistics | None,
) -> np.ndarray:
    """One option's action, scaled to [-1, 1] or as indices from 0."""
    option = options[index]
    action = option(observation, statistics) if isinstance(option, TrainedOption) else option(observation)
    with suppress(TypeError, ValueError):
        own = head.from_env(np.asarray(action)[None])
        if mask is None or mask[head.encode(th.from_numpy(own).reshape(-1)).bool().numpy()].all():
            return own[0]
    raise ValueError(f"fixed_options[{index}] returned {action!r}. It must return a legal action of {head.space}.")
