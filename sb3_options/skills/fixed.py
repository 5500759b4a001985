"""Options that a user brings: functions, or trained SB3 models."""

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
from sb3_options.support import checks
from sb3_options.support.spaces import join, parts
from sb3_options.support.wrappers import observation_statistics

#: From one observation to an action, both as the env has them.
FixedOption = Callable[[Any], Any]


@dataclass(eq=False)
class TrainedOption:
    """A copy of a model's deterministic policy, with the statistics of its ``VecNormalize``. Saved models name this class."""

    policy: BasePolicy
    #: The mean, the deviation and the bound of each normalised part of the observation.
    statistics: dict[str, tuple[np.ndarray, np.ndarray, float]]

    def __call__(self, observation: Any) -> Any:
        if self.statistics:
            named = parts(observation)
            for key, (mean, std, bound) in self.statistics.items():
                named[key] = np.clip((named[key] - mean) / std, -bound, bound)
            observation = join(named, self.policy.observation_space)
        return self.policy.predict(observation, deterministic=True)[0]


def _as_function(name: str, option: Any) -> FixedOption:
    policy = option.policy if isinstance(option, BaseAlgorithm) else option
    if not isinstance(policy, BasePolicy):
        if not callable(option):
            raise checks.refuse(name, option, "a function from an observation to an action, or a trained SB3 model")
        return option
    if hasattr(policy, "lstm_actor") or (isinstance(policy, StatefulPolicy) and policy.belief is not None):
        raise ValueError(f"{name} has memory, which would miss the steps of other options. Give a model without.")
    normalizer = option.get_vec_normalize_env() if isinstance(option, BaseAlgorithm) else None
    # A trained policy may hold tensors with a graph, which cannot be copied, so it is built anew.
    twin = type(policy)(**policy._get_constructor_parameters())
    twin.load_state_dict(policy.state_dict())
    return TrainedOption(twin, observation_statistics(normalizer))


def as_functions(name: str, value: Any) -> list[FixedOption]:
    """The rule of the setting ``fixed_options``."""
    if not isinstance(value, list | tuple | None):
        raise checks.refuse(name, value, "a list of functions or trained SB3 models")
    return [_as_function(f"{name}[{index}]", option) for index, option in enumerate(value or ())]


def check_spaces(options: list[FixedOption], action_space: spaces.Space) -> None:
    for index, option in enumerate(options):
        if isinstance(option, TrainedOption) and option.policy.action_space != action_space:
            raise ValueError(f"fixed_options[{index}] acts in {option.policy.action_space}. Give one for {action_space}.")


def run(options: list[FixedOption], index: int, observation: Any, head: ActionHead, mask: np.ndarray | None) -> np.ndarray:
    """One option's action, scaled to [-1, 1] or as indices from 0."""
    action = options[index](observation)
    with suppress(ValueError):
        own = head.from_env(np.asarray(action)[None])
        if mask is None or mask[head.encode(th.from_numpy(own).reshape(-1)).bool().numpy()].all():
            return own[0]
    raise ValueError(f"fixed_options[{index}] returned {action!r}. It must return a legal action of {head.space}.")
