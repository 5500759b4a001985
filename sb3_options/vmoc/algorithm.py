"""The VMOC algorithm."""

import math
from typing import Annotated, Any, ClassVar

import numpy as np
import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from stable_baselines3.common.utils import FloatSchedule, update_learning_rate

from sb3_options.common import settings
from sb3_options.common.algorithm import StatefulAlgorithm
from sb3_options.common.policy import State
from sb3_options.networks.option_controller import CategoricalOptionController
from sb3_options.objectives.base import Objective, Transitions
from sb3_options.objectives.perception import perceive_steps
from sb3_options.replay.returns import LONGEST_RETURN, largest_return, terminating_share
from sb3_options.replay.views import OptionSamples
from sb3_options.support import checks
from sb3_options.support.files import PathOrFile
from sb3_options.vmoc.backups import CategoricalBackup, OptionValueBackup
from sb3_options.vmoc.buffer import OptionReplayBuffer
from sb3_options.vmoc.paper import OBJECTIVES
from sb3_options.vmoc.policies import CnnOptionPolicy, MlpOptionPolicy, MultiInputOptionPolicy
from sb3_options.vmoc.single import SingleOptionObjective
from sb3_options.vmoc.statistics import track_options

#: Observation statistics move slowly, so one batch in this many is enough for them.
_NORMALIZER_INTERVAL = 8
#: The steps that an option lasts with ``target_duration="auto"``.
_DURATION = 8.0
#: ``learning_rate="auto"`` starts at the first, and with a categorical critic falls to the second over so many updates.
_FIRST_RATE, _LAST_RATE, _DECAY_UPDATES = 1e-3, 3e-4, 100_000
#: The updates between two surveys of a small buffer's returns.
_SURVEY_INTERVAL = 100
#: ``n_steps="auto"`` where episodes mostly end by the task's own rule. Longer returns bring the news of an ending back
#: sooner. Where there is none, they only add the noise of older policies.
_STEPS_BEFORE_ENDINGS = 3


class VMOC(StatefulAlgorithm):
    """Variational Markovian Option Critic: off-policy, maximum-entropy learning of options (skills).

    Each of the four coefficients is a number in units of reward, ``"auto"`` to tune it, or ``"auto_0.1"`` to tune
    it from 0.1.

    :param policy: ``MlpOptionPolicy``, ``CnnOptionPolicy`` or ``MultiInputOptionPolicy``; SB3's plain names work too.
    :param env: The environment to learn from, or its Gymnasium id.
    :param learning_rate: The learning rate of every network, or a function of the progress remaining (1 to 0).
        ``"auto"`` is 1e-3, and with a categorical critic falls to 3e-4 over the first 100,000 updates.
    :param buffer_size: The size of the replay buffer, in transitions.
    :param learning_starts: How many steps of random actions come before learning.
    :param batch_size: The number of transitions in a gradient step.
    :param tau: How far the target networks move in an update, from 0 to 1.
    :param gamma: The discount factor.
    :param train_freq: Train every so many steps, or give a pair such as ``(2, "episode")``.
    :param gradient_steps: The gradient steps after each rollout; -1 for one per transition collected.
    :param action_noise: Noise added to ``Box`` actions while collecting.
    :param replay_buffer_class: A subclass of :class:`OptionReplayBuffer`.
    :param replay_buffer_kwargs: Passed to the replay buffer.
    :param optimize_memory_usage: Observations are stored once with either value.
    :param n_steps: The number of rewards summed before bootstrapping. ``"auto"`` is 1, but 3 with a categorical critic
        while most stored steps are from episodes that terminated.
    :param ent_coef: The action policy's temperature.
    :param target_update_interval: Update the target networks every so many gradient steps.
    :param target_entropy: The action entropy that a tuned ``ent_coef`` aims at, in nats.
    :param n_options: The number of options.
    :param option_ent_coef: The option policy's temperature.
    :param target_option_entropy: The option entropy that a tuned ``option_ent_coef`` aims at, in nats.
    :param mi_coef: The weight of the mutual information, which keeps options in use and distinct.
    :param switch_cost: The cost of changing option, which makes options last. Only a fixed one counts in the values.
    :param target_duration: The mean length of an option, in steps, that a tuned ``switch_cost`` aims at; ``"auto"`` is 8.
    :param mi_form: ``"information"`` for I(option; state, action), or ``"posterior"`` for the paper's ``f``.
    :param option_target: Teach the option critic from a ``"fresh"`` action, or the ``"replayed"`` one as in the paper.
    :param freeze_options: Keep what each option does, and learn only which one to run. See :meth:`load_options`.
    :param policy_delay: Update the action critic so many times for each update of the other networks. ``"auto"`` is 2 with a
        categorical critic, and 1 otherwise.
    :param max_grad_norm: Clip the gradient's norm to this, or ``None``.
    :param compile_update: Run the losses through ``torch.compile``, and on CUDA as a CUDA graph. It is meant for a GPU.
    :param record_update: On a CPU, replay acting and the update from a recording, which is faster and changes only rounding.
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
    _buffer_class = OptionReplayBuffer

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
    freeze_options: bool
    policy_delay: int | str

    #: What ``n_steps="auto"`` stands for at present.
    _automatic_steps = 1

    def __init__(
        self,
        policy: str | type[MlpOptionPolicy],
        env: GymEnv | str,
        learning_rate: Annotated[float | Schedule | str, checks.auto_or(settings.learning_rate)] = "auto",
        buffer_size: settings.Count = 1_000_000,
        learning_starts: settings.Steps = 1000,
        batch_size: settings.BatchSize = 128,
        tau: settings.Tau = 0.01,
        gamma: settings.Gamma = 0.99,
        train_freq: settings.TrainFrequency = 1,
        gradient_steps: settings.GradientSteps = 1,
        action_noise: settings.Noise = None,
        replay_buffer_class: settings.BufferClass = None,
        replay_buffer_kwargs: settings.Keywords = None,
        optimize_memory_usage: settings.BufferFlag = False,
        n_steps: Annotated[int | str, checks.auto_or(settings.horizon), settings.FOR_BUFFER] = "auto",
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
        freeze_options: settings.Flag = False,
        policy_delay: Annotated[int | str, checks.auto_or(checks.whole(1))] = "auto",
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

    def _check_settings(self) -> None:
        super()._check_settings()
        settings.check_target("target_option_entropy", self.target_option_entropy, "option_ent_coef", self.option_ent_coef)
        settings.check_target("target_duration", self.target_duration, "switch_cost", self.switch_cost)
        if self.freeze_options and self.target_entropy != "auto":
            raise ValueError(f"target_entropy={self.target_entropy} has no effect with freeze_options=True. Leave it out.")
        if not isinstance(self.target_option_entropy, str):
            checks.number(0, math.log(self.n_options))("target_option_entropy", self.target_option_entropy)

    def _build_model(self) -> None:
        super()._build_model()
        self.policy.freeze_options(self.freeze_options)
        if not hasattr(self, "_option_usage"):
            self._option_usage = np.full(self.n_options, 1 / self.n_options)
            self._switch_rate = self._target_switch_rate()

    def _apply_setting(self, name: str, before: Any) -> None:
        if name == "freeze_options":
            self.policy.freeze_options(self.freeze_options)
        if name == "target_duration":
            # A measured rate that is far from the new target would only push the switch cost further than it must go.
            self._switch_rate = self._target_switch_rate()
        super()._apply_setting(name, before)

    def _target_switch_rate(self) -> float:
        return 1 / (_DURATION if isinstance(self.target_duration, str) else self.target_duration)

    @property
    def _categorical(self) -> bool:
        return self.policy.critic_type == "categorical"

    def _make_objectives(self) -> list[Objective]:
        controller, target_entropy = self.policy.controller, self.target_entropy
        if self._categorical and target_entropy == "auto":
            target_entropy = -controller.head.size / 2
        if self._categorical and self.n_options == 1 and self.option_target == "fresh":
            return [CategoricalBackup(controller), SingleOptionObjective(controller, target_entropy)]
        targets = (target_entropy, self.target_option_entropy, self._target_switch_rate())
        objective = OBJECTIVES[self.mi_form, self.option_target](controller, *targets)
        backup = CategoricalBackup(controller) if self._categorical else OptionValueBackup(controller, objective.merge_twins)
        return [backup, objective]

    def _setup_lr_schedule(self) -> None:
        self.lr_schedule = FloatSchedule(_FIRST_RATE if self.learning_rate == "auto" else self.learning_rate)

    def _update_learning_rate(self, optimizers: Any) -> None:
        if self.learning_rate != "auto" or not self._categorical:
            return super()._update_learning_rate(optimizers)
        # It follows the updates and not the progress, so it goes on smoothly when a run is extended.
        rate = _FIRST_RATE + (_LAST_RATE - _FIRST_RATE) * min(self._n_updates / _DECAY_UPDATES, 1.0)
        self.logger.record("train/learning_rate", rate)
        update_learning_rate(optimizers, rate)

    def _buffer_arguments(self) -> dict[str, Any]:
        return super()._buffer_arguments() | {"n_steps": self._horizon()}

    def _horizon(self) -> int:
        return self._automatic_steps if isinstance(self.n_steps, str) else self.n_steps

    def _store_transition(self, replay_buffer: ReplayBuffer, *args: Any, **kwargs: Any) -> None:
        assert self._last_state is not None and self._pending_state is not None
        previous, options = self._last_state[0], self._pending_state[0]
        super()._store_transition(replay_buffer, *args, **kwargs)
        if self.num_timesteps > self.learning_starts and self.n_options > 1:
            self._option_usage, self._switch_rate = track_options(self._option_usage, self._switch_rate, previous, options)

    def _prepare_update(self, batch_size: int) -> tuple[Any, ...]:
        policy, buffer = self.policy, self.replay_buffer
        if isinstance(policy.controller, CategoricalOptionController):
            self._survey_returns(policy.controller)
        has_territories = self.mi_form == "information" and self.mi_coef != 0 and self.n_options > 1
        samples = (buffer.sample_with_recent if has_territories else buffer.sample)(batch_size, self._replay_normalizer)
        if self._normalizes_observations() and not self.freeze_options and self._n_updates % _NORMALIZER_INTERVAL == 0:
            policy.encoder.preprocessor.update(samples.observations, weight=_NORMALIZER_INTERVAL)
        if self.n_options > 1:
            # A floor under the shares bounds the bonus for an option that has fallen out of use.
            policy.controller.usage.copy_(th.from_numpy(0.99 * self._option_usage + 0.01 / self.n_options))
            policy.controller.switch_rate.fill_(self._switch_rate)
        delay = 1 + self._categorical if isinstance(self.policy_delay, str) else self.policy_delay
        return samples, self._n_updates % delay == 0

    def _survey_returns(self, controller: CategoricalOptionController) -> None:
        """Now and then, fit the critic's atoms and the number of steps in a target to the buffer's episodes."""
        buffer = self.replay_buffer
        # A survey reads the whole buffer, so a large one is surveyed less often.
        if self._n_updates % (_SURVEY_INTERVAL * (1 + buffer.size() * buffer.n_envs // 100_000)) == 0:
            bonus = controller.largest_bonus() / max(1 - self.gamma, 1 / LONGEST_RETURN)
            largest = largest_return(buffer, self._replay_normalizer) + bonus
            # A sudden change of unit would spoil the values that the critic has, so it shrinks slowly.
            controller.largest_return.fill_(max(largest, 0.99 * float(controller.largest_return)))
            self._automatic_steps = _STEPS_BEFORE_ENDINGS if terminating_share(buffer) > 0.5 else 1
        buffer.n_steps = self._horizon()

    def _perceive(self, samples: OptionSamples) -> Transitions:
        return perceive_steps(self.policy.encoder, samples)

    def dump_logs(self) -> None:
        for option, share in enumerate(self._option_usage):
            self.logger.record(f"options/usage_{option}", float(share))
        self.logger.record("options/switch_rate", self._switch_rate)
        self.logger.record("options/mean_duration", 1 / max(self._switch_rate, 1e-4))
        super().dump_logs()

    def predict(  # type: ignore[override]
        self,
        observation: Any,
        state: State | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
        option: int | np.ndarray | None = None,
    ) -> tuple[np.ndarray, State]:
        """Choose an option and an action. Nothing in the model changes: pass the returned state to the next call.

        :param observation: One observation, or one per env.
        :param state: What the last call returned; ``None`` at the start.
        :param episode_start: For each env, whether its episode starts here, which ends its option.
        :param deterministic: Take the likeliest option and action instead of drawing them.
        :param action_masks: For each env and discrete action, whether the action is legal.
        :param option: Force this option: one for all envs, or one for each.
        :return: The action and the next state, whose first entry is each env's running option.
        """
        return self.policy.predict(observation, state, episode_start, deterministic, action_masks, option)

    def load_options(self, source: "VMOC | PathOrFile") -> "VMOC":
        """Take over another model's options: its embeddings, its action policy, and how it reads observations.

        The option policy and the critics, which belong to a task, stay as they are.

        :param source: A model or a saved one, with the same spaces, ``n_options`` and action policy's sizes.
        :return: This model.
        """
        donor = source if isinstance(source, VMOC) else _load_quietly(source, self.device)
        for name in ("observation_space", "action_space", "n_options"):
            if getattr(donor, name) != getattr(self, name):
                raise ValueError(f"The options have {name}={getattr(donor, name)}. Build this model with the same.")
        # The kind of critic decides the action policy's layers too, so a new model that was not given one takes the donor's.
        undecided = self._n_updates == 0 and self.policy_kwargs.get("critic_type", "auto") == "auto"
        if undecided and donor.policy.critic_type != self.policy.critic_type:
            self.policy_layout = {"critic_type": donor.policy.critic_type}
            self._setup_model()
        self.policy.copy_options(donor.policy)
        return self

    def option_values(self, observation: Any) -> np.ndarray:
        """Each option's soft value, in units of return: (options,), or (envs, options) for a batch."""
        return self.policy.option_values(observation)


def _load_quietly(path: PathOrFile, device: th.device) -> VMOC:
    """Load a model without reseeding or advancing the generators of the run in progress."""
    with th.random.fork_rng(devices=[]):
        return VMOC.load(path, device=device, seed=None)
