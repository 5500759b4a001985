"""The base of off-policy algorithms with memory."""

import math
import warnings
from typing import Annotated, Any, ClassVar

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv
from torch import Tensor

from sb3_options.common import settings
from sb3_options.common.off_policy import ReplayAlgorithm
from sb3_options.common.policy import State
from sb3_options.learner.assembly import control_objectives
from sb3_options.learner.objective import Objective, Transitions
from sb3_options.learner.perception import echo_states, perceive_windows
from sb3_options.learner.q_learning import Traces
from sb3_options.networks.controllers import QController
from sb3_options.replay.samplers import random_envs
from sb3_options.replay.views import DistinctSteps, SequenceSamples
from sb3_options.support import checks
from sb3_options.support.spaces import ObservationLayout
from sb3_options.svqn.buffer import SequenceReplayBuffer
from sb3_options.svqn.definition import Definition
from sb3_options.svqn.dropout import FrameDropout, droppable_keys
from sb3_options.svqn.recurrent_policy import CnnPolicy, MultiInputPolicy, RecurrentPolicy

#: With ``Box`` actions, the critics have this many updates for each of the actor's.
_POLICY_DELAY = 2
#: The steps that each of ``batch_size`` windows stands for with ``sequence_length="auto"``.
_USUAL_WINDOW = 16
#: For each word that ``sequence_length`` takes: the share of the stored steps that a window from their episode's start is
#: to reach, its most steps, and the strides in which it changes, since every new length has to be recorded anew.
_WINDOWS = {"auto": (0.9, _USUAL_WINDOW, 2), "episode": (1.0, 1024, 8)}
#: The windows that an echo's statistics are taken from.
_ECHO_SAMPLE = 32
#: The decay of the weights that read an echo, as AdamW's ``weight_decay``.
_ECHO_DECAY = 10.0
#: The largest share of a window's images that ``frame_dropout="auto"`` hides.
_FRAME_DROPOUT = 0.9
#: With ``gamma="auto"``: the usual discount, and on a grid the first horizon and the updates in which it gains a step.
_DISCOUNT, _FIRST_HORIZON, _UPDATES_PER_STEP = 0.99, 10, 2000


def _window(name: str, value: Any) -> int | str:
    return checks.choice(*_WINDOWS)(name, value) if isinstance(value, str) else settings.window_length(name, value)


class RecurrentAlgorithm(ReplayAlgorithm):
    """Soft Q-learning, or SAC for ``Box`` actions, on a belief and windows of steps. ``SVQN`` documents the arguments."""

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": RecurrentPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }

    #: A baseline has one.
    definition: ClassVar[Definition | None] = None
    policy: RecurrentPolicy
    replay_buffer: SequenceReplayBuffer
    gamma: Any
    sequence_length: int | str
    burn_in: int
    store_states: bool
    core_rate: float
    frame_dropout: float | str
    balance_losses: bool
    exploration_fraction: float
    exploration_initial_eps: float
    exploration_final_eps: float

    #: The last value of the exploration schedule.
    _scheduled_rate: float | None = None
    #: What a word for ``sequence_length`` stands for at present.
    _episode_window = _USUAL_WINDOW

    def __init__(
        self,
        policy: str | type[RecurrentPolicy],
        env: GymEnv | str,
        learning_rate: settings.DecayingRate = "auto",
        buffer_size: settings.BufferSize = "auto",
        learning_starts: settings.WarmUp = "auto",
        batch_size: settings.ReplayBatchSize = "auto",
        tau: settings.Tau = "auto",
        gamma: Annotated[float | str, checks.auto_or(checks.number(0, 1)), settings.FOR_BUFFER] = "auto",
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
        sequence_length: Annotated[int | str, _window, settings.FOR_BUFFER] = "auto",
        burn_in: Annotated[int, settings.burn_in, settings.FOR_BUFFER] = 0,
        store_states: settings.BufferFlag = True,
        core_rate: settings.Fraction = 1.0,
        frame_dropout: Annotated[float | str, checks.auto_or(checks.number(0, 1))] = "auto",
        balance_losses: settings.Flag = True,
        exploration_fraction: settings.Fraction = 0.1,
        exploration_initial_eps: settings.Fraction = 0.0,
        exploration_final_eps: settings.Fraction = 0.0,
        max_grad_norm: settings.GradientNorm = 10.0,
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
        # An image is dear, so each is replayed eight times, as in DQN.
        for_images = {"batch_size": 8, "train_freq": max(16 // self.n_envs, 1), "tau": 0.02}
        layout = ObservationLayout(self.observation_space)
        own: dict[str, Any] = for_images if layout.has_images else {"batch_size": 16, "train_freq": 4, "tau": 0.1}
        if isinstance(self.action_space, spaces.Box) or not layout.grid_shapes:
            own["gamma"] = _DISCOUNT
        return super().automatic_settings() | own

    def _discount(self) -> float:
        """``gamma`` at present. On a grid, "auto" has a horizon that grows.

        At the usual discount a wasted step costs a hundredth of the value, which is less than a young network's error on so
        many inputs. The values then level out, and the policy turns on the spot.
        """
        horizon = _FIRST_HORIZON + self._n_updates / _UPDATES_PER_STEP
        return min(1 - 1 / horizon, _DISCOUNT) if self.gamma == "auto" else self.gamma

    def _policy_arguments(self) -> dict[str, Any]:
        return ({} if self.definition is None else self.definition.policy_arguments()) | super()._policy_arguments()

    def _check_settings(self) -> None:
        if self.definition is not None:
            self.definition.check(self.algorithm_name, self.action_space, vars(self) | self._policy_arguments())
        super()._check_settings()
        needed = self.n_envs * (
            self.burn_in + sum(1 if isinstance(one, str) else one for one in (self.sequence_length, self.n_steps))
        )
        if self.buffer_size < needed:
            raise ValueError(
                f"burn_in={self.burn_in} plus sequence_length={self.sequence_length} and n_steps={self.n_steps}, for "
                f"{self.n_envs} env(s), do not fit in buffer_size={self.buffer_size}. Raise buffer_size to at least {needed}."
            )
        has_actor = isinstance(self.action_space, spaces.Box) or self._policy_arguments().get("privileged_keys")
        if has_actor and (self.exploration_initial_eps or self.exploration_final_eps):
            raise ValueError(
                "exploration_initial_eps and exploration_final_eps need Discrete actions and no privileged_keys. "
                "For Box actions, use action_noise."
            )
        if self.burn_in and self._policy_arguments().get("rnn_type", "gru") is None:
            raise ValueError(f"burn_in={self.burn_in} has no effect without memory. Set burn_in=0.")
        is_categorical = isinstance(self.action_space, spaces.Box) and self._policy_arguments().get("critic_type") != "scalar"
        if is_categorical and not self.balance_losses:
            raise ValueError("balance_losses=False puts the TD loss in units of reward, so it needs critic_type='scalar'.")

    def _build_policy(self) -> None:
        super()._build_policy()
        net_arch = self.policy_kwargs.get("net_arch")
        if isinstance(self.policy.controller, QController) and isinstance(net_arch, dict) and "pi" in net_arch:
            unused = "With Discrete actions the Q-network is the policy, so net_arch['pi'] has no effect."
            if "qf" not in net_arch:
                raise ValueError(f"{unused} Give net_arch a 'qf' entry, or as a list.")
            warnings.warn(f"{unused} Only 'qf' is used.", stacklevel=2)

    def _buffer_class(self) -> type[SequenceReplayBuffer]:
        return SequenceReplayBuffer

    def _buffer_arguments(self) -> dict[str, Any]:
        arguments = super()._buffer_arguments() | {"state_size": self.policy.belief.memory.state_size}
        arguments["gamma"] = self._discount()
        if self.policy.use_changes:
            arguments["with_previous_frame"] = True
        if self.policy.belief.echo is not None:
            arguments["past_keys"] = self.policy.belief.echo.keys
        return arguments | ({"sequence_length": self._episode_window} if isinstance(self.sequence_length, str) else {})

    def _make_objectives(self) -> list[Objective]:
        if self.frame_dropout not in (0, "auto") and not droppable_keys(seen := self.policy.acting_layout):
            raise ValueError(f"frame_dropout needs images or Box observations, not {seen.space}. Leave it out.")
        return control_objectives(self.policy.controller, self.target_entropy, self._weigh_critic_loss, self._traces)

    @property
    def _traces(self) -> Traces | None:  # type: ignore[override]
        if self.n_steps != "auto":
            return None
        # Images get few updates, and a policy that is still learning to see would cut nearly every trace.
        return Traces.UNCUT if self.policy.layout.has_images else Traces.TREE_BACKUP

    @property
    def _favours_new_steps(self) -> bool:
        """While the return climbs, new steps show the most. In a stall, a Q-network needs all of them to average out noise."""
        return super()._favours_new_steps or np.random.random() > self._progress.stall()

    def _weigh_critic_loss(self, loss: Tensor) -> Tensor:
        """Relative to its running mean, or else in units of reward squared."""
        if self.balance_losses:
            return loss / (self.policy.belief.td_scale.update(loss) + 1e-8)
        return loss * self.policy.controller.value_unit().square()

    def _update_statistics(self, steps: DistinctSteps, weight: int) -> None:
        super()._update_statistics(steps, weight)
        buffer, echo = self.replay_buffer, self.policy.belief.echo
        if isinstance(self.sequence_length, str):
            share, longest, stride = _WINDOWS[self.sequence_length]
            length = min(np.quantile(buffer.episode_steps[: buffer.size()], share) + 1, longest)
            buffer.sequence_length = self._episode_window = math.ceil(length / stride) * stride
        if echo is not None:
            rows = np.random.randint(buffer.size(), size=_ECHO_SAMPLE)
            windows = buffer.windows(rows, random_envs(buffer, rows), self._replay_normalizer)
            states = echo_states(self.policy.encoder, echo, windows)[: len(windows.mask)]
            echo.scale.take_in(states[windows.mask > 0], weight)

    def _prepare_update(self, batch_size: int) -> tuple[Any, ...]:
        buffer = self.replay_buffer
        buffer.whole_episodes = self.sequence_length == "episode"
        if self.sequence_length == "auto":
            # Short episodes would leave most of a batch as padding.
            batch_size = batch_size * _USUAL_WINDOW // buffer.sequence_length
        samples = buffer.sample_to_train(batch_size, self._replay_normalizer, self._favours_new_steps)
        return samples, not isinstance(self.action_space, spaces.Box) or self._n_updates % _POLICY_DELAY == 0

    def _begin_updates(self) -> None:
        super()._begin_updates()
        if self.gamma == "auto":
            self.replay_buffer.gamma = self._discount()
            self.logger.record("train/gamma", self.replay_buffer.gamma)
        if (echo := self.policy.belief.echo) is not None:
            echo.decay.fill_(min(_ECHO_DECAY * self.policy.optimizer.param_groups[0]["lr"], 1.0))

    def _take_step(self, arguments: tuple[Any, ...]) -> tuple[tuple[str, ...], Tensor]:
        belief = self.policy.belief
        # Taking back part of the step lowers the rate under any optimiser and schedule, and leaves its saved state as it is.
        slowed = [(weight.data, weight.data.clone()) for weight in belief.memory.parameters()] if self.core_rate < 1 else []
        names, values = super()._take_step(arguments)
        for weight, before in slowed:
            weight.lerp_(before, 1 - self.core_rate)
        if belief.echo is not None:
            # What the data do not keep asking for fades, or the echo's hundreds of inputs would fit their noise.
            belief.echo.recall.weight.data.mul_(1 - belief.echo.decay * values.isfinite().all())
        return names, values

    def _perceive(self, samples: SequenceSamples) -> Transitions:
        policy, share = self.policy, self.frame_dropout
        if isinstance(share, str):
            share = _FRAME_DROPOUT if policy.rnn_type and policy.acting_layout.has_images else 0.0
        keys = droppable_keys(policy.acting_layout)
        dropout = FrameDropout(policy.encoder.preprocessor, keys, share, sparing=self.frame_dropout == "auto")
        return perceive_windows(policy.encoder, policy.belief, samples, dropout if share else None)

    @property
    def exploration_rate(self) -> float:
        """The chance of a uniformly random action. As in DQN it can be set, and holds until the schedule next moves."""
        self._follow_schedule()
        return float(getattr(self.policy.controller, "exploration_rate", 0.0))

    @exploration_rate.setter
    def exploration_rate(self, rate: float) -> None:
        rate = checks.number(0, 1)("exploration_rate", rate)
        self._follow_schedule()
        if isinstance(self.policy.controller, QController):
            self.policy.controller.exploration_rate.fill_(rate)
        elif rate:
            raise ValueError("exploration_rate needs Discrete actions. Use action_noise.")

    def _follow_schedule(self) -> None:
        progress = 1 - self._current_progress_remaining
        done = 1.0 if progress >= self.exploration_fraction else progress / self.exploration_fraction
        rate = self.exploration_initial_eps + done * (self.exploration_final_eps - self.exploration_initial_eps)
        if rate != self._scheduled_rate and isinstance(self.policy.controller, QController):
            self.policy.controller.exploration_rate.fill_(rate)
        self._scheduled_rate = rate

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        self._follow_schedule()
        if self.exploration_initial_eps or self.exploration_final_eps:
            self.logger.record("rollout/exploration_rate", self.exploration_rate)
        return super()._sample_action(learning_starts, action_noise, n_envs)

    def training_state(self) -> dict[str, Any]:
        return super().training_state() | {"scheduled_rate": self._scheduled_rate}

    def resume_from(self, state: dict[str, Any]) -> None:
        super().resume_from(state)
        self._scheduled_rate = state.get("scheduled_rate")

    def belief(self, observation: Any, state: State | None = None, episode_start: np.ndarray | None = None) -> np.ndarray:
        """What the agent makes of its episode up to this observation, and acts on: (size,), or (envs, size) for a batch.

        The arguments are those that ``predict`` would get at this step.
        """
        return self.policy.belief_at(observation, state, episode_start)

    def q_values(self, observation: Any, state: State | None = None, episode_start: np.ndarray | None = None) -> np.ndarray:
        """Each discrete action's soft value, in units of return: (actions,), or (envs, actions) for a batch.

        The arguments are those that ``predict`` would get at this step.
        """
        return self.policy.q_values(observation, state, episode_start)
