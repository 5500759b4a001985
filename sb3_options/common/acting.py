"""What on-policy and off-policy algorithms share: a policy that carries a state for each env."""

import math
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from torch import Tensor

from sb3_options.accelerate import Runner
from sb3_options.common import migrations, settings
from sb3_options.common.configured import ConfiguredAlgorithm
from sb3_options.common.env_output import check_observation
from sb3_options.common.evaluation import evaluated_envs
from sb3_options.common.policy import State, StatefulPolicy
from sb3_options.support import checks
from sb3_options.support.masks import has_masks, read_masks
from sb3_options.support.spaces import join
from sb3_options.support.wrappers import naming_wrappers

#: Each gradient step's metrics, by their names.
Metrics = dict[tuple[str, ...], list[Tensor]]


class ActingAlgorithm(ConfiguredAlgorithm):
    """Builds the policy, and keeps its state in step with the env."""

    policy: StatefulPolicy
    _runner: Runner

    #: The policy's state at ``_last_obs``, and the legal actions there.
    _last_state: State | None = None
    _last_masks: np.ndarray | None = None
    #: The state after an action that has been chosen but not stored. It outlives a step only if the run was stopped.
    _pending_state: State | None = None

    def _setup_model(self) -> None:
        if isinstance(self.policy_class, type):
            self.policy_layout = migrations.added_policy_arguments(self.policy_class, self.format_version) | self.policy_layout
        super()._setup_model()

    def _settings_with(self, trait: settings.Trait) -> dict[str, Any]:
        return {name: getattr(self, name) for name in settings.names_with(trait, type(self))}

    def _check_keywords(self, name: str, target: type, supplied: list[str]) -> None:
        supplied = [*supplied, "observation_space", "action_space"]
        for key in getattr(self, name):
            if key in supplied:
                raise ValueError(f"'{key}' does not belong in {name}: {type(self).__name__} sets it from its own arguments.")
        checks.check_names(f"{name} key", getattr(self, name), set(checks.argument_names(target)) - set(supplied))

    def _policy_arguments(self) -> dict[str, Any]:
        return self.policy_kwargs | self.policy_layout | self._settings_with(settings.FOR_POLICY)

    def _build_policy(self) -> None:
        expected, from_model = self.policy_aliases["MlpPolicy"], self._settings_with(settings.FOR_POLICY)
        if not (isinstance(self.policy_class, type) and issubclass(self.policy_class, expected)):
            raise checks.refuse("policy", self.policy_class, f"a policy's name or a subclass of {expected.__name__}")
        self._check_keywords("policy_kwargs", self.policy_class, [*from_model, "lr_schedule"])
        policy: Any = self.policy_class(
            self.observation_space, self.action_space, self.lr_schedule, **self._policy_arguments()
        )
        self.policy = policy.to(self.device)
        # A user's subclass may fix some of these itself, and would then get them twice.
        if self.policy_class in self.policy_aliases.values():
            self.policy_layout = {
                name: value
                for name, value in policy._get_constructor_parameters().items()
                if name not in from_model and (name in ("net_arch", "rnn_type") or isinstance(value, int | str))
            }

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], []

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_runner"]

    def _need_env(self) -> VecEnv:
        if self.env is None:
            raise ValueError("The model has no env to learn from. Pass env= to load, or call set_env.")
        return self.env

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        env = self._need_env().unwrapped
        if self.policy.subtract_background and not self._normalizes_observations():
            raise ValueError(
                "subtract_background=True needs the policy's own statistics, which stand still while a VecNormalize "
                "normalises observations. Give VecNormalize norm_obs=False; the policy then standardises vectors itself."
            )
        # A stopped run, or an evaluation on this env, has stepped it past _last_obs, so they too need SB3 to reset it.
        moved_on = self._pending_state is not None or env in evaluated_envs
        evaluated_envs.discard(env)
        if reset_num_timesteps or self._last_obs is None or moved_on:
            self._last_obs = None
            self._forget_episodes()
        if reset_num_timesteps:
            self._current_progress_remaining = 1.0
        result = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)
        self._look_at_env()
        return result

    def _forget_episodes(self) -> None:
        """Start every env's state afresh, and keep what comes next apart from what is stored."""
        self._last_state, self._pending_state = self.policy.initial_state(self.n_envs), None

    def _look_at_env(self) -> None:
        """Check the observation that learning starts from, and read its action masks."""
        assert self.env is not None
        with naming_wrappers(self.env):
            check_observation(self.policy.layout, self._last_obs, self.num_timesteps)
        self._last_masks = read_masks(self.env) if has_masks(self.env) else None

    def _restart_after_evaluation(self) -> None:
        """If a callback has played episodes on the training env, the open ones are cut."""
        if not evaluated_envs or self.env is None or self.env.unwrapped not in evaluated_envs:
            return
        evaluated_envs.discard(self.env.unwrapped)
        self._last_obs = self.env.reset()  # type: ignore[assignment]
        if self._vec_normalize_env is not None:
            self._last_original_obs = self._vec_normalize_env.get_original_obs()
        self._forget_episodes()
        self._look_at_env()

    def _normalizes_observations(self) -> bool:
        """Whether the policy has to, because no ``VecNormalize`` does."""
        return self._vec_normalize_env is None or not self._vec_normalize_env.norm_obs

    def _record_means(self, metrics: Metrics) -> None:
        for names, rows in metrics.items():
            means = rows[0] if len(rows) == 1 else th.stack(rows).mean(0)
            self._record_training(dict(zip(names, means.tolist(), strict=True)))

    def _record_training(self, metrics: dict[str, float]) -> None:
        if bad := [f"{name} is {value}" for name, value in metrics.items() if not math.isfinite(value)]:
            raise ValueError(
                f"Training diverged at step {self.num_timesteps}, update {self._n_updates}: {', '.join(bad)}. "
                "That update did not reach the weights. Lower learning_rate, or look for extreme rewards and observations."
            )
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name, value in metrics.items():
            self.logger.record(f"train/{name}", value)

    def _with_final_observations(
        self, new_obs: Any, dones: np.ndarray, infos: list[dict[str, Any]], normalizer: VecNormalize | None = None
    ) -> Any:
        """``new_obs``, with the last observation of each episode that ended in place of the next one's first.

        :param normalizer: Undo its work on those last observations.
        """
        layout = self.policy.layout
        batch = {key: part.copy() for key, part in layout.batch(new_obs)[0].items()}
        for index in np.flatnonzero(dones):
            final = infos[index].get("terminal_observation")
            if final is not None:
                if normalizer is not None:
                    final = normalizer.unnormalize_obs(final)
                for key, part in layout.batch(final)[0].items():
                    batch[key][index] = part[0]
        observation = join(batch, self.observation_space)
        check_observation(layout, observation, self.num_timesteps)
        return observation

    def predict(  # type: ignore[override]
        self,
        observation: Any,
        state: State | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, State]:
        """Choose an action. Nothing in the model changes: pass the returned state to the next call.

        :param observation: One observation, or one per env.
        :param state: What the last call returned; ``None`` at the start.
        :param episode_start: For each env, whether its episode starts here, which resets its state.
        :param deterministic: Take the likeliest choice instead of drawing one.
        :param action_masks: For each env and discrete action, whether the action is legal.
        :return: The action and the next state.
        """
        return self.policy.predict(observation, state, episode_start, deterministic, action_masks)
