"""The ranges of an Optuna study: checking a user's, and drawing from any."""

import copy
from typing import Any

import optuna

from sb3_options.support import checks
from zoo_plugin.lenient_yaml import to_number


def check_ranges(name: str, value: Any) -> dict[str, Any]:
    """The rule of a block's ``search``: for each setting, a list of choices, or ``low``, ``high`` and perhaps ``log``."""
    if not isinstance(value, dict):
        raise checks.refuse(name, value, "a mapping such as {gamma: [0.9, 0.99], tau: {low: 0.001, high: 0.1, log: true}}")
    return {key: _check_range(f"{name}.{key}", entry) for key, entry in value.items()}


def _check_range(name: str, entry: Any) -> Any:
    if isinstance(entry, list) and entry and all(isinstance(choice, str | int | float | None) for choice in entry):
        return [to_number(choice) for choice in entry]
    if not isinstance(entry, dict) or not {"low", "high"} <= entry.keys() <= {"low", "high", "log"}:
        raise checks.refuse(name, entry, "a list of plain choices, or a mapping with low, high and perhaps log")
    low, high, log = to_number(entry["low"]), to_number(entry["high"]), checks.flag(f"{name}.log", entry.get("log", False))
    checks.number(0 if log else float("-inf"), above=log)(f"{name}.low", low)
    checks.number(low)(f"{name}.high", high)
    return {"low": low, "high": high, "log": log}


def ends(entry: Any) -> list[Any]:
    """The values that tell whether a whole range is valid."""
    return entry if isinstance(entry, list) else [entry["low"], entry["high"]]


def holds(entry: Any, value: Any, is_whole: bool) -> bool:
    """Whether the value can be drawn from the range."""
    if isinstance(entry, list):
        return value in entry
    return isinstance(value, int | float) and entry["low"] <= value <= entry["high"] and not (is_whole and value % 1)


class _ConstantSampler(optuna.samplers.RandomSampler):
    def __init__(self, value: Any) -> None:
        super().__init__()
        self.value = value

    def sample_independent(self, *args: Any, **kwargs: Any) -> Any:
        return self.value


def suggest(trial: optuna.Trial, name: str, entry: Any, is_whole: bool, first_value: Any) -> Any:
    """Draw a parameter. A study's first trial takes ``first_value`` instead, if the range holds it."""
    study = trial.study
    # The storage gives the number 0 to one worker alone, whereas workers that start together would each enqueue a trial.
    if trial.number == 0 and holds(entry, first_value, is_whole):
        # Other trials may be using the study's own sampler in threads.
        trial.study = copy.copy(study)
        trial.study.sampler = _ConstantSampler(int(first_value) if is_whole and isinstance(entry, dict) else first_value)
    try:
        if isinstance(entry, list):
            return trial.suggest_categorical(name, entry)
        if is_whole:
            return trial.suggest_int(name, int(entry["low"]), int(entry["high"]), log=entry["log"])
        return trial.suggest_float(name, entry["low"], entry["high"], log=entry["log"])
    finally:
        trial.study = study
