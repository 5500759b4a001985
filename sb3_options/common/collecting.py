"""Collecting experience for a replay buffer."""

import math
from typing import Any, TypeVar

import numpy as np
import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise, VectorizedActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.vec_env import VecNormalize

from sb3_options.common.acting import ActingAlgorithm
from sb3_options.common.env_output import check_observation, check_rewards
from sb3_options.replay.ram_check import keep_temporaries_on_heap, reserve
from sb3_options.replay.ring import EpisodeBuffer
from sb3_options.support import checks
from sb3_options.support.masks import read_masks
from sb3_options.support.spaces import ObservationLayout

SelfAlgorithm = TypeVar("SelfAlgorithm", bound="Collector")


class Collector(ActingAlgorithm, OffPolicyAlgorithm):
    """Acts and stores transitions. SB3's ``learn`` and ``collect_rollouts`` are used as they are."""

    replay_buffer: EpisodeBuffer
    _sb3_settings = frozenset(checks.argument_names(OffPolicyAlgorithm))

    def _configure(self, arguments: dict[str, Any], **for_sb3: Any) -> None:
        super()._configure(arguments, support_multi_env=True, sde_support=False, **for_sb3)

    def _apply_setting(self, name: str, before: Any) -> None:
        super()._apply_setting(name, before)
        if name == "action_noise":
            self._vectorize_noise()

    def _vectorize_noise(self) -> None:
        """Give each env a noise process of its own."""
        noise = self.action_noise
        if isinstance(noise, VectorizedActionNoise) and noise.n_envs != self.n_envs:
            noise = noise.base_noise
        if noise is not None and self.n_envs > 1 and not isinstance(noise, VectorizedActionNoise):
            noise = VectorizedActionNoise(noise, self.n_envs)
        vars(self)["action_noise"] = noise

    @property
    def _replay_normalizer(self) -> VecNormalize | None:
        """The ``VecNormalize`` whose raw values are stored, to be normalised anew at each replay.

        Under a wrapper that reshapes observations, such as ``VecFrameStack``, its raw values are not what the policy
        sees, so steps are stored as they arrive.
        """
        normalizer = self._vec_normalize_env
        if normalizer is None or normalizer.observation_space is self.observation_space:
            return normalizer
        return normalizer if ObservationLayout(normalizer.observation_space).shapes == self.policy.layout.shapes else None

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        super().set_env(env, force_reset)
        self.replay_buffer.cut_episodes()

    def learn(
        self: SelfAlgorithm,
        total_timesteps: float,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> SelfAlgorithm:
        """Train as any SB3 algorithm does. ``tb_log_name`` defaults to the algorithm's name."""
        steps = math.ceil(checks.number()("total_timesteps", total_timesteps))
        name = tb_log_name or self.algorithm_name
        return super().learn(steps, callback, log_interval, name, reset_num_timesteps, progress_bar)

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        if self.replay_buffer.n_envs != self.n_envs:
            raise ValueError(
                f"The replay buffer was filled by {self.replay_buffer.n_envs} env(s), but the model has {self.n_envs}. "
                "Load the model with the same number of envs."
            )
        self._need_env()
        self._vectorize_noise()
        reserve(self.replay_buffer, total_timesteps)
        keep_temporaries_on_heap()
        # With this flag set, SB3 would mark the buffer's last transition as terminal.
        optimize_memory_usage, self.optimize_memory_usage = self.optimize_memory_usage, False
        try:
            return super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)
        finally:
            self.optimize_memory_usage = optimize_memory_usage

    def _forget_episodes(self) -> None:
        super()._forget_episodes()
        self.replay_buffer.cut_episodes()

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        assert self._last_state is not None
        policy = self.policy
        self._restart_after_evaluation()
        masks = None if self._last_masks is None else policy.to_tensor(self._last_masks)
        # The policy runs during warm-up too, so that the stored states follow the episode.
        warming_up = self.num_timesteps < learning_starts
        with th.no_grad():
            observation, state = policy.obs_to_tensor(self._last_obs)[0], tuple(map(policy.to_tensor, self._last_state))
            chosen, state = self._runner.act(policy.step, observation, state, False, masks, *self._controls(warming_up))
        next_state = tuple(part.cpu().numpy().copy() for part in state)
        if warming_up:
            actions = policy.head.random_actions(n_envs, self._last_masks)
        else:
            actions = policy.amend_actions(chosen.cpu().numpy().copy(), self._last_obs, next_state, self._last_masks)
        if action_noise is not None:
            noise = action_noise()
            noise = noise.reshape(n_envs if isinstance(action_noise, VectorizedActionNoise) else 1, -1)
            actions = (actions + noise).clip(-1, 1).astype(np.float32)
        self._pending_state = policy.with_action(next_state, actions)
        return policy.to_env_actions(actions), actions

    def _controls(self, warming_up: bool) -> tuple[Any, ...]:
        """Further arguments of the policy's ``step``, by which an algorithm steers its exploration."""
        return ()

    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: Any,
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        assert self.env is not None and self._pending_state is not None
        normalizer = self._replay_normalizer
        raw_obs = self._last_obs if normalizer is None else self._last_original_obs
        raw_new_obs = new_obs if normalizer is None else normalizer.get_original_obs()
        raw_reward = reward if normalizer is None else normalizer.get_original_reward()
        check_observation(self.policy.layout, raw_new_obs, self.num_timesteps)
        check_rewards(raw_reward, self.num_timesteps)
        masks = None if self._last_masks is None else read_masks(self.env)
        next_obs, next_masks, state = raw_new_obs, masks, self._pending_state
        if dones.any():
            next_obs = self._with_final_observations(raw_new_obs, dones, infos, normalizer)
            # The env has been reset, so the legal actions at the episode's last observation are unknown.
            next_masks = None if masks is None else masks & ~dones.astype(bool)[:, None]
            state = self.policy.restart(state, dones.astype(bool))
        assert isinstance(replay_buffer, EpisodeBuffer)
        replay_buffer.add(
            raw_obs,
            next_obs,
            buffer_action,
            raw_reward,
            dones,
            infos,
            state=self._last_state,
            next_state=self._pending_state,
            action_masks=self._last_masks,
            next_action_masks=next_masks,
        )
        self._last_obs, self._last_original_obs, self._last_episode_starts = new_obs, raw_new_obs, dones
        self._last_state, self._last_masks, self._pending_state = state, masks, None
