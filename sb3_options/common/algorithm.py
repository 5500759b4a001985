"""The base of off-policy algorithms: it builds a policy and a replay buffer, and trains the one on the other."""

import math
from abc import abstractmethod
from collections import defaultdict
from typing import Any, TypeVar

from stable_baselines3.common.type_aliases import GymEnv, TrainFrequencyUnit
from stable_baselines3.her import HerReplayBuffer
from torch import Tensor

from sb3_options.accelerate import accelerate
from sb3_options.common import settings
from sb3_options.common.acting import Metrics
from sb3_options.common.collecting import Collector
from sb3_options.common.demonstrating import file_episodes
from sb3_options.objectives.base import Objective, Transitions, total
from sb3_options.replay import hindsight
from sb3_options.replay.demonstrations import read_episodes
from sb3_options.replay.files import load_buffer, save_buffer
from sb3_options.replay.ring import EpisodeBuffer
from sb3_options.support import checks
from sb3_options.support.files import PathOrFile
from sb3_options.support.spaces import choice_sizes

#: The settings that decide what a replay buffer stores, rather than how it is read.
_STORAGE_SETTINGS = ("buffer_size", "replay_buffer_class", "replay_buffer_kwargs", "store_states")

SelfAlgorithm = TypeVar("SelfAlgorithm", bound="StatefulAlgorithm")


class StatefulAlgorithm(Collector):
    """A subclass says how a batch is perceived (:meth:`_perceive`) and what is minimised (:meth:`_make_objectives`)."""

    ent_coef: float | str
    target_entropy: float | str
    target_update_interval: int
    max_grad_norm: float | None
    compile_update: bool
    record_update: bool

    @abstractmethod
    def _make_objectives(self) -> list[Objective]:
        """What an update minimises. They are made anew when a setting is assigned, so they hold no state."""

    @abstractmethod
    def _buffer_class(self) -> type[EpisodeBuffer]:
        """The replay buffer that stores and hands out what the policy needs."""

    @abstractmethod
    def _prepare_update(self, batch_size: int) -> tuple[Any, ...]:
        """Sample a batch, and return the arguments of :meth:`_losses`."""

    @abstractmethod
    def _perceive(self, samples: Any) -> Transitions:
        """The buffer's samples, as the policy's networks see them."""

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
        return {"device": self.device} | self._settings_with(settings.FOR_BUFFER)

    def _build_model(self) -> None:
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        self._build_policy()
        if self.replay_buffer is None:
            self.replay_buffer = self._make_buffer(self.buffer_size, self.n_envs)
        vars(self.replay_buffer).update({name: self._buffer_arguments()[name] for name in ("gamma", "n_steps")})
        self._runner = accelerate(self.policy, self.record_update, self.compile_update)
        self._objectives = self._make_objectives()

    def _make_buffer(self, buffer_size: int, n_envs: int) -> EpisodeBuffer:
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
        if name in self.policy.controller.coefficients() and value != before:
            self.policy.controller.coefficients()[name].start(value)
            setattr(self.policy, name, value)
        if name in ("record_update", "compile_update", "device"):
            self._runner = accelerate(self.policy, self.record_update, self.compile_update)
        # SB3's own settings reach the losses only through the batch, so changing them need not slow training.
        if name not in self._sb3_settings:
            self._objectives = self._make_objectives()
            self._runner.forget()

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        super().set_env(env, force_reset)
        if self.replay_buffer.hindsight is not None:
            self.replay_buffer.hindsight.env = self.env

    def add_demonstrations(self: SelfAlgorithm, source: Any) -> SelfAlgorithm:
        """Put episodes into the replay buffer, with the options and the memory that this model would have had in them.

        :param source: A Minari dataset, one of SB3's replay buffers, or a list of episodes. An episode is a dict of
            ``observations`` (one more than its steps), ``actions`` as the env takes them, ``rewards`` and ``terminations``.
        :return: This model.
        """
        episodes = read_episodes(source, self.policy.layout, self.policy.head)
        file_episodes(self.replay_buffer, self.policy, episodes, self._replay_normalizer)
        return self

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_objectives"]

    def save_replay_buffer(self, path: PathOrFile) -> None:
        """Save the filled part of the replay buffer, as an ``.npz`` archive whatever the file's suffix."""
        save_buffer(self.replay_buffer, path)

    def load_replay_buffer(self, path: PathOrFile, truncate_last_traj: bool = True) -> None:
        """Replace the replay buffer with a saved one, which keeps its size, as in SB3.

        :param truncate_last_traj: Cut the saved buffer's open episodes. With ``False`` one goes on if the env's
            next observation is the one that it ended with.
        """
        buffer = load_buffer(path, self._make_buffer)
        if (needed := buffer.largest_option() + 1) > getattr(self.policy, "n_choices", 0):
            raise ValueError(f"The buffer in {path} holds {needed} options. Load it into a model with n_options={needed}.")
        self.replay_buffer = buffer
        if not truncate_last_traj:
            buffer.reopen_episodes()

    def train(self, gradient_steps: int, batch_size: int | None = None) -> None:
        """Take gradient steps. The host waits for the device only after the last."""
        self.policy.set_training_mode(True)
        self._update_learning_rate(self.policy.optimizer)
        metrics: Metrics = defaultdict(list)
        for _ in range(gradient_steps):
            arguments = self._prepare_update(batch_size or self.batch_size)
            tau = None if (self._n_updates + 1) % self.target_update_interval else self.tau
            names, values = self._runner.repeat(self._gradient_step, arguments, tau)
            metrics[names].append(values)
            self._n_updates += 1
        self._record_means(metrics)

    def _gradient_step(self, arguments: tuple[Any, ...], tau: float | None) -> tuple[tuple[str, ...], Tensor]:
        """All that an update does to the policy. A CUDA graph may replay it, without its Python."""
        metrics = self._take_step(arguments)
        self.policy.upkeep.after_step()
        if tau is not None:
            self.policy.upkeep.update_targets(tau)
        return metrics

    def _take_step(self, arguments: tuple[Any, ...]) -> tuple[tuple[str, ...], Tensor]:
        """One step of the optimiser. Return the metrics' names and values."""
        return self._runner.update(self._losses, *arguments, max_grad_norm=self.max_grad_norm)

    def _losses(self, samples: Any, with_delayed: bool = True) -> tuple[Tensor, dict[str, Tensor]]:
        """The sum of the objectives, and the scalars to log."""
        batch = self._perceive(samples)
        controller: Any = self.policy.controller
        controller.reward_scale.update(batch.rewards, batch.mask)
        return total(objective(batch) for objective in self._objectives if with_delayed or not objective.delayed)
