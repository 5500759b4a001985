"""The base of off-policy algorithms whose policy carries a state from step to step."""

import math
from abc import abstractmethod
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise, VectorizedActionNoise
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor

from sb3_options.accelerate.compilation import CompiledLosses
from sb3_options.accelerate.gradients import Gradients, differentiate
from sb3_options.accelerate.optimization import Descent
from sb3_options.accelerate.recording import Replayer
from sb3_options.common.configured import ConfiguredAlgorithm
from sb3_options.common.env_output import check_observation, check_rewards
from sb3_options.common.policy import State
from sb3_options.replay.ram_check import keep_temporaries_on_heap, reserve
from sb3_options.replay.ring import EpisodeBuffer
from sb3_options.support import checks
from sb3_options.support.masks import has_masks, read_masks
from sb3_options.support.spaces import join

SelfAlgorithm = TypeVar("SelfAlgorithm", bound="StatefulAlgorithm")


class StatefulAlgorithm(ConfiguredAlgorithm):
    """Collects experience with a state per env, and runs gradient steps on a subclass's :meth:`_losses`.

    SB3's ``learn`` and ``collect_rollouts`` are used as they are.
    """

    #: The settings that :meth:`_losses` reads. A callback may change them.
    _loss_settings: ClassVar[tuple[str, ...]]
    #: The policy's state at ``_last_obs``, and the legal actions there.
    _last_state: State | None = None
    _last_masks: np.ndarray | None = None
    #: The state after an action that has been chosen but not stored. It outlives a step only if the run was stopped.
    _pending_state: State | None = None

    def _sample_batch(self, batch_size: int, normalizer: VecNormalize | None) -> Any:
        return self.replay_buffer.sample(batch_size, normalizer)

    def _prepare(self, batch: Any, update_normalizer: bool) -> tuple[Any, ...]:
        """The arguments of :meth:`_losses`."""
        return batch, update_normalizer

    @abstractmethod
    def _losses(self, *arguments: Any) -> tuple[Tensor, dict[str, Tensor]]:
        """The sum of every loss, and the scalars to log. It may be replayed, so what varies must come in as tensors."""

    def _setup_model(self) -> None:
        super()._setup_model()
        self._acting, self._updating = Replayer(self.policy), Replayer(self.policy)
        self._descent, self._compiled = Descent(self.policy), CompiledLosses(self.policy)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_acting", "_updating", "_descent", "_compiled"]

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
        if self.env is None:
            raise ValueError("The model has no env to learn from. Pass env= to load, or call set_env.")
        if self.replay_buffer.n_envs != self.n_envs:
            raise ValueError(
                f"The replay buffer was filled by {self.replay_buffer.n_envs} env(s), but the model has {self.n_envs}. "
                "Load the model with the same number of envs."
            )
        if isinstance(self.action_noise, VectorizedActionNoise) and self.action_noise.n_envs != self.n_envs:
            self.action_noise = self.action_noise.base_noise
        reserve(self.replay_buffer, total_timesteps)
        keep_temporaries_on_heap()
        if reset_num_timesteps or self._last_obs is None or self._pending_state is not None:
            # A stopped run has stepped the env past _last_obs, so it too needs SB3 to reset the env.
            self._last_obs = None
            self._forget_episodes()
        if reset_num_timesteps:
            self._current_progress_remaining = 1.0
        # With this flag set, SB3 would mark the buffer's last transition as terminal.
        optimize_memory_usage, self.optimize_memory_usage = self.optimize_memory_usage, False
        try:
            result = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)
        finally:
            self.optimize_memory_usage = optimize_memory_usage
        self._look_at_env()
        return result

    def _forget_episodes(self) -> None:
        """Start every env's state afresh, and keep what comes next apart from what is stored."""
        self._last_state, self._pending_state = self.policy.initial_state(self.n_envs), None
        self.replay_buffer.cut_episodes()

    def _look_at_env(self) -> None:
        """Check the observation that learning starts from, and read its action masks."""
        assert self.env is not None
        check_observation(self.policy.layout, self._last_obs, self.num_timesteps)
        self._last_masks = read_masks(self.env) if has_masks(self.env) else None

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        assert self._last_state is not None
        policy = self.policy
        masks = None if self._last_masks is None else policy.to_tensor(self._last_masks)
        # The policy runs during warm-up too, so that the stored states follow the episode.
        with th.no_grad():
            observation = policy.obs_to_tensor(self._last_obs)[0]
            chosen, state = self._acting(
                policy.step, (observation, tuple(map(policy.to_tensor, self._last_state)), False, masks)
            )
        actions = self._random_actions(n_envs) if self.num_timesteps < learning_starts else chosen.cpu().numpy().copy()
        if action_noise is not None:
            noise = action_noise()
            noise = noise.reshape(n_envs if isinstance(action_noise, VectorizedActionNoise) else 1, -1)
            actions = (actions + noise).clip(-1, 1).astype(np.float32)
        self._pending_state = policy.with_action(tuple(part.cpu().numpy().copy() for part in state), actions)
        return policy.to_env_actions(actions), actions

    def _random_actions(self, n_envs: int) -> np.ndarray:
        scores = np.random.random((n_envs, self.policy.action_size))
        if not self.policy.discrete:
            return (2 * scores - 1).astype(np.float32)
        return (scores if self._last_masks is None else scores + self._last_masks).argmax(1)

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
        normalizer = self._vec_normalize_env
        raw_obs = self._last_obs if normalizer is None else self._last_original_obs
        raw_new_obs = new_obs if normalizer is None else normalizer.get_original_obs()
        raw_reward = reward if normalizer is None else normalizer.get_original_reward()
        check_observation(self.policy.layout, raw_new_obs, self.num_timesteps)
        check_rewards(raw_reward, self.num_timesteps)
        masks = None if self._last_masks is None else read_masks(self.env)
        next_obs, next_masks, state = raw_new_obs, masks, self._pending_state
        if dones.any():
            next_obs = self._with_final_observations(raw_new_obs, dones, infos)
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

    def _with_final_observations(self, new_obs: Any, dones: np.ndarray, infos: list[dict[str, Any]]) -> Any:
        """``new_obs``, with the last observation of each episode that ended in place of the next one's first."""
        layout = self.policy.layout
        batch = {key: part.copy() for key, part in layout.batch(new_obs)[0].items()}
        for index in np.flatnonzero(dones):
            final = infos[index].get("terminal_observation")
            if final is not None:
                if self._vec_normalize_env is not None:
                    final = self._vec_normalize_env.unnormalize_obs(final)
                for key, part in layout.batch(final)[0].items():
                    batch[key][index] = part[0]
        observation = join(batch, self.observation_space)
        check_observation(layout, observation, self.num_timesteps)
        return observation

    def train(self, gradient_steps: int, batch_size: int | None = None) -> None:
        """Take gradient steps. The host waits for the device once, after the last."""
        self.policy.set_training_mode(True)
        self._update_learning_rate(self.policy.optimizer)
        normalizer = self._vec_normalize_env
        update_normalizer = normalizer is None or not normalizer.norm_obs
        rows = []
        for _ in range(gradient_steps):
            arguments = self._prepare(self._sample_batch(batch_size or self.batch_size, normalizer), update_normalizer)
            gradients = self._differentiate(arguments)
            self._descent.step(gradients, self.max_grad_norm)
            self._n_updates += 1
            if self._n_updates % self.target_update_interval == 0:
                self._update_targets()
            rows.append(gradients.metrics.clone())
        if rows:
            means = rows[0] if len(rows) == 1 else th.stack(rows).mean(0)
            self._record_training(dict(zip(gradients.metric_names, means.tolist(), strict=True)))

    def _update_targets(self) -> None:
        self.policy.update_targets(self.tau)

    def _differentiate(self, arguments: tuple[Any, ...]) -> Gradients:
        def eager(*arguments: Any) -> Gradients:
            return differentiate(self.policy, *self._losses(*arguments))

        if self.compile_update and (gradients := self._compiled.differentiate(self._losses, arguments)) is not None:
            return gradients
        # A user's subclass may make the losses depend on anything.
        if not type(self).__module__.startswith("sb3_options."):
            return eager(*arguments)
        return self._updating(eager, arguments, [getattr(self, name) for name in self._loss_settings])

    def _record_training(self, metrics: dict[str, float]) -> None:
        if bad := [f"{name} is {value}" for name, value in metrics.items() if not math.isfinite(value)]:
            raise ValueError(
                f"Training diverged at step {self.num_timesteps}, update {self._n_updates}: {', '.join(bad)}. "
                "That update did not reach the weights. Lower learning_rate, or look for extreme rewards and observations."
            )
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name, value in metrics.items():
            self.logger.record(f"train/{name}", value)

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
