"""What we add to the zoo's ``ExperimentManager``. Its methods are wrapped in place, since scripts import the class by name."""

import copy
import functools
import sys
import traceback
from collections.abc import Callable, Container
from typing import Any

from rl_zoo3.exp_manager import ExperimentManager

from zoo_plugin import config, resuming


def calling_module() -> str | None:
    """The name of the module that called the caller, also if it runs as ``python -m``."""
    return getattr(sys._getframe(2).f_globals.get("__spec__"), "name", None)


def _raised_by_us(error: BaseException) -> bool:
    frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
    return frame.f_globals["__name__"].partition(".")[0] in ("sb3_options", "zoo_plugin")


def _wrap(name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a method by ``wrapper(original, manager, ...)``."""
    original = getattr(ExperimentManager, name)

    @functools.wraps(original)
    def method(manager: ExperimentManager, *args: Any, **kwargs: Any) -> Any:
        try:
            return wrapper(original, manager, *args, **kwargs)
        except (ValueError, OSError, ImportError) as error:
            # On the command line our messages say all there is to say. A program gets the exception.
            if calling_module() == "rl_zoo3.train" and _raised_by_us(error):
                raise SystemExit(f"error: {error}") from None
            raise

    setattr(ExperimentManager, name, method)


def extend(algorithms: Container[str]) -> None:
    """Give ``algorithms`` our YAML and its checks, and any algorithm our flickering games and resumable runs."""

    def init(original: Callable[..., None], manager: Any, *args: Any, **kwargs: Any) -> None:
        original(manager, *args, **kwargs)
        manager.config = config.named_config(manager.config)
        if manager.algo in algorithms:
            manager.config = config.default_config(manager.algo, manager.config)

    def read(original: Callable[[Any], Any], manager: Any) -> Any:
        hyperparams, saved = (
            config.read_hyperparameters(manager, original) if manager.algo in algorithms else original(manager)
        )
        if config.is_flickering(manager.env_name.gym_id):
            config.fit_atari_block(hyperparams)
            saved.update(hyperparams)
        resuming.prepare_run(manager, hyperparams)
        return hyperparams, saved

    def save_config(original: Callable[..., None], manager: Any, *args: Any) -> None:
        # If the settings have changed, the checkpoint will refuse them, and the run's record must stay true.
        if not resuming.is_resuming(manager):
            original(manager, *args)

    def objective(original: Callable[..., float], manager: Any, trial: Any) -> float:
        # Trials may run in threads, so each that needs a folder gets a manager of its own.
        if resuming.checkpoint_arguments(manager.specified_callbacks) is not None:
            manager = copy.copy(manager)
            resuming.prepare_trial(manager, trial.number)
        return original(manager, trial)

    _wrap("__init__", init)
    _wrap("read_hyperparameters", read)
    _wrap("_save_config", save_config)
    _wrap("objective", objective)
    for name in ("setup_experiment", "learn", "hyperparameters_optimization"):
        _wrap(name, lambda original, *args, **kwargs: original(*args, **kwargs))
