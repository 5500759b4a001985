"""What we add to the zoo's ``ExperimentManager``. Its methods are wrapped in place, since scripts import the class by name."""

import copy
import functools
import glob
import traceback
from collections.abc import Callable, Container
from pathlib import Path
from typing import Any

from huggingface_sb3 import EnvironmentName
from rl_zoo3 import exp_manager, utils
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.utils import get_latest_run_id
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_options.checkpoint import store
from zoo_plugin import atari, config, resuming, search_spaces, studies
from zoo_plugin.blocks import entries


def _latest_run_number(log_path: str, env_name: EnvironmentName) -> int:
    """The zoo reads the path as a pattern. In a folder such as ``logs[v2]`` it finds no run, and overwrites the first."""
    return get_latest_run_id(glob.escape(log_path), env_name)


def _raised_by_us(error: BaseException) -> bool:
    frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
    return frame.f_globals["__name__"].partition(".")[0] in ("sb3_options", "zoo_plugin")


def _is_from_command_line(manager: Any) -> bool:
    """Whether the manager holds the arguments of the zoo's ``train`` script, and so was not made by a user's program."""
    return hasattr(getattr(manager, "args", None), "conf_file")


def _wrap(name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a method by ``wrapper(original, manager, ...)``."""
    original = getattr(ExperimentManager, name)

    @functools.wraps(original)
    def method(manager: ExperimentManager, *args: Any, **kwargs: Any) -> Any:
        return wrapper(original, manager, *args, **kwargs)

    setattr(ExperimentManager, name, method)


def _without_traceback(original: Callable[..., Any], manager: Any, *args: Any, **kwargs: Any) -> Any:
    """On the command line, our errors name their cause and need no traceback. A program gets the exception."""
    try:
        return original(manager, *args, **kwargs)
    except (ValueError, OSError, ImportError) as error:
        if _is_from_command_line(manager) and _raised_by_us(error):
            raise SystemExit(f"error: {error}") from None
        raise


def _save_config(original: Callable[..., None], manager: Any, saved: dict[str, Any]) -> None:
    if manager.is_resuming:
        # The checkpoint may yet refuse these settings, and the run's record must stay true.
        manager.after_learning = functools.partial(original, manager, saved)
    else:
        original(manager, saved)


def _shorten_warm_up(manager: Any, model: Any) -> None:
    """With ``-i`` the zoo counts steps from 0 again, so the steps in a loaded buffer are taken off the warm-up."""
    if manager.is_resuming:
        checkpoint = Path((resuming.checkpoint_arguments(manager.specified_callbacks) or {})["path"])
        # A run that began with the whole warm-up goes on as it began.
        if store.read(checkpoint)["settings"]["learning_starts"] == model.learning_starts:
            return
    model.learning_starts = max(model.learning_starts - model.replay_buffer.size() * model.replay_buffer.n_envs, 0)


def _learn(original: Callable[..., None], manager: Any, model: Any) -> None:
    try:
        original(manager, model)
    except Exception as error:
        # The zoo closes the env as a stopped run exits, which fails if the same signal has killed its workers or engine.
        if isinstance(error.__context__, SystemExit):
            raise error.__context__ from None
        raise
    if manager.after_learning is not None:
        manager.after_learning()


def _objective(original: Callable[..., float], manager: Any, trial: Any) -> float:
    if manager.search is not None:
        search_spaces.constrain(trial, pinned=list(manager.custom_hyperparams or ()), ranges=manager.search)
    # Trials may run in threads, so each that needs a folder gets a manager of its own.
    if resuming.checkpoint_arguments(manager.specified_callbacks) is not None:
        manager = copy.copy(manager)
        resuming.prepare_trial(manager, trial.number)
    return original(manager, trial)


def _fit_envs(manager: Any, hyperparams: dict[str, Any], saved: dict[str, Any]) -> None:
    # The zoo gives a block's env_kwargs to the training envs alone.
    manager.eval_env_kwargs = manager.eval_env_kwargs or hyperparams.get("env_kwargs", {})
    earlier_block = resuming.earlier_block(manager)
    for block in (hyperparams, saved):
        atari.skip_frames_once(manager, block, earlier_block)


def _preprocess(original: Callable[..., Any], manager: Any, hyperparams: dict[str, Any]) -> Any:
    """The zoo would read a learning rate of "auto" as a schedule's name, and pass such a discount to ``VecNormalize``."""
    # Only our algorithms have a search, and their blocks have been checked.
    names = () if manager.search is None else ("learning_rate", "gamma")
    kept = {name: hyperparams.pop(name) for name in names if hyperparams.get(name) == "auto"}
    arguments, *others = original(manager, hyperparams)
    return arguments | kept, *others


def _take_own_keys(manager: Any, hyperparams: dict[str, Any]) -> None:
    """The zoo would pass them to the algorithm."""
    manager.search = hyperparams.pop("search", {})
    if (source := hyperparams.pop("demonstrations", None)) is not None:
        others = [{name: own} if own else name for name, own in entries(hyperparams.get("callback"))]
        hyperparams["callback"] = [*others, {"zoo_plugin.demonstrations.AddDemonstrations": {"source": source}}]


def extend(algorithms: Container[str]) -> None:
    """Give ``algorithms`` our YAML and its checks, and any algorithm our flickering games and resumable runs."""

    def init(original: Callable[..., None], manager: Any, *args: Any, **kwargs: Any) -> None:
        original(manager, *args, **kwargs)
        manager.is_resuming, manager.after_learning, manager.search = False, None, None
        manager.config = config.named_config(manager.config)
        if manager.algo in algorithms:
            manager.config = config.default_config(manager.algo, manager.config)
        if manager.optimize_hyperparameters and isinstance(manager.storage, str):
            manager.storage = studies.prepare_storage(manager.storage)

    def read(original: Callable[[Any], Any], manager: Any) -> Any:
        hyperparams, saved = (
            config.read_hyperparameters(manager, original) if manager.algo in algorithms else original(manager)
        )
        if atari.is_flickering(manager.env_name.gym_id):
            atari.fit_to_flickering(hyperparams)
            saved.update(hyperparams)
        if (location := manager.locate_run(hyperparams)) is not None:
            resuming.enter(manager, location, hyperparams, saved)
        if manager.algo in algorithms:
            _fit_envs(manager, hyperparams, saved)
            _take_own_keys(manager, hyperparams)
            if manager.is_resuming:
                resuming.upgrade_block(manager, hyperparams, location)
        return hyperparams, saved

    def learn(original: Callable[..., None], manager: Any, model: Any) -> None:
        if not (manager.continue_training and manager.algo in algorithms and isinstance(model, OffPolicyAlgorithm)):
            return _learn(original, manager, model)
        learning_starts = model.learning_starts
        _shorten_warm_up(manager, model)
        _learn(original, manager, model)
        # The saved model may next be trained without a buffer.
        model.learning_starts = learning_starts

    # A new method. A sweep overrides it, since it has chosen each run's folder already.
    ExperimentManager.locate_run = resuming.locate_run  # type: ignore[attr-defined]
    utils.get_latest_run_id = exp_manager.get_latest_run_id = _latest_run_number
    _wrap("__init__", init)
    _wrap("read_hyperparameters", read)
    _wrap("_preprocess_hyperparams", _preprocess)
    _wrap("_save_config", _save_config)
    _wrap("learn", learn)
    _wrap("objective", _objective)
    for name in ("setup_experiment", "learn", "hyperparameters_optimization"):
        _wrap(name, _without_traceback)
