"""Evaluation that carries both the policy's state and the env's action masks, which SB3's and sb3-contrib's do not."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

import gymnasium as gym
from stable_baselines3.common import callbacks, evaluation
from stable_baselines3.common.type_aliases import GymEnv, PolicyPredictor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, unwrap_vec_normalize

from sb3_options.support.masks import masks_from

#: The envs that an evaluation has stepped. A model that trains on one of them must cut its open episodes.
evaluated_envs: WeakSet[VecEnv] = WeakSet()


@contextmanager
def _evaluating_on(env: VecEnv) -> Iterator[None]:
    evaluated_envs.add(env.unwrapped)
    # A model that trains on this env may have yet to store the raw values of its last step.
    normalizer: Any = unwrap_vec_normalize(env)
    kept = {name: copy.deepcopy(getattr(normalizer, name)) for name in ("old_obs", "old_reward") if hasattr(normalizer, name)}
    with masks_from(env):
        yield
    for name, value in kept.items():
        setattr(normalizer, name, value)


def evaluate_policy(model: PolicyPredictor, env: GymEnv, *args: Any, **kwargs: Any) -> Any:
    """SB3's ``evaluate_policy``, with the same arguments and results, obeying the env's ``action_masks()`` if it has any.

    :param model: One of this package's models or policies.
    """
    if not isinstance(env, VecEnv):
        single: gym.Env = env
        env = DummyVecEnv([lambda: single])
    with _evaluating_on(env):
        return evaluation.evaluate_policy(model, env, *args, **kwargs)


class MaskableEvalCallback(callbacks.EvalCallback):
    """SB3's ``EvalCallback``, with the same arguments, obeying the evaluation env's ``action_masks()`` if it has any."""

    def _on_step(self) -> bool:
        if self.eval_freq <= 0 or self.n_calls % self.eval_freq:
            return super()._on_step()
        with _evaluating_on(self.eval_env):
            return super()._on_step()
