"""Optuna search spaces. Every draw is valid, since an error in a constructor would end the study.

``policy_kwargs`` is not searched: the zoo would replace the YAML's as a whole, features extractor included.
"""

from typing import Any

import optuna
import rl_zoo3
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from sb3_options.common import settings
from zoo_plugin import tuning

_POWERS_OF_TWO = ("batch_size", "sequence_length")
_SCHEDULES = ("learning_rate", "clip_range")
#: The attribute of a trial in which the manager leaves the pinned settings and the block's ranges.
WISHES = "search"


def _between(low: float, high: float, log: bool = False) -> dict[str, Any]:
    return {"low": low, "high": high, "log": log}


_DISCOUNTS = _between(0.002, 0.1, log=True)


def _on_policy_ranges(algo: str) -> dict[str, Any]:
    """A range for each of these that the algorithm takes."""
    declared = settings.declared(rl_zoo3.ALGOS[algo])
    ranges = {
        "learning_rate": _between(2e-5, 2e-3, log=True),
        "n_steps": [256, 512, 1024, 2048] if "n_epochs" in declared else [5, 10, 20, 40],
        "ent_coef": _between(1e-5, 0.1, log=True),
        "batch_size": [32, 64, 128, 256],
        "n_epochs": [3, 5, 10, 20],
        "gae_lambda": _between(0.8, 1.0),
        "clip_range": [0.1, 0.2, 0.3],
        "n_options": _between(2, 8),
        "option_ent_coef": _between(1e-4, 0.1, log=True),
        "termination_margin": _between(1e-3, 1.0, log=True),
        "mi_coef": _between(1e-4, 0.3, log=True),
        "bound_coef": _between(0.01, 3.0, log=True),
        "burn_in": [0, 5, 20],
    }
    return {"one_minus_gamma": _DISCOUNTS} | {name: entry for name, entry in ranges.items() if name in declared}


def _own_ranges(algo: str) -> dict[str, Any]:
    """By the trial's parameter names. Whole bounds give whole numbers."""
    if issubclass(rl_zoo3.ALGOS[algo], OnPolicyAlgorithm):
        return _on_policy_ranges(algo)
    ranges = {
        "one_minus_gamma": _DISCOUNTS,
        "learning_rate": _between(5e-5, 3e-3, log=True),
        "tau": _between(0.002, 0.08, log=True),
        "n_steps": [1, 2, 3, 5],
    }
    if algo == "vmoc":
        return ranges | {"batch_size_pow": _between(6, 9), "train_freq": [1, 2, 4], "n_options": _between(2, 8)}
    ranges |= {"batch_size_pow": _between(3, 6), "train_freq": [1, 2, 4, 8]}
    if algo != "dsqn":
        ranges |= {"sequence_length_pow": _between(2, 8), "burn_in": [0, 4, 8], "core_rate": _between(0.03, 1.0, log=True)}
    if algo == "svqn":
        ranges |= {"kl_coef": _between(1e-3, 1.0, log=True), "reconstruction_coef": _between(1e-2, 3.0, log=True)}
        ranges |= {"prediction_coef": _between(0.1, 10.0, log=True)}
    if algo in ("drqn", "adrqn"):
        ranges |= {"exploration_fraction": _between(0.02, 0.5), "exploration_final_eps": _between(0.0, 0.15)}
    return ranges


def sample(algo: str, trial: optuna.Trial, n_actions: int, n_envs: int, additional_args: dict[str, Any]) -> dict[str, Any]:
    """Draw ``algo``'s settings. The arguments after it are those that the zoo passes to any sampler."""
    wishes = trial.user_attrs.get(WISHES, {})
    pinned, given = wishes.get("pinned", []), wishes.get("ranges", {})
    for name, entry in _own_ranges(algo).items():
        if name.removesuffix("_pow").removeprefix("one_minus_") not in {*pinned, *given}:
            tuning.suggest(trial, name, entry, is_whole=isinstance(tuning.ends(entry)[0], int))
    for name, entry in given.items():
        if name not in pinned:
            checked = settings.declared(rl_zoo3.ALGOS[algo])[name].rule(name, tuning.ends(entry)[0])
            # The rule of a count gives a whole number, or for train_freq a pair that starts with one.
            tuning.suggest(trial, name, entry, is_whole=isinstance(checked, int | tuple) and name not in _SCHEDULES)
    arguments = convert(trial.params)
    if "gamma" in arguments:
        trial.set_user_attr("gamma", arguments["gamma"])
    return arguments


def convert(params: dict[str, Any]) -> dict[str, Any]:
    """Turn a trial's parameters into the algorithm's arguments."""
    arguments = dict(params)
    if "one_minus_gamma" in arguments:
        arguments["gamma"] = 1 - arguments.pop("one_minus_gamma")
    for name in _POWERS_OF_TWO:
        if f"{name}_pow" in arguments:
            arguments[name] = 2 ** arguments.pop(f"{name}_pow")
    if "target_duration" in arguments:
        # A YAML's fixed cost would leave the duration without effect, which VMOC refuses.
        arguments["switch_cost"] = "auto"
    return arguments
