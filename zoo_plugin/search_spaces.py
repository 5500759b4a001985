"""Optuna search spaces. Every draw is valid, since an error in a constructor would end the study.

``policy_kwargs`` is not searched: the zoo would replace the YAML's as a whole, features extractor included.
"""

from typing import Any

import optuna

_POWERS_OF_TWO = ("batch_size", "sequence_length")


def _sample_vmoc(trial: optuna.Trial) -> None:
    trial.suggest_int("batch_size_pow", 6, 9)
    trial.suggest_categorical("train_freq", [1, 2, 4])
    trial.suggest_int("n_options", 2, 8)


def _sample_recurrent(algo: str, trial: optuna.Trial) -> None:
    trial.suggest_int("batch_size_pow", 3, 6)
    trial.suggest_categorical("train_freq", [1, 2, 4, 8])
    if algo != "dsqn":
        trial.suggest_int("sequence_length_pow", 2, 6)
        trial.suggest_categorical("burn_in", [0, 4, 8])
    if algo == "svqn":
        trial.suggest_float("kl_coef", 1e-3, 1, log=True)
        trial.suggest_float("reconstruction_coef", 1e-2, 3, log=True)
    if algo in ("drqn", "adrqn"):
        trial.suggest_float("exploration_fraction", 0.02, 0.5)
        trial.suggest_float("exploration_final_eps", 0.0, 0.15)


def sample(algo: str, trial: optuna.Trial, n_actions: int, n_envs: int, additional_args: dict[str, Any]) -> dict[str, Any]:
    """Draw ``algo``'s settings. The arguments after it are those that the zoo passes to any sampler."""
    trial.set_user_attr("gamma", 1 - trial.suggest_float("one_minus_gamma", 0.002, 0.1, log=True))
    trial.suggest_float("learning_rate", 5e-5, 3e-3, log=True)
    trial.suggest_float("tau", 0.002, 0.08, log=True)
    trial.suggest_categorical("n_steps", [1, 2, 3, 5])
    if algo == "vmoc":
        _sample_vmoc(trial)
    else:
        _sample_recurrent(algo, trial)
    return convert(trial.params)


def convert(params: dict[str, Any]) -> dict[str, Any]:
    """Turn a trial's parameters into the algorithm's arguments."""
    arguments = dict(params)
    arguments["gamma"] = 1 - arguments.pop("one_minus_gamma")
    for name in _POWERS_OF_TWO:
        if f"{name}_pow" in arguments:
            arguments[name] = 2 ** arguments.pop(f"{name}_pow")
    if "target_duration" in arguments:
        # Stored studies may have it. A YAML's fixed cost would leave the duration without effect, which VMOC refuses.
        arguments["switch_cost"] = "auto"
    return arguments
