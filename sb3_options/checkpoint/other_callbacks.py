"""The other callbacks of a run in a checkpoint: their counters, the evaluation history and the best model."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_options.support.files import atomic_write

_HISTORY = ("evaluations_timesteps", "evaluations_results", "evaluations_length", "evaluations_successes")
#: What SB3's and the zoo's callbacks count.
_COUNTERS = (
    *("n_calls", "num_timesteps", "last_time_trigger", "n_episodes", "no_improvement_evals", "last_best_mean_reward"),
    *("eval_idx", "best_mean_reward", "last_mean_reward"),
    *_HISTORY,
)


def _walk(callback: BaseCallback) -> Iterator[BaseCallback]:
    yield callback
    children = [getattr(callback, name, None) for name in ("callback", "callback_on_new_best")]
    for child in [*getattr(callback, "callbacks", []), *children]:
        if isinstance(child, BaseCallback):
            yield from _walk(child)


def _named(root: BaseCallback) -> Iterator[tuple[str, BaseCallback]]:
    """Each callback, numbered within its class, so that adding a progress bar renames no other callback."""
    seen: Counter[str] = Counter()
    for callback in _walk(root):
        kind = type(callback).__name__
        seen[kind] += 1
        yield f"{kind} {seen[kind]}", callback


def _best_model(callback: BaseCallback) -> Path | None:
    folder = callback.best_model_save_path if isinstance(callback, EvalCallback) else None
    return None if folder is None else Path(folder) / "best_model.zip"


def evaluation_envs(root: BaseCallback) -> list[VecEnv]:
    return [callback.eval_env for callback in _walk(root) if isinstance(callback, EvalCallback)]


@contextmanager
def during_evaluations(root: BaseCallback, function: Callable[[], None]) -> Iterator[None]:
    """Call ``function`` after each step of an evaluation, which may take longer than a job has left."""

    def after_step(callback: EvalCallback, *args: Any) -> None:
        type(callback)._log_success_callback(callback, *args)
        function()

    evaluations = [callback for callback in _walk(root) if isinstance(callback, EvalCallback)]
    for callback in evaluations:
        # This is the method that an EvalCallback gives to evaluate_policy.
        vars(callback)["_log_success_callback"] = functools.partial(after_step, callback)
    try:
        yield
    finally:
        for callback in evaluations:
            vars(callback).pop("_log_success_callback", None)


def _rewind(state: dict[str, Any], steps: int, n_envs: int) -> None:
    """Take back the calls and evaluations after ``steps``, which a resumed run makes again."""
    state["n_calls"] = max(state["n_calls"] - (state["num_timesteps"] - steps) // n_envs, 0)
    state["num_timesteps"] = steps
    evaluations = sum(step <= steps for step in state.get("evaluations_timesteps", []))
    state.update({key: state[key][:evaluations] for key in _HISTORY if key in state})


def capture(root: BaseCallback, steps: int, n_envs: int) -> dict[str, Any]:
    """The callbacks' states, to be resumed at ``steps``."""
    states = {}
    for name, callback in _named(root):
        states[name] = {key: value for key, value in vars(callback).items() if key in _COUNTERS}
        if getattr(callback, "num_timesteps", 0) > steps:
            _rewind(states[name], steps, n_envs)
        # A later best model would not match the history that is restored, and a kill may leave it half-written.
        if (path := _best_model(callback)) and path.exists():
            states[name]["best_model"] = path.read_bytes()
    return states


def restore(root: BaseCallback, states: dict[str, Any]) -> None:
    for name, callback in _named(root):
        state = dict(states.get(name, {}))
        best = state.pop("best_model", None)
        vars(callback).update(state)
        if best and (path := _best_model(callback)):
            with atomic_write(path) as file:
                file.write(best)
        if isinstance(callback, EvalCallback) and callback.log_path and callback.evaluations_timesteps:
            history: dict[str, Any] = {
                "timesteps": callback.evaluations_timesteps,
                "results": callback.evaluations_results,
                "ep_lengths": callback.evaluations_length,
                "successes": callback.evaluations_successes,
            }
            with atomic_write(f"{callback.log_path}.npz") as file:
                np.savez(file, **{key: values for key, values in history.items() if values})
