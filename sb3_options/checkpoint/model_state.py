"""What changes in a model as it trains, other than its replay buffer."""

import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.save_util import recursive_getattr

from sb3_options.common.algorithm import Algorithm

#: The counters of SB3's algorithms, DQN's among them.
_COUNTERS = ("_episode_num", "_n_updates", "_current_progress_remaining", "_n_calls", "exploration_rate")


def _normalizer_statistics(model: BaseAlgorithm) -> dict[str, RunningMeanStd]:
    normalizer = model.get_vec_normalize_env()
    if normalizer is None:
        return {}
    observations = normalizer.obs_rms if normalizer.norm_obs else {}
    named = observations if isinstance(observations, dict) else {"": observations}
    return {"returns": normalizer.ret_rms} | {f"observations/{key}": value for key, value in named.items()}


def _named_tensors(value: Any, path: str) -> Iterator[tuple[str, th.Tensor]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _named_tensors(item, f"{path}/{key}")
    elif isinstance(value, th.Tensor | np.ndarray):
        yield path, th.as_tensor(value)


def _without_objects(info: dict[str, Any]) -> dict[str, Any]:
    """An episode's summary without the objects that a Monitor's ``info_keywords`` may have put in it."""
    return {key: value for key, value in info.items() if isinstance(value, int | float | str | np.number | np.bool_)}


def capture(model: BaseAlgorithm, steps: int) -> dict[str, Any]:
    """The model's state, to be resumed at ``steps``. Raises if it holds a number that is not finite."""
    own = model.training_state() if isinstance(model, Algorithm) else {}
    learnt = {
        "parameters": model.get_parameters(),
        "variables": {name: recursive_getattr(model, name) for name in model._get_torch_save_params()[1]},
        "normalizer": {name: dict(vars(statistics)) for name, statistics in _normalizer_statistics(model).items()},
    }
    for path, values in _named_tensors(learnt, "model"):
        if not values.isfinite().all():
            raise ValueError(
                f"At step {model.num_timesteps}, {path} holds NaN or infinity, so the previous checkpoint is kept. "
                "Look for such values in the env's output, or lower learning_rate."
            )
    return learnt | {
        "counters": {name: vars(model)[name] for name in _COUNTERS if name in vars(model)} | {"num_timesteps": steps},
        "own": own,
        "episodes": [_without_objects(info) for info in model.ep_info_buffer or ()],
        "successes": [float(success) for success in model.ep_success_buffer or ()],
        "generators": {
            "python": random.getstate(),
            "numpy": np.random.get_state(),
            "torch": th.get_rng_state(),
            "cuda": th.cuda.get_rng_state(model.device) if model.device.type == "cuda" else None,
            "action_space": model.action_space.np_random.bit_generator.state,
        },
    }


def restore(model: BaseAlgorithm, state: dict[str, Any]) -> None:
    """Put the state back, and start new episodes: a simulator cannot be saved."""
    assert model.env is not None and model.ep_info_buffer is not None and model.ep_success_buffer is not None
    model.set_parameters(state["parameters"], device=model.device)
    for name, value in state["variables"].items():
        recursive_getattr(model, name).data.copy_(value)
    vars(model).update(state["counters"])
    model._num_timesteps_at_start = model.num_timesteps
    for recent, saved in ((model.ep_info_buffer, state["episodes"]), (model.ep_success_buffer, state["successes"])):
        recent.clear()
        recent.extend(saved)

    if model.seed is not None and model.num_timesteps > 0:
        # The original seed would play the run's first episodes again.
        model.env.seed(int(np.random.SeedSequence([model.seed, model.num_timesteps]).generate_state(1)[0] >> 1))
    for name, statistics in _normalizer_statistics(model).items():
        vars(statistics).update(state["normalizer"][name])
    if model.num_timesteps > 0:
        _start_episodes(model)
    if isinstance(model, Algorithm):
        model.resume_from(state["own"])

    generators = state["generators"]
    random.setstate(generators["python"])
    np.random.set_state(generators["numpy"])
    th.set_rng_state(generators["torch"])
    if model.device.type == "cuda" and generators["cuda"] is not None:
        th.cuda.set_rng_state(generators["cuda"], model.device)
    model.action_space.np_random.bit_generator.state = generators["action_space"]


def _start_episodes(model: BaseAlgorithm) -> None:
    assert model.env is not None
    normalizer = model.get_vec_normalize_env()
    if normalizer is None:
        model._last_obs = model.env.reset()  # type: ignore[assignment]
    else:
        training, normalizer.training = normalizer.training, False
        model._last_obs = model.env.reset()  # type: ignore[assignment]
        normalizer.training = training
        model._last_original_obs = normalizer.get_original_obs()
    # This also makes RecurrentPPO start its LSTM afresh.
    model._last_episode_starts = np.ones(model.n_envs, dtype=bool)
