"""The VMOC algorithm."""

import math
import warnings
from dataclasses import asdict
from typing import Annotated, Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv
from torch import Tensor

from sb3_options.common import settings
from sb3_options.common.off_policy import ReplayAlgorithm
from sb3_options.common.policy import State
from sb3_options.learner.assembly import control_objectives
from sb3_options.learner.episodes import OpenEpisodes
from sb3_options.learner.objective import Objective, Transitions
from sb3_options.learner.perception import as_steps, perceive_steps, perceive_windows
from sb3_options.learner.progress import Behavior
from sb3_options.replay.transfer import send
from sb3_options.replay.views import DistinctSteps
from sb3_options.support import checks
from sb3_options.support.files import PathOrFile
from sb3_options.support.nesting import map_leaves
from sb3_options.support.normalizers import Statistics
from sb3_options.support.spaces import ObservationLayout
from sb3_options.svqn import predictor
from sb3_options.svqn.prediction import Prediction
from sb3_options.vmoc import reuse
from sb3_options.vmoc.buffer import OptionReplayBuffer, OptionSequenceBuffer
from sb3_options.vmoc.controller import OptionController
from sb3_options.vmoc.paper import OBJECTIVES
from sb3_options.vmoc.policies import CnnOptionPolicy, MlpOptionPolicy, MultiInputOptionPolicy
from sb3_options.vmoc.skills import fixed
from sb3_options.vmoc.skills.episodes import WITH_SKILLS, SkillEpisodes
from sb3_options.vmoc.skills.plan import Plan
from sb3_options.vmoc.skills.training import SkillBatch, SkillTraining
from sb3_options.vmoc.statistics import track_options

#: The steps that an option lasts with ``target_duration="auto"``.
_DURATION = 8.0
#: The steps in a window with ``sequence_length="auto"``.
_WINDOW = 16
_OPTION_FIELDS = ("options", "previous_options", "last_options")
#: The arguments of the policy that decide which layers its options have.
_LAYERS = ("critic_type", "option_type", "task_options")
#: The settings of the option policy and its regulariser.
_OPTION_SETTINGS = (
    *("option_ent_coef", "target_option_entropy", "mi_coef", "switch_cost", "target_duration", "mi_form", "option_target"),
)


def _which_options(name: str, value: Any) -> bool | list[int]:
    if isinstance(value, list | tuple | range | np.ndarray):
        return sorted({checks.whole(0)(f"Each entry of {name}", option) for option in value})
    return checks.flag(name, value)


class VMOC(ReplayAlgorithm):
    """Variational Markovian Option Critic: off-policy, maximum-entropy learning of options (skills).

    Each of the four coefficients is a number in units of reward, ``"auto"`` to tune it, or ``"auto_0.1"`` to tune
    it from 0.1. Plain ``"auto"`` is a multiple of the rewards' root mean square, so their scale does not matter.

    :param policy: ``MlpOptionPolicy``, ``CnnOptionPolicy`` or ``MultiInputOptionPolicy``; SB3's plain names work too.
    :param env: The environment to learn from, or its Gymnasium id.
    :param learning_rate: The learning rate of every network, or a function of the progress remaining (1 to 0).
        ``"auto"`` falls from 1e-3 to 3e-4 over the first 100,000 updates.
    :param buffer_size: The size of the replay buffer, in transitions. ``"auto"`` is a million, or 2 GB of images.
    :param learning_starts: How many steps of random actions come before learning. Skills that were loaded or learnt
        beforehand take their place. ``"auto"`` is as in SVQN, but 1,000 with such skills or with fixed options.
    :param batch_size: The number of transitions in a gradient step. ``"auto"`` is 128, or 64 with images.
    :param tau: How far the target networks move in an update, from 0 to 1. ``"auto"`` is 0.05, but for ``Box`` actions
        0.01 after 5,000 updates.
    :param gamma: The discount factor.
    :param train_freq: Train every so many steps, or give a pair such as ``(2, "episode")``. ``"auto"`` is 1, or with
        images every 8 steps over all envs.
    :param gradient_steps: The gradient steps after each rollout; -1 for one per transition collected.
    :param action_noise: Noise added to ``Box`` actions while collecting.
    :param replay_buffer_class: A subclass of :class:`OptionReplayBuffer`.
    :param replay_buffer_kwargs: Passed to the replay buffer.
    :param optimize_memory_usage: Observations are stored once with either value.
    :param n_steps: The number of rewards summed before bootstrapping. ``"auto"`` is 1, but with a categorical critic and
        no HER it is 3 for as large a share of the returns as stored steps are from episodes that terminated.
    :param ent_coef: The action policy's temperature. That of the skills is always tuned.
    :param target_update_interval: Update the target networks every so many gradient steps.
    :param target_entropy: The action entropy that a tuned ``ent_coef`` aims at, in nats. ``"auto"`` is minus half the size
        of a ``Box`` action, or 20% of the largest entropy of the legal discrete ones.
    :param n_options: The number of learnt options. With 1, the next seven arguments have no use.
    :param option_ent_coef: The option policy's temperature.
    :param target_option_entropy: The option entropy that a tuned ``option_ent_coef`` aims at, in nats. ``"auto"`` is 5%
        of the largest.
    :param mi_coef: The weight of the mutual information, which keeps options in use and distinct. ``"auto"`` aims at
        shares of the options that have at least half the largest entropy, and stays above 0.7 typical rewards.
    :param switch_cost: The cost of changing option, which makes options last. Only a fixed one counts in the values.
    :param target_duration: The mean length of an option, in steps, that a tuned ``switch_cost`` aims at; ``"auto"`` is 8.
    :param mi_form: ``"information"`` for I(option; state, action), or ``"posterior"`` for the paper's ``f``.
    :param option_target: Teach the option critic from a ``"fresh"`` action, or the ``"replayed"`` one as in the paper.
    :param freeze_options: Keep what these options do, as a list of indices or ``True`` for all. See :meth:`load_options`.
    :param fixed_options: Functions from an observation to an action, or trained SB3 models, to choose among beside the
        learnt options. They are numbered from ``n_options``.
    :param policy_delay: Update the action critic so many times for each update of the other networks. ``"auto"`` is 2 for
        ``Box`` actions, and 1 otherwise.
    :param sequence_length: With memory (``rnn_type`` in ``policy_kwargs``), the steps in a replayed window; ``"auto"`` is 16.
        A batch has ``batch_size`` steps, in as many windows as that takes.
    :param burn_in: With memory, the steps before a window that only refresh the recurrent state.
    :param prediction_coef: With memory, the weight of predicting the next observation and the reward; ``"auto"`` is SVQN's.
    :param max_grad_norm: Clip the norm of all networks' gradient together to this, or ``None``.
    :param compile_update: Run the losses through ``torch.compile``. It is meant for a GPU.
    :param record_update: Replay acting and the update from a recording or a CUDA graph, which changes only rounding.
    :param use_sde: gSDE is not supported; nor are ``sde_sample_freq`` and ``use_sde_at_warmup``.
    :param stats_window_size: The number of episodes that the logged means cover.
    :param tensorboard_log: The folder for TensorBoard logs, or ``None``.
    :param policy_kwargs: Passed to the policy; see :class:`MlpOptionPolicy`.
    :param verbose: 0 for no output, 1 for information, 2 for debugging.
    :param seed: The seed of the random generators.
    :param device: ``"cpu"``, ``"cuda"``, or ``"auto"`` for a GPU if there is one.
    :param _init_setup_model: Whether to build the networks now.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpOptionPolicy": MlpOptionPolicy,
        "CnnOptionPolicy": CnnOptionPolicy,
        "MultiInputOptionPolicy": MultiInputOptionPolicy,
        "MlpPolicy": MlpOptionPolicy,
        "CnnPolicy": CnnOptionPolicy,
        "MultiInputPolicy": MultiInputOptionPolicy,
    }

    policy: MlpOptionPolicy
    replay_buffer: OptionReplayBuffer
    n_options: int
    option_ent_coef: float | str
    target_option_entropy: float | str
    mi_coef: float | str
    switch_cost: float | str
    target_duration: float | str
    mi_form: str
    option_target: str
    freeze_options: bool | list[int]
    policy_delay: int | str
    sequence_length: int | str
    burn_in: int
    prediction_coef: float | str
    fixed_options: list[fixed.FixedOption]

    _skill_training: SkillTraining | None
    #: True within :meth:`learn_options`.
    _ignores_rewards = False

    def __init__(
        self,
        policy: str | type[MlpOptionPolicy],
        env: GymEnv | str,
        learning_rate: settings.DecayingRate = "auto",
        buffer_size: settings.BufferSize = "auto",
        learning_starts: settings.WarmUp = "auto",
        batch_size: settings.ReplayBatchSize = "auto",
        tau: settings.Tau = "auto",
        gamma: settings.Gamma = 0.99,
        train_freq: settings.TrainFrequency = "auto",
        gradient_steps: settings.GradientSteps = 1,
        action_noise: settings.Noise = None,
        replay_buffer_class: settings.BufferClass = None,
        replay_buffer_kwargs: settings.Keywords = None,
        optimize_memory_usage: settings.BufferFlag = False,
        n_steps: settings.Horizon = "auto",
        ent_coef: settings.Tunable = "auto",
        target_update_interval: settings.Count = 1,
        target_entropy: settings.Target = "auto",
        *,
        n_options: Annotated[int, checks.whole(1, 1024), settings.FIXED, settings.FOR_POLICY] = 4,
        option_ent_coef: settings.Tunable = "auto",
        target_option_entropy: settings.Target = "auto",
        mi_coef: settings.Tunable = "auto",
        switch_cost: settings.Tunable = "auto",
        target_duration: Annotated[float | str, checks.auto_or(checks.number(1))] = "auto",
        mi_form: Annotated[str, checks.choice("information", "posterior")] = "information",
        option_target: Annotated[str, checks.choice("fresh", "replayed")] = "fresh",
        freeze_options: Annotated[bool | list[int], _which_options] = False,
        fixed_options: Annotated[list[Any] | None, fixed.as_functions, settings.FIXED, settings.FOR_POLICY] = None,
        policy_delay: Annotated[int | str, checks.auto_or(checks.whole(1))] = "auto",
        sequence_length: Annotated[int | str, checks.auto_or(settings.window_length)] = "auto",
        burn_in: Annotated[int, settings.burn_in] = 0,
        prediction_coef: Annotated[float | str, checks.auto_or(checks.number())] = "auto",
        max_grad_norm: settings.GradientNorm = None,
        compile_update: settings.Switch = False,
        record_update: settings.Switch = True,
        use_sde: settings.NoGsde = False,
        sde_sample_freq: settings.NoGsde = -1,
        use_sde_at_warmup: settings.NoGsde = False,
        stats_window_size: settings.StatsWindow = 100,
        tensorboard_log: settings.LogFolder = None,
        policy_kwargs: settings.PolicyKeywords = None,
        verbose: settings.Verbosity = 0,
        seed: settings.Seed = None,
        device: settings.Device = "auto",
        _init_setup_model: bool = True,
    ) -> None:
        self._configure(locals())

    def automatic_settings(self) -> dict[str, Any]:
        # A discrete task's reward is often many steps away, and a quick target brings the news back sooner.
        tau = "auto" if isinstance(self.action_space, spaces.Box) else 0.05
        # An image is dear, so each is replayed eight times, as in DQN.
        for_images = {"batch_size": 64, "train_freq": max(8 // self.n_envs, 1)}
        has_images = ObservationLayout(self.observation_space).has_images
        return (
            super().automatic_settings() | {"tau": tau} | (for_images if has_images else {"batch_size": 128, "train_freq": 1})
        )

    def _check_settings(self) -> None:
        super()._check_settings()
        settings.check_target("target_option_entropy", self.target_option_entropy, "option_ent_coef", self.option_ent_coef)
        settings.check_target("target_duration", self.target_duration, "switch_cost", self.switch_cost)
        if not self._normalizes_observations():
            fixed.check_under_normalizer(self.fixed_options)
        frozen = self._frozen_options()
        if frozen and frozen[-1] >= self.n_options:
            raise checks.refuse("freeze_options", self.freeze_options, f"made of indices below n_options={self.n_options}")
        if len(frozen) == self.n_options and self.target_entropy != "auto":
            raise ValueError(f"target_entropy={self.target_entropy} has no effect with freeze_options=True. Leave it out.")
        if not isinstance(self.target_option_entropy, str):
            checks.number(0, math.log(self.n_options))("target_option_entropy", self.target_option_entropy)
        if not self._has_memory() and (self.burn_in or {self.sequence_length, self.prediction_coef} != {"auto"}):
            raise ValueError(
                "sequence_length, burn_in and prediction_coef have no effect without memory. Give policy_kwargs an rnn_type."
            )
        layout = self._policy_arguments()
        if layout.get("option_type") == "territories":
            if 0 < len(frozen) < self.n_options:
                raise ValueError("With option_type='territories', options share their weights. Set freeze_options=True.")
        elif 1 in (self.n_options, layout.get("task_options")):
            for name in _OPTION_SETTINGS:
                if getattr(self, name) != settings.declared(VMOC)[name].default:
                    raise ValueError(f"{name} has no effect where a single option learns the task. Leave it out.")

    def _has_memory(self) -> bool:
        return bool(self._policy_arguments().get("rnn_type"))

    def _buffer_class(self) -> type[OptionReplayBuffer]:
        return OptionSequenceBuffer if self._has_memory() else OptionReplayBuffer

    def _buffer_arguments(self) -> dict[str, Any]:
        if self.policy.belief is None:
            return super()._buffer_arguments()
        windows = {"sequence_length": self._window_length(), "burn_in": self.burn_in}
        return super()._buffer_arguments() | windows | {"state_size": self.policy.belief.memory.state_size}

    def _window_length(self) -> int:
        return _WINDOW if isinstance(self.sequence_length, str) else self.sequence_length

    def _frozen_options(self) -> list[int]:
        frozen = self.freeze_options
        return frozen if isinstance(frozen, list) else list(range(self.n_options * frozen))

    def _build_model(self) -> None:
        if not hasattr(self, "_plan"):
            self._plan = Plan(has_ready_options=bool(self.fixed_options))
        super()._build_model()
        self.policy.freeze_options(self.freeze_options)
        if not hasattr(self, "_option_usage"):
            self._option_usage = (np.arange(self.policy.n_choices) < self.policy.task_options) / self.policy.task_options
            self._switch_rate = self._target_switch_rate()

    def _apply_setting(self, name: str, before: Any) -> None:
        if name == "freeze_options":
            self.policy.freeze_options(self.freeze_options)
        if name == "target_duration":
            # A measured rate that is far from the new target would only push the switch cost further than it must go.
            self._switch_rate = self._target_switch_rate()
        super()._apply_setting(name, before)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_skill_training", "_ignores_rewards"]

    def _target_switch_rate(self) -> float:
        return 1 / (_DURATION if isinstance(self.target_duration, str) else self.target_duration)

    def _delay(self) -> int:
        return 1 + isinstance(self.action_space, spaces.Box) if isinstance(self.policy_delay, str) else self.policy_delay

    def _make_objectives(self) -> list[Objective]:
        policy, weight = self.policy, predictor.WEIGHT if isinstance(self.prediction_coef, str) else self.prediction_coef
        self._skill_training = None
        if policy.skills is not None and policy.chooser is not None:
            choices = (self._frozen_options(), self.target_entropy, self._ignores_rewards)
            self._skill_training = SkillTraining(policy.skills, policy.chooser, policy.task_options - 1, *choices)
        if policy.belief is None or not weight:
            return self._control_objectives()
        return [*self._control_objectives(), Prediction(policy.predictor, policy.belief, weight)]

    def _control_objectives(self) -> list[Objective]:
        controller = self.policy.controller
        if not isinstance(controller, OptionController):
            return control_objectives(controller, self.target_entropy)
        targets = (self.target_entropy, self.target_option_entropy, self._target_switch_rate())
        objective = OBJECTIVES[self.mi_form, self.option_target](controller, *targets)
        return [objective.critic_objective(), objective]

    def _set_input_statistics(self, statistics: Statistics | None) -> None:
        before = self.policy.vec_normalize_statistics
        if self._plan.was_loaded and before is not None and statistics is not None and (before or statistics):
            # Loaded options go on seeing what they were trained on, however a VecNormalize drifts.
            self.policy.upkeep.begin_training()
            for preprocessor in self.policy.preprocessors():
                reuse.change_units(preprocessor, before, statistics)
        super()._set_input_statistics(statistics)

    def set_parameters(self, *args: Any, **kwargs: Any) -> None:
        super().set_parameters(*args, **kwargs)
        if self.policy.skills is not None and (self.policy.skills.keeps_some or self.freeze_options):
            # The weights say which skills their own model had frozen.
            self.policy.freeze_options(self.freeze_options)

    def training_state(self) -> dict[str, Any]:
        own = {"plan": asdict(self._plan), "option_usage": self._option_usage, "switch_rate": self._switch_rate}
        return super().training_state() | own

    def resume_from(self, state: dict[str, Any]) -> None:
        self._plan = Plan(**state["plan"])
        self._option_usage, self._switch_rate = state["option_usage"], state["switch_rate"]
        super().resume_from(state)

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        if self._frozen_options() and not (self._n_updates or self._plan.was_loaded):
            warnings.warn("freeze_options keeps options that have learnt nothing. Call load_options first.", stacklevel=4)
        return super()._setup_learn(*args, **kwargs)

    def _has_head_start(self) -> bool:
        return super()._has_head_start() or self._plan.has_ready_options or self._plan.was_loaded

    def _open_episodes(self) -> OpenEpisodes:
        if self.policy.chooser is None:
            return super()._open_episodes()
        return SkillEpisodes(self.n_envs, self._progress, self.policy, self._plan, self._ignores_rewards)

    def _store_transition(self, replay_buffer: ReplayBuffer, *args: Any, **kwargs: Any) -> None:
        assert self._last_state is not None and self._pending_state is not None
        own, previous, options = self._episodes.behaviors == Behavior.TASK, self._last_state[0], self._pending_state[0]
        if self.num_timesteps > self.learning_starts and self.policy.task_options > 1 and own.any():
            tracked = track_options(self._option_usage, self._switch_rate, previous[own], options[own])
            self._option_usage, self._switch_rate = tracked
        super()._store_transition(replay_buffer, *args, **kwargs)

    def _update_statistics(self, steps: DistinctSteps, weight: int) -> None:
        super()._update_statistics(steps, weight)
        if self._skill_training is not None:
            self._skill_training.update_statistics(self.replay_buffer, self._replay_normalizer, steps, weight)

    def _begin_updates(self) -> None:
        super()._begin_updates()
        if isinstance(controller := self.policy.controller, OptionController):
            # A floor under the shares bounds the bonus for an option that has fallen out of use.
            usage = th.from_numpy(0.99 * self._option_usage[: self.n_options] + 0.01 / self.n_options).float()
            controller.usage.copy_(send(usage, self.device))
            controller.switch_rate.fill_(self._switch_rate)

    def _updates(self, batch_size: int) -> list[tuple[Any, ...]]:
        updates, training = [] if self._ignores_rewards else super()._updates(batch_size), self._skill_training
        if training is not None and (self._ignores_rewards or self._episodes.update_is_due(*WITH_SKILLS)):
            batch = training.sample(self.replay_buffer, self._replay_normalizer, batch_size)
            updates.append((batch, self._plan.skill_updates % self._delay() == 0))
            self._plan.skill_updates += 1
        return updates

    def _prepare_update(self, batch_size: int) -> tuple[Any, ...]:
        with_delayed = self._n_updates % self._delay() == 0
        with_recent = with_delayed and self.mi_form == "information" and self.mi_coef != 0 and self.policy.task_options > 1
        if self.policy.belief is not None:
            batch_size = math.ceil(batch_size / self._window_length())
        samples = self.replay_buffer.sample_to_train(batch_size, self._replay_normalizer, self._favours_new_steps, with_recent)
        return samples, with_delayed

    def _losses(
        self, samples: Any, with_delayed: bool = True, with_explorer: bool = False
    ) -> tuple[Tensor, dict[str, Tensor]]:
        if self._skill_training is not None and isinstance(samples, SkillBatch):
            return self._skill_training.losses(self.policy.encoder, samples, with_delayed)
        return super()._losses(samples, with_delayed, with_explorer)

    def _perceive(self, samples: Any) -> Transitions:
        if self.policy.skills is not None:
            # The task's options learn from every step. One of a skill goes to the option of its number.
            count, stored = self.policy.task_options, {name: getattr(samples, name) for name in _OPTION_FIELDS}
            samples = samples._replace(**map_leaves(lambda k: th.where(k < count, k, (k + 1) % count), stored))
        if self.policy.belief is not None:
            return as_steps(perceive_windows(self.policy.encoder, self.policy.belief, samples))
        return perceive_steps(self.policy.encoder, samples)

    def dump_logs(self) -> None:
        for option, share in enumerate(self._option_usage):
            self.logger.record(f"options/usage_{option}", float(share))
        self.logger.record("options/switch_rate", self._switch_rate)
        self.logger.record("options/mean_duration", 1 / max(self._switch_rate, 1e-4))
        if self.policy.chooser is not None:
            self.logger.record("options/exploring", 1.0 if self._ignores_rewards else self._progress.share())
            self.logger.record("options/chooser_is_active", float(self.policy.chooser.is_active))
        super().dump_logs()

    def learn_options(self, total_timesteps: float, *args: Any, **kwargs: Any) -> "VMOC":
        """Learn the skills without looking at any reward. It takes the arguments of ``learn``.

        :return: This model, which can go on to ``learn`` its task, or be saved for :meth:`load_options`.
        """
        if self._skill_training is None or not len(self._skill_training.learning_skills):
            raise ValueError("learn_options needs skills that are not frozen: option_type='skills' and n_options above 1.")
        self._plan.has_ready_options = True
        self._ignore_rewards(True)
        try:
            return self.learn(total_timesteps, *args, **kwargs)
        finally:
            self._ignore_rewards(False)

    def _ignore_rewards(self, ignores: bool) -> None:
        self._ignores_rewards, self._size_last_seen = ignores, 0
        self._objectives, self._episodes = self._make_objectives(), self._open_episodes()

    def load_options(self, source: "VMOC | PathOrFile") -> "VMOC":
        """Take over what another model's learnt options do. What they are worth belongs to a task, and stays as it is.

        :param source: A model, or a saved one, which holds pickles and must be trusted. It has the same actions,
            ``n_options`` and sizes. Its options must have seen the observations that this model's do, which
            ``option_keys`` can narrow.
        :return: This model.
        """
        if not isinstance(source, VMOC):
            # Loading must neither reseed nor advance the generators of the run in progress.
            with th.random.fork_rng(devices=[]):
                source = VMOC.load(source, device=self.device, seed=None)
        for model in (self, source):
            model.follow_normalizer()
        reuse.check_fit(self.policy, source.policy)
        self._take_layout_of(source.policy)
        reuse.copy_options(self.policy, source.policy)
        self._plan.take_over(Plan(**source.training_state()["plan"]))
        self._apply_setting("freeze_options", self.freeze_options)
        return self

    def _take_layout_of(self, donor: MlpOptionPolicy) -> None:
        """Three arguments decide the options' layers, so a new model that was not given them takes the donor's."""
        undecided = [name for name in _LAYERS if self.policy_kwargs.get(name) in ("auto", None)]
        before, layout = self.policy_layout, {name: getattr(donor, name) for name in undecided}
        if self._n_updates == 0 and any(getattr(self.policy, name) != kind for name, kind in layout.items()):
            try:
                self.rebuild({}, layout)
            except ValueError:
                self.rebuild({}, before)
                raise
            self.follow_normalizer()

    def option_values(
        self, observation: Any, state: State | None = None, episode_start: np.ndarray | None = None
    ) -> np.ndarray:
        """Each option's soft value, in units of return: (options,), or (envs, options) for a batch.

        The arguments are those that ``predict`` would get at this step, with any privileged keys.
        """
        return self.policy.option_values(observation, state, episode_start)
