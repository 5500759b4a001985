"""The base of off-policy algorithms: it acts, stores the steps in a replay buffer, and trains on them."""

import math
from abc import abstractmethod
from collections import defaultdict
from dataclasses import asdict
from typing import Any, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise, VectorizedActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, RolloutReturn, TrainFrequencyUnit
from stable_baselines3.common.utils import FloatSchedule, update_learning_rate
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from stable_baselines3.her import HerReplayBuffer
from torch import Tensor

from sb3_options.accelerate import accelerate, threads_for
from sb3_options.common import settings
from sb3_options.common.algorithm import Algorithm, Metrics
from sb3_options.common.demonstrating import file_episodes
from sb3_options.common.env_output import check_observation, check_rewards, own_copy
from sb3_options.common.policy import TensorState
from sb3_options.learner import replay_statistics
from sb3_options.learner.assembly import FIRST_RATE, automatic_rate, automatic_tau, learn_from
from sb3_options.learner.episodes import OpenEpisodes
from sb3_options.learner.exploration import Exploration, Explorer
from sb3_options.learner.objective import Objective, Transitions
from sb3_options.learner.progress import Behavior, Progress
from sb3_options.learner.q_learning import Traces
from sb3_options.replay import hindsight
from sb3_options.replay.demonstrations import read_episodes
from sb3_options.replay.files import load_buffer, save_buffer
from sb3_options.replay.ram_check import keep_temporaries_on_heap, reserve
from sb3_options.replay.returns import best_episodes, paid_for_ever
from sb3_options.replay.ring import EpisodeBuffer
from sb3_options.replay.samplers import TrainingBuffer
from sb3_options.replay.views import DistinctSteps
from sb3_options.support import checks
from sb3_options.support.files import PathOrFile
from sb3_options.support.masks import read_masks
from sb3_options.support.spaces import ObservationLayout, TensorObservation, action_size, choice_sizes

#: The settings that decide what a replay buffer stores, rather than how it is read.
_STORAGE_SETTINGS = ("buffer_size", "replay_buffer_class", "replay_buffer_kwargs", "store_states")
#: With ``buffer_size="auto"``, the stored images take at most this much memory, even if they do not compress.
_IMAGE_BYTES = 2 << 30
#: The fewest and the most steps with ``learning_starts="auto"``.
_SHORT_WARM_UP, _LONG_WARM_UP = 1000, 5000

SelfAlgorithm = TypeVar("SelfAlgorithm", bound="ReplayAlgorithm")


class ReplayAlgorithm(Algorithm, OffPolicyAlgorithm):
    """A subclass says how a batch is perceived (:meth:`_perceive`) and what is minimised (:meth:`_make_objectives`)."""

    ent_coef: float | str
    target_entropy: float | str
    target_update_interval: int
    max_grad_norm: float | None
    compile_update: bool
    record_update: bool
    n_steps: Any
    tau: Any
    replay_buffer: TrainingBuffer
    _sb3_settings = frozenset(checks.argument_names(OffPolicyAlgorithm))
    #: The buffer's size when its statistics were last taken. At 0, the next update takes them.
    _size_last_seen = 0
    #: Whether a call of ``learn`` is under way.
    _is_learning = False
    #: Whether ``learning_starts`` was left to us. A loaded model keeps the number that it had.
    _chooses_warm_up = False
    _progress: Progress
    _episodes: OpenEpisodes
    #: Those of a Q-network's targets. They need windows of steps.
    _traces: Traces | None = None

    @abstractmethod
    def _make_objectives(self) -> list[Objective]:
        """What an update minimises. They are made anew when a setting is assigned, so they hold no state."""

    @abstractmethod
    def _buffer_class(self) -> type[EpisodeBuffer]:
        """The replay buffer that stores and hands out what the policy needs."""

    @abstractmethod
    def _prepare_update(self, batch_size: int) -> tuple[Any, ...]:
        """Sample a batch, and return it with whether the delayed objectives are due."""

    @abstractmethod
    def _perceive(self, samples: Any) -> Transitions:
        """The buffer's samples, as the policy's networks see them."""

    def _configure(self, arguments: dict[str, Any], **for_sb3: Any) -> None:
        super()._configure(arguments, support_multi_env=True, sde_support=False, **for_sb3)
        self._chooses_warm_up = arguments["_init_setup_model"] and arguments["learning_starts"] == "auto"

    def automatic_settings(self) -> dict[str, Any]:
        size = ObservationLayout(self.observation_space).image_bytes
        # A young policy throws a body over at once. With too few random steps to go by, it never learns to stay up.
        joints = action_size(self.action_space) if isinstance(self.action_space, spaces.Box) else 1
        return {
            "buffer_size": min(1_000_000, _IMAGE_BYTES // max(size, 1)),
            "learning_starts": min(_SHORT_WARM_UP * max(joints - 1, 1), _LONG_WARM_UP),
        }

    def _check_settings(self) -> None:
        settings.check_action_noise(self.action_noise, self.action_space)
        settings.check_target("target_entropy", self.target_entropy, "ent_coef", self.ent_coef)
        if (sizes := choice_sizes(self.action_space)) and not isinstance(self.target_entropy, str):
            checks.number(0, sum(map(math.log, sizes)))("target_entropy", self.target_entropy)
        if self.n_envs > 1 and self.train_freq.unit == TrainFrequencyUnit.EPISODE:  # type: ignore[union-attr]
            raise ValueError(f"A train_freq in episodes needs a single env, not {self.n_envs}. Count it in steps.")
        buffer_class, expected = self.replay_buffer_class, self._buffer_class()
        if buffer_class is HerReplayBuffer:
            hindsight.check_env(self.observation_space, self.env)
        elif buffer_class is not None and not issubclass(buffer_class, expected):
            raise checks.refuse(
                "replay_buffer_class",
                buffer_class,
                f"HerReplayBuffer or a subclass of {expected.__module__}.{expected.__name__}",
            )

    def _buffer_arguments(self) -> dict[str, Any]:
        automatic = {"n_steps": 1} if self.n_steps == "auto" else {}
        return {"device": self.device} | self._settings_with(settings.FOR_BUFFER) | automatic

    def _build_model(self) -> None:
        super()._build_model()
        if not hasattr(self, "_progress"):
            self._progress = Progress(steps=self.num_timesteps)
        self._episodes = self._open_episodes()
        if self.replay_buffer is None:
            self.replay_buffer = self._make_buffer(self.buffer_size, self.n_envs)
        vars(self.replay_buffer).update({name: self._buffer_arguments()[name] for name in ("gamma", "n_steps")})
        self._runner = accelerate(self.policy, self.record_update, self.compile_update)
        self._objectives = self._make_objectives()

    def rebuild(self, changes: dict[str, Any], layout: dict[str, Any]) -> None:
        """A buffer that holds nothing is made anew too."""
        if self.replay_buffer.size() == 0:
            vars(self)["replay_buffer"] = None
        self._chooses_warm_up &= "learning_starts" not in changes
        super().rebuild(changes, layout)

    def _setup_lr_schedule(self) -> None:
        self.lr_schedule = FloatSchedule(FIRST_RATE if self.learning_rate == "auto" else self.learning_rate)

    def _update_learning_rate(self, optimizers: Any) -> None:
        if self.learning_rate != "auto":
            return super()._update_learning_rate(optimizers)
        # It ignores the steps that remain, so it goes on smoothly when a run is extended.
        rate = automatic_rate(self.policy.controller, self._n_updates, self.policy.layout.has_images, self._progress.stall())
        self.logger.record("train/learning_rate", rate)
        update_learning_rate(optimizers, rate)

    def _make_buffer(self, buffer_size: int, n_envs: int) -> TrainingBuffer:
        buffer_class: Any = self.replay_buffer_class or self._buffer_class()
        given, arguments = dict(self.replay_buffer_kwargs), self._buffer_arguments()
        if buffer_class is HerReplayBuffer:
            # SB3's class knows neither options nor windows, so it stands for our own buffer with its arguments.
            buffer_class, names = self._buffer_class(), checks.argument_names(hindsight.Hindsight)
            checks.check_names("replay_buffer_kwargs key", given, [*names, "handle_timeout_termination"])
            arguments["hindsight"] = hindsight.Hindsight(**{name: given.pop(name) for name in names if name in given})
            arguments["hindsight"].env = self.env
        else:
            self._check_keywords("replay_buffer_kwargs", buffer_class, [*arguments, "buffer_size", "n_envs", "hindsight"])
        arguments |= given
        return buffer_class(buffer_size, self.observation_space, self.action_space, n_envs=n_envs, **arguments)

    def _apply_setting(self, name: str, before: Any) -> None:
        value = getattr(self, name)
        if name in _STORAGE_SETTINGS and value != before:
            if self.replay_buffer.size() > 0:
                raise ValueError(f"{name} cannot change while the replay buffer holds transitions. Reset the buffer first.")
            self.replay_buffer = self._make_buffer(self.buffer_size, self.n_envs)
        super()._apply_setting(name, before)
        if name in self._buffer_arguments() and name not in _STORAGE_SETTINGS:
            setattr(self.replay_buffer, name, self._buffer_arguments()[name])
        if name in ("n_steps", "gamma"):
            self.replay_buffer.multi_step_share, self._size_last_seen = 1.0, 0
        if name == "learning_starts":
            self._chooses_warm_up = False
        if name == "action_noise":
            self._vectorize_noise()
        if name in self.policy.controller.coefficients() and value != before:
            self.policy.controller.coefficients()[name].start(value)
            setattr(self.policy, name, value)
        if name in ("record_update", "compile_update", "device"):
            self._runner = accelerate(self.policy, self.record_update, self.compile_update)
        # SB3's own settings reach the losses only through the batch, so changing them need not slow training.
        if name not in self._sb3_settings - {"n_steps"}:
            self._objectives = self._make_objectives()
            self._runner.forget()

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        super().set_env(env, force_reset)
        self.replay_buffer.cut_episodes()
        if self.replay_buffer.hindsight is not None:
            self.replay_buffer.hindsight.env = self.env

    def add_demonstrations(self: SelfAlgorithm, source: Any) -> SelfAlgorithm:
        """Put episodes into the replay buffer, with the options and the memory that this model would have had in them.

        :param source: A Minari dataset, one of SB3's replay buffers, or a list of episodes. An episode is a dict of
            ``observations`` (one more than its steps), ``actions`` as the env takes them, ``rewards`` and ``terminations``,
            and perhaps ``truncations``, ``action_masks`` and ``infos``.
        :return: This model.
        """
        if self._vec_normalize_env is not self._replay_normalizer:
            raise ValueError(
                "Under a VecNormalize inside a wrapper such as VecFrameStack, steps are stored normalised, which "
                "demonstrations are not. Put the VecNormalize outermost."
            )
        episodes = read_episodes(source, self.policy.layout, self.policy.head, "infos" in self.replay_buffer.column_specs())
        file_episodes(self.replay_buffer, self.policy, episodes, self._replay_normalizer)
        self._size_last_seen = 0
        return self

    def _excluded_save_params(self) -> list[str]:
        own = ("_objectives", "_size_last_seen", "_is_learning", "_chooses_warm_up", "_episodes")
        return [*super()._excluded_save_params(), *own]

    def training_state(self) -> dict[str, Any]:
        return super().training_state() | {"progress": asdict(self._progress)}

    def resume_from(self, state: dict[str, Any]) -> None:
        self._progress = Progress(**state["progress"])
        super().resume_from(state)

    def save_replay_buffer(self, path: PathOrFile) -> None:
        """Save the filled part of the replay buffer, as an ``.npz`` archive whatever the file's suffix."""
        save_buffer(self.replay_buffer, path)

    def load_replay_buffer(self, path: PathOrFile, truncate_last_traj: bool = True) -> None:
        """Replace the replay buffer with a saved one, which keeps its size, as in SB3.

        :param truncate_last_traj: Cut the saved buffer's open episodes. With ``False`` one goes on if the env's
            next observation is the one that it ended with.
        """
        buffer: Any = load_buffer(path, self._make_buffer)
        if buffer.largest_option() >= getattr(self.policy, "n_stored_options", 0):
            raise ValueError(f"The buffer in {path} holds more options than this model has. Load it into one like its own.")
        self.replay_buffer, self._size_last_seen = buffer, 0
        if not truncate_last_traj:
            buffer.reopen_episodes()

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
        self._is_learning = True
        try:
            with threads_for(self.policy):
                return super().learn(steps, callback, log_interval, name, reset_num_timesteps, progress_bar)
        finally:
            self._is_learning = False
            self.policy.upkeep.check_averages()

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
        keep_temporaries_on_heap()
        # With this flag set, SB3 would mark the buffer's last transition as terminal.
        optimize_memory_usage, self.optimize_memory_usage = self.optimize_memory_usage, False
        try:
            prepared = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)
        finally:
            self.optimize_memory_usage = optimize_memory_usage
        if self._chooses_warm_up:
            # A checkpoint has to see the same setting whether or not an earlier call has shortened it.
            vars(self)["learning_starts"] = self.automatic_settings()["learning_starts"]
        self.reserve_buffer(total_timesteps)
        return prepared

    def _has_head_start(self) -> bool:
        """Whether there is more to begin with than random actions, such as demonstrations or an earlier call's steps."""
        return self.replay_buffer.size() * self.n_envs > self.num_timesteps

    def reserve_buffer(self, steps: int) -> None:
        """Allocate the replay buffer, or raise if so many more steps cannot fit in memory."""
        reserve(self.replay_buffer, steps, self._last_obs)

    def _forget_episodes(self) -> None:
        super()._forget_episodes()
        self.replay_buffer.cut_episodes()
        self._episodes = self._open_episodes()

    def _open_episodes(self) -> OpenEpisodes:
        return OpenEpisodes(self.n_envs, self._progress, self.policy.explorer is not None)

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        assert self._last_state is not None
        policy = self.policy
        self._restart_after_evaluation()
        masks = None if self._last_masks is None else policy.to_tensor(self._last_masks)
        # The policy runs during warm-up too, so that the stored states follow the episode.
        # One that has learnt goes on acting, or the first updates would see only random steps.
        warming_up = self.num_timesteps < learning_starts and self._n_updates == 0
        self._last_obs = own_copy(self._last_obs)
        self._episodes.begin(warming_up)
        with th.no_grad():
            observation, before = policy.obs_to_tensor(self._last_obs)[0], tuple(map(policy.to_tensor, self._last_state))
            chosen, state = self._runner.act(policy.step, observation, before, False, masks, *self._episodes.controls())
        next_state = tuple(part.cpu().numpy().copy() for part in state)
        if warming_up and self._episodes.share_of(Behavior.TASK):
            actions = policy.head.random_actions(n_envs, self._last_masks)
        else:
            actions = policy.amend_actions(chosen.cpu().numpy().copy(), self._last_obs, next_state, self._last_masks)
        if policy.explorer is not None:
            actions = self._explore(policy.explorer, actions, observation, before, masks)
        if action_noise is not None:
            noise = action_noise()
            noise = noise.reshape(n_envs if isinstance(action_noise, VectorizedActionNoise) else 1, -1)
            actions = (actions + noise).clip(-1, 1).astype(np.float32)
        self._pending_state = policy.with_action(next_state, actions)
        return policy.to_env_actions(actions), actions

    @th.no_grad()
    def _explore(
        self, explorer: Explorer, actions: np.ndarray, observation: TensorObservation, state: TensorState, masks: Tensor | None
    ) -> np.ndarray:
        """The actions, with the explorer's in the episodes that it runs. It takes note of them all."""
        explores = self._episodes.behaviors == Behavior.NOVELTY
        if explores.any():
            novel = self._runner.act(self.policy.explorer_actions, observation, state, masks)
            actions[explores] = novel.cpu().numpy()[explores]
        if (were_first := explorer.count(observation, actions)) is not None:
            self._progress.add_tries(were_first[explores])
        return actions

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
            next_obs = self._final_observations(raw_obs, raw_new_obs, dones, infos, normalizer)
            check_observation(self.policy.layout, next_obs, self.num_timesteps)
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
            state=self._episodes.as_stored(self._last_state),
            next_state=self._episodes.as_stored(self._pending_state),
            action_masks=self._last_masks,
            next_action_masks=next_masks,
        )
        self._last_obs, self._last_original_obs, self._last_episode_starts = new_obs, raw_new_obs, dones
        self._last_state, self._last_masks, self._pending_state = state, masks, None
        self.follow_normalizer()
        self._episodes.step(raw_reward, dones.astype(bool), self.learning_starts)

    def dump_logs(self) -> None:
        if self._episodes.ways_to_explore():
            self.logger.record("rollout/task_rew_mean", self._progress.mean(Behavior.TASK))
            self.logger.record("rollout/exploring", self._progress.share())
        super().dump_logs()

    def collect_rollouts(self, env: VecEnv, callback: BaseCallback, *args: Any, **kwargs: Any) -> RolloutReturn:  # type: ignore[override]
        rollout = super().collect_rollouts(env, callback, *args, **kwargs)
        if not rollout.continue_training:
            # SB3 drops the step at which a callback stops the run, though the env has taken it.
            *step, dones, infos = (
                callback.locals[name] for name in ("buffer_actions", "new_obs", "rewards", "dones", "infos")
            )
            self._update_info_buffer(infos, dones)
            self._store_transition(self.replay_buffer, *step, dones, infos)  # type: ignore[call-arg]
            self._episode_num += int(dones.sum())
        # A callback can bring demonstrations or options after ``learn`` has begun, as in the zoo.
        if self._chooses_warm_up and self._has_head_start():
            vars(self)["learning_starts"] = _SHORT_WARM_UP
        return rollout

    def train(self, gradient_steps: int, batch_size: int | None = None) -> None:
        """Take gradient steps. The host waits for the device only after the last."""
        buffer = self.replay_buffer
        # A loaded model starts with an empty buffer, and would unlearn what it knows on the first few steps.
        if self._is_learning and not buffer.full and buffer.size() * buffer.n_envs < self.learning_starts:
            return
        self._begin_updates()
        metrics: Metrics = defaultdict(list)
        for _ in range(gradient_steps):
            if replay_statistics.is_due(buffer, self._n_updates, self._size_last_seen):
                self._update_statistics(*replay_statistics.sample(buffer, self._replay_normalizer, self._favours_new_steps))
            targets_move = (self._n_updates + 1) % self.target_update_interval == 0
            tau = automatic_tau(self._n_updates) if self.tau == "auto" else self.tau
            for arguments in self._updates(batch_size or self.batch_size):
                names, values = self._runner.repeat(self._gradient_step, arguments, tau if targets_move else None)
                metrics[names].append(values)
            self._n_updates += 1
        if not self._is_learning:
            self.policy.upkeep.check_averages()
        self._record_means(metrics)

    def _begin_updates(self) -> None:
        """Set what stays the same until the next rollout."""
        self.policy.set_training_mode(True)
        self.policy.upkeep.begin_training()
        self._update_learning_rate(self.policy.optimizer)

    def _updates(self, batch_size: int) -> list[tuple[Any, ...]]:
        """The arguments of :meth:`_losses` for each optimiser step that one gradient step takes."""
        return [(*self._prepare_update(batch_size), self._episodes.update_is_due(Behavior.NOVELTY))]

    @property
    def _favours_new_steps(self) -> bool:
        return isinstance(self.action_space, spaces.Box) or self.policy.layout.has_images

    def _update_statistics(self, steps: DistinctSteps, weight: int) -> None:
        """Bring all that depends on the whole buffer up to date. A sample of it counts for ``weight`` batches."""
        controller: Any = self.policy.controller
        buffer, self._size_last_seen = self.replay_buffer, self.replay_buffer.size()
        self.policy.update_statistics(steps, weight, self._normalizes_observations() and not self.policy.upkeep.frozen)
        if buffer.hindsight is None:
            buffer.best_episodes = best_episodes(buffer)
        if hasattr(controller, "largest_return"):
            largest = replay_statistics.largest_return(buffer, self._replay_normalizer, steps)
            bonus = paid_for_ever(controller.largest_bonus(), buffer.gamma)
            replay_statistics.follow_largest(controller.largest_return, largest + bonus)
            if self.n_steps == "auto":
                replay_statistics.choose_horizons(buffer)

    def _gradient_step(self, arguments: tuple[Any, ...], tau: float | None) -> tuple[tuple[str, ...], Tensor]:
        """All that an update does to the policy. A CUDA graph may replay it, without its Python."""
        metrics = self._take_step(arguments)
        self.policy.upkeep.after_step(with_averages=arguments[1])
        if tau is not None:
            self.policy.upkeep.update_targets(tau, only_learnt=True)
        return metrics

    def _take_step(self, arguments: tuple[Any, ...]) -> tuple[tuple[str, ...], Tensor]:
        """One step of the optimiser. Return the metrics' names and values."""
        return self._runner.update(self._losses, *arguments, max_grad_norm=self.max_grad_norm)

    def _losses(
        self, samples: Any, with_delayed: bool = True, with_explorer: bool = False
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The sum of the objectives, and the scalars to log."""
        policy, objectives = self.policy, self._objectives
        if with_explorer and policy.explorer is not None:
            scale = policy.controller.reward_scale()  # type: ignore[operator]
            objectives = [*objectives, Exploration(policy.explorer, self._traces, scale)]
        return learn_from(self._perceive(samples), policy.controller, objectives, with_delayed)
