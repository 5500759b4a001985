"""Optuna search spaces. Every draw is valid, since an error in a constructor would end the study.

``policy_kwargs`` is not searched: the zoo would replace the YAML's as a whole, features extractor included.

A default that lies outside its setting's range, such as 0 on a log scale, is drawn through a parameter of its own:
``kl_coef=0.0`` is true or false, and only if it is false is ``kl_coef`` drawn. The name holds the value because Optuna refuses
other choices under a name that a stored study has used. For the same reason, the lists of choices here must not change.
"""

import json
import math
from typing import Any

import optuna
import rl_zoo3
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from sb3_options.checkpoint.defaults import current_defaults
from sb3_options.common import settings
from zoo_plugin import tuning

_POWERS_OF_TWO = ("batch_size", "sequence_length")
_SCHEDULES = ("learning_rate", "clip_range")
#: The user attribute of a trial that holds the pinned settings and the block's ranges.
_CONSTRAINTS = "search"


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
    ranges |= {"batch_size_pow": _between(3, 6), "train_freq": [1, 2, 4, 8], "tau": _between(0.002, 0.3, log=True)}
    if algo != "dsqn":
        ranges |= {"sequence_length_pow": _between(2, 8), "burn_in": [0, 4, 8], "core_rate": _between(0.03, 1.0, log=True)}
    if algo == "svqn":
        ranges |= {"kl_coef": _between(1e-3, 1.0, log=True), "reconstruction_coef": _between(1e-2, 3.0, log=True)}
        ranges |= {"prediction_coef": _between(0.1, 10.0, log=True)}
    if algo in ("drqn", "adrqn"):
        ranges |= {"exploration_fraction": _between(0.02, 0.5), "exploration_final_eps": _between(0.0, 0.15)}
    return ranges


def _setting(parameter: str) -> str:
    return parameter.removesuffix("_pow").removeprefix("one_minus_")


def _parameter_value(parameter: str, value: Any) -> Any:
    """A setting's value on its parameter's scale, which :func:`convert` undoes."""
    if parameter == _setting(parameter) or not isinstance(value, int | float):
        return value
    return math.log2(value) if parameter.endswith("_pow") else 1 - value


def _defaults(algo: str) -> dict[str, Any]:
    defaults = current_defaults(rl_zoo3.ALGOS[algo])
    # A train_freq is described with its unit, but drawn as a number of steps.
    return {name: value[0] if name == "train_freq" and value[1] == "step" else value for name, value in defaults.items()}


def constrain(trial: optuna.Trial, pinned: list[str], ranges: dict[str, Any]) -> None:
    """Tell :func:`sample`, to which the zoo passes only the trial, which settings to leave alone and the user's own ranges."""
    trial.set_user_attr(_CONSTRAINTS, {"pinned": pinned, "ranges": ranges})


def sample(algo: str, trial: optuna.Trial, n_actions: int, n_envs: int, additional_args: dict[str, Any]) -> dict[str, Any]:
    """Draw ``algo``'s settings; trial 0 has its defaults. The other arguments are those that the zoo passes to any sampler."""
    constraints, declared = trial.user_attrs.get(_CONSTRAINTS, {}), settings.declared(rl_zoo3.ALGOS[algo])
    pinned, given, defaults = constraints.get("pinned", []), constraints.get("ranges", {}), _defaults(algo)
    for name, entry in _own_ranges(algo).items():
        if (setting := _setting(name)) in {*pinned, *given}:
            continue
        default, is_whole = defaults[setting], isinstance(tuning.ends(entry)[0], int)
        first_value = _parameter_value(name, default)
        is_inside = tuning.holds(entry, first_value, is_whole)
        if is_inside or not tuning.suggest(trial, f"{setting}={json.dumps(default)}", [True, False], False, first_value=True):
            tuning.suggest(trial, name, entry, is_whole, first_value)
    for name, entry in given.items():
        if name not in pinned:
            checked = declared[name].rule(name, tuning.ends(entry)[0])
            # The rule of a count gives a whole number, or for train_freq a pair that starts with one.
            is_whole = isinstance(checked, int | tuple) and name not in _SCHEDULES
            tuning.suggest(trial, name, entry, is_whole, first_value=defaults.get(name))
    arguments = convert(trial.params)
    if "gamma" in arguments:
        trial.set_user_attr("gamma", arguments["gamma"])
    return arguments


def convert(params: dict[str, Any]) -> dict[str, Any]:
    """Turn a trial's parameters into the algorithm's arguments."""
    arguments = {}
    for name, value in params.items():
        setting, _, default = name.partition("=")
        if not default:
            arguments[name] = value
        elif value:
            arguments[setting] = json.loads(default)
    if "one_minus_gamma" in arguments:
        arguments["gamma"] = 1 - arguments.pop("one_minus_gamma")
    for name in _POWERS_OF_TWO:
        if f"{name}_pow" in arguments:
            arguments[name] = 2 ** arguments.pop(f"{name}_pow")
    if "target_duration" in arguments:
        # A YAML's fixed cost would leave the duration without effect, which VMOC refuses.
        arguments["switch_cost"] = "auto"
    return arguments
