"""Evaluation that carries both the policy's state and the env's action masks, which SB3's and sb3-contrib's do not."""

from typing import Any
from weakref import WeakSet

import gymnasium as gym
from stable_baselines3.common import callbacks, evaluation
from stable_baselines3.common.type_aliases import GymEnv, PolicyPredictor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_options.support.masks import masks_from

#: The envs that an evaluation has stepped. A model that trains on one of them must cut its open episodes.
evaluated_envs: WeakSet[VecEnv] = WeakSet()


def evaluate_policy(model: PolicyPredictor, env: GymEnv, *args: Any, **kwargs: Any) -> Any:
    """SB3's ``evaluate_policy``, with the same arguments and results, obeying the env's ``action_masks()`` if it has any.

    :param model: One of this package's models or policies.
    """
    if not isinstance(env, VecEnv):
        single: gym.Env = env
        env = DummyVecEnv([lambda: single])
    evaluated_envs.add(env.unwrapped)
    with masks_from(env):
        return evaluation.evaluate_policy(model, env, *args, **kwargs)


class MaskableEvalCallback(callbacks.EvalCallback):
    """SB3's ``EvalCallback``, with the same arguments, obeying the evaluation env's ``action_masks()`` if it has any."""

    def _on_step(self) -> bool:
        if self.eval_freq <= 0 or self.n_calls % self.eval_freq:
            return super()._on_step()
        evaluated_envs.add(self.eval_env.unwrapped)
        with masks_from(self.eval_env):
            return super()._on_step()
