"""The base of on-policy algorithms: it collects a rollout, and takes gradient steps on the batches made of it."""

import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated, Any, TypeVar

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor, nn

from sb3_options.accelerate import accelerate, threads_for
from sb3_options.common import settings
from sb3_options.common.algorithm import Algorithm, Metrics
from sb3_options.common.env_output import check_observation, check_rewards, own_copy
from sb3_options.common.forcing import PolicyWithOptions
from sb3_options.common.policy import StatefulPolicy, TensorState
from sb3_options.learner.objective import Loss
from sb3_options.replay.rollouts import Rollout, RolloutBuffer, as_rows
from sb3_options.support import checks
from sb3_options.support.masks import read_masks
from sb3_options.support.nesting import map_leaves
from sb3_options.support.spaces import TensorObservation, join, parts

#: Observation statistics take in this many steps at a time, or at first half of all so far.
_STATISTICS_STEPS = 1000
RolloutLength = Annotated[int, checks.whole(1, 10_000_000)]
SelfAlgorithm = TypeVar("SelfAlgorithm", bound="RolloutAlgorithm")


def aliases(policy_class: type[BasePolicy]) -> dict[str, type[BasePolicy]]:
    """SB3's three names, for a policy that chooses its encoder by the observation space."""
    return dict.fromkeys(("MlpPolicy", "CnnPolicy", "MultiInputPolicy"), policy_class)


class RolloutPolicy(StatefulPolicy):
    """A policy that can say how it came by its actions. ``StatefulPolicy`` documents the arguments."""

    expects_images = None

    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        lr_schedule: Schedule,
        activation_fn: type[nn.Module] = nn.Tanh,
        features_extractor_class: Any = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        normalize_images: bool = True,
        normalize_observations: bool = True,
        optimizer_class: type[th.optim.Optimizer] = th.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
        image_encoder: str = "patches",
    ) -> None:
        if optimizer_kwargs is None and optimizer_class in (th.optim.Adam, th.optim.RMSprop):
            optimizer_kwargs = {"eps": 1e-5}
        extractor = (features_extractor_class, features_extractor_kwargs, normalize_images, normalize_observations)
        others: Any = {"optimizer_class": optimizer_class, "optimizer_kwargs": optimizer_kwargs}
        others |= {"image_encoder": image_encoder, "subtract_background": False, "use_novelty": False}
        super().__init__(observation_space, action_space, lr_schedule, activation_fn, *extractor, **others)

    @abstractmethod
    def explore(
        self, observation: TensorObservation, state: TensorState, action_masks: Tensor | None
    ) -> tuple[Tensor, Tensor, TensorState, TensorState]:
        """As ``step``. Return the actions, the same before clipping, any other draws, and the next state."""


class RolloutAlgorithm(Algorithm, OnPolicyAlgorithm):
    """A subclass says which batches a rollout gives (:meth:`_batches`) and what is minimised (:meth:`_losses`).

    :param policy: ``MlpPolicy``, ``CnnPolicy`` or ``MultiInputPolicy``. Each chooses its encoder by the observation space.
    :param env: The environment to learn from, or its Gymnasium id.
    :param learning_rate: The learning rate, or a function of the progress remaining (1 to 0).
    :param n_steps: The steps of each env in a rollout.
    :param gamma: The discount factor.
    :param ent_coef: The weight of the action policy's entropy.
    :param vf_coef: The weight of the critic's squared error.
    :param max_grad_norm: Clip the gradient's norm to this, or ``None``.
    :param record_update: On a CPU, replay acting and the update from a recording, which is faster and changes only rounding.
    :param stats_window_size: The number of episodes that the logged means cover.
    :param tensorboard_log: The folder for TensorBoard logs, or ``None``.
    :param policy_kwargs: Passed to the policy.
    :param verbose: 0 for no output, 1 for information, 2 for debugging.
    :param seed: The seed of the random generators.
    :param device: ``"cpu"``, ``"cuda"``, or ``"auto"`` for a GPU if there is one.
    :param _init_setup_model: Whether to build the networks now.
    """

    policy: RolloutPolicy  # type: ignore[assignment]
    rollout_buffer: RolloutBuffer  # type: ignore[assignment]
    record_update: bool
    #: The vectors of the rollouts that the statistics have yet to take in.
    _unseen: list[dict[str, Tensor]]

    #: The rollouts between two dumps of the log, unless ``learn`` is told otherwise.
    _log_interval = 1

    def __init__(
        self,
        policy: str | type[RolloutPolicy],
        env: GymEnv | str,
        learning_rate: settings.LearningRate = 3e-4,
        n_steps: RolloutLength = 2048,
        *,
        gamma: settings.Fraction = 0.99,
        ent_coef: settings.Weight = 0.0,
        vf_coef: settings.Weight = 0.5,
        max_grad_norm: settings.GradientNorm = 0.5,
        record_update: settings.Switch = True,
        stats_window_size: settings.StatsWindow = 100,
        tensorboard_log: settings.LogFolder = None,
        policy_kwargs: settings.PolicyKeywords = None,
        verbose: settings.Verbosity = 0,
        seed: settings.Seed = None,
        device: settings.Device = "auto",
        _init_setup_model: bool = True,
    ) -> None:
        # SB3's constructor would overwrite the gae_lambda of a subclass that has one.
        for_sb3 = {"gae_lambda": vars(self).get("gae_lambda", 1.0), "use_sde": False, "sde_sample_freq": -1}
        self._configure(locals(), **for_sb3, _init_setup_model=False)

    @abstractmethod
    def _batches(self, rollout: Rollout) -> Iterator[tuple[Any, ...]]:
        """The arguments of :meth:`_losses` for each gradient step on a rollout. No gradient is kept here."""

    @abstractmethod
    def _losses(self, *arguments: Any) -> Loss:
        """What a gradient step minimises."""

    def _build_model(self) -> None:
        super()._build_model()
        self.rollout_buffer, self._unseen = RolloutBuffer(), []
        self._runner = accelerate(self.policy, self.record_update, False)

    def _apply_setting(self, name: str, before: Any) -> None:
        super()._apply_setting(name, before)
        if name not in ("learning_rate", "clip_range"):
            self._runner = accelerate(self.policy, self.record_update, False)

    def _forget_episodes(self) -> None:
        super()._forget_episodes()
        self.rollout_buffer.cut_episodes()

    def learn(  # type: ignore[override]
        self: SelfAlgorithm,
        total_timesteps: float,
        callback: MaybeCallback = None,
        log_interval: int | None = 0,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> SelfAlgorithm:
        """Train as any SB3 algorithm does. ``log_interval=0`` logs after every rollout, or every 100 short ones."""
        steps, name = math.ceil(checks.number()("total_timesteps", total_timesteps)), tb_log_name or self.algorithm_name
        interval: Any = self._log_interval if log_interval == 0 else log_interval
        with threads_for(self.policy):
            return super().learn(steps, callback, interval, name, reset_num_timesteps, progress_bar)

    def collect_rollouts(self, env: VecEnv, callback: BaseCallback, rollout_buffer: Any, n_rollout_steps: int) -> bool:
        """Fill the buffer. Return false if the callback stops the run."""
        self.policy.set_training_mode(False)
        rollout_buffer.reset()
        callback.on_rollout_start()
        for n_steps in range(n_rollout_steps):  # noqa: B007
            self._restart_after_evaluation()
            observation = self._as_batch(self._last_obs)
            scaled, actions, draws, self._pending_state = self._explore(observation)
            clipped_actions = self.policy.to_env_actions(scaled)
            new_obs, rewards, dones, infos = env.step(clipped_actions)
            self.num_timesteps += env.num_envs
            # Callbacks read these by the names that SB3 gives them.
            callback.update_locals(locals())
            if not callback.on_step():
                return False
            self._update_info_buffer(infos, dones)
            self._store_step(observation, actions, draws, new_obs, rewards, dones, infos)
        callback.on_rollout_end()
        return True

    def _as_batch(self, observation: Any) -> Any:
        return own_copy(join(self.policy.layout.batch(observation)[0], self.observation_space))

    @th.no_grad()
    def _explore(self, observation: Any) -> Any:
        inputs = map_leaves(self.policy.to_tensor, (observation, self._last_state, self._last_masks))
        return map_leaves(lambda part: part.cpu().numpy().copy(), self._runner.act(self.policy.explore, *inputs))

    def _store_step(
        self, observation: Any, actions: np.ndarray, draws: Any, new_obs: Any, rewards: np.ndarray, dones: Any, infos: Any
    ) -> None:
        assert self._pending_state is not None
        check_observation(self.policy.layout, new_obs, self.num_timesteps)
        check_rewards(rewards, self.num_timesteps)
        ends, terminated = np.array(dones, bool), np.zeros(len(dones), bool)
        reached, state = new_obs, self._pending_state
        if ends.any():
            terminated = ends & [not info.get("TimeLimit.truncated", False) for info in infos]
            reached, state = self._final_observations(observation, new_obs, ends, infos), self.policy.restart(state, ends)
            check_observation(self.policy.layout, reached, self.num_timesteps)
        before = (observation, self._last_masks, self._last_state)
        after = (rewards.astype(np.float32), self._as_batch(reached), self._pending_state, terminated, ends)
        self.rollout_buffer.add(Rollout(*before, actions, draws, *after))
        self._last_obs, self._last_episode_starts, self._last_state, self._pending_state = new_obs, dones, state, None
        self.follow_normalizer()
        if self._last_masks is not None:
            self._last_masks = read_masks(self._need_env())

    def train(self) -> None:
        """Take the gradient steps that the last rollout calls for."""
        self.policy.set_training_mode(True)
        self._update_learning_rate(self.policy.optimizer)
        rollout: Rollout = map_leaves(self.policy.to_tensor, self.rollout_buffer.stack())
        metrics: Metrics = defaultdict(list)
        for arguments in th.no_grad()(self._batches)(rollout):
            names, values = self._runner.update(self._losses, *arguments, max_grad_norm=self.max_grad_norm)
            metrics[names].append(values)
            self._n_updates += 1
        self._record_means(metrics)
        # Until now the statistics had to be those that the rollout was collected with.
        if self._normalizes_observations():
            self._update_statistics(parts(as_rows(rollout.observations)))

    def _update_statistics(self, observations: dict[str, Tensor]) -> None:
        """Short rollouts are taken in together, since in a few steps a rare reading cannot be told from a wild one."""
        self._unseen.append({key: observations[key] for key in self.policy.layout.vector_sizes})
        rollouts = len(self._unseen)
        if rollouts * self.n_steps * self.n_envs >= min(_STATISTICS_STEPS, self.num_timesteps / 2):
            self.policy.encoder.update_statistics(map_leaves(lambda *leaves: th.cat(leaves), *self._unseen), rollouts)
            self._unseen = []

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_unseen"]

    def dump_logs(self, iteration: int = 0) -> None:
        if isinstance(self.policy, PolicyWithOptions) and (steps := self.rollout_buffer.steps):
            previous, options = np.hstack([(step.state[0], step.next_state[0]) for step in steps])
            for option, count in enumerate(np.bincount(options, minlength=self.policy.n_choices)):
                self.logger.record(f"options/usage_{option}", count / len(options))
            self.logger.record("options/switch_rate", np.mean((options != previous) & (previous >= 0)))
        super().dump_logs(iteration)
