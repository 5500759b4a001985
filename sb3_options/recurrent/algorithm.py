"""The base of off-policy algorithms with memory."""

import warnings
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.noise import ActionNoise
from torch import Tensor

from sb3_options.common import settings
from sb3_options.common.algorithm import StatefulAlgorithm
from sb3_options.common.policy import State
from sb3_options.recurrent.buffer import SequenceReplayBuffer, SequenceSamples
from sb3_options.recurrent.policy import RecurrentPolicy
from sb3_options.recurrent.update import actor_critic_losses, soft_q_losses, unroll
from sb3_options.support import checks
from sb3_options.support.spaces import map_parts


class RecurrentAlgorithm(StatefulAlgorithm):
    """Trains a :class:`RecurrentPolicy` on windows of steps. ``SVQN`` documents the arguments."""

    _rules = settings.RULES | {
        "sequence_length": checks.whole(1),
        "burn_in": checks.whole(0),
        "store_states": checks.flag,
        "balance_losses": checks.flag,
        "exploration_fraction": checks.number(0, 1),
        "exploration_initial_eps": checks.number(0, 1),
        "exploration_final_eps": checks.number(0, 1),
    }
    _loss_settings: ClassVar[tuple[str, ...]] = ("target_entropy", "balance_losses")
    _buffer_class = SequenceReplayBuffer

    policy: RecurrentPolicy
    sequence_length: int
    burn_in: int
    store_states: bool
    balance_losses: bool
    exploration_fraction: float
    exploration_initial_eps: float
    exploration_final_eps: float

    def _check_settings(self) -> None:
        super()._check_settings()
        needed = (self.burn_in + self.sequence_length + self.n_steps) * self.n_envs
        if self.buffer_size < needed:
            raise ValueError(
                f"burn_in={self.burn_in} plus sequence_length={self.sequence_length} and n_steps={self.n_steps}, for "
                f"{self.n_envs} env(s), do not fit in buffer_size={self.buffer_size}. Raise buffer_size to at least {needed}."
            )
        if isinstance(self.action_space, spaces.Box):
            if self.exploration_initial_eps or self.exploration_final_eps:
                raise ValueError("exploration_initial_eps and exploration_final_eps need Discrete actions. Use action_noise.")
        elif isinstance(net_arch := self.policy_kwargs.get("net_arch"), dict) and "pi" in net_arch:
            unused = "With Discrete actions the Q-network is the policy, so net_arch['pi'] has no effect."
            if "qf" not in net_arch:
                raise ValueError(f"{unused} Give net_arch a 'qf' entry, or as a list.")
            warnings.warn(f"{unused} Only 'qf' is used.", stacklevel=2)

    def _buffer_settings(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("sequence_length", "burn_in", "store_states")}
        return super()._buffer_settings() | own | {"state_size": self.policy.memory.state_size}

    def _setup_model(self) -> None:
        super()._setup_model()
        if self.burn_in and self.policy.rnn_type is None:
            raise ValueError(f"burn_in={self.burn_in} has no effect without memory. Set burn_in=0.")

    @property
    def exploration_rate(self) -> float:
        """The chance of a uniformly random action, as in DQN."""
        progress = 1 - self._current_progress_remaining
        done = 1.0 if progress >= self.exploration_fraction else progress / self.exploration_fraction
        return self.exploration_initial_eps + done * (self.exploration_final_eps - self.exploration_initial_eps)

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        self.policy.exploration_rate.fill_(self.exploration_rate)
        if self.exploration_initial_eps or self.exploration_final_eps:
            self.logger.record("rollout/exploration_rate", self.exploration_rate)
        return super()._sample_action(learning_starts, action_noise, n_envs)

    def _infer(
        self, batch: SequenceSamples, state: Tensor, outputs: Tensor
    ) -> tuple[Tensor, Tensor | float, dict[str, Tensor]]:
        """The beliefs over a batch, any loss that shapes them besides the TD error, and that loss's metrics."""
        return self.policy.belief(outputs), 0.0, {}

    def _losses(self, batch: SequenceSamples, update_normalizer: bool) -> tuple[Tensor, dict[str, Tensor]]:  # type: ignore[override]
        policy = self.policy
        policy.reward_scale.update(batch.rewards, batch.mask)
        if update_normalizer:
            frames = map_parts(lambda part: part[: len(batch.mask)].flatten(0, 1), batch.observations)
            policy.preprocessor.update(frames, batch.mask.flatten())
        beliefs, model_loss, model_metrics = self._infer(batch, *unroll(policy, batch))
        control = (soft_q_losses if policy.discrete else actor_critic_losses)(policy, batch, beliefs, self.target_entropy)
        if self.balance_losses:
            td = control.td / (policy.td_scale.update(control.td) + 1e-8)
        else:
            td = control.td * policy.value_unit().square()
        return td + control.policy + model_loss, {"critic_loss": control.td, **control.metrics, **model_metrics}

    def q_values(self, observation: Any, state: State | None = None, episode_start: np.ndarray | None = None) -> np.ndarray:
        """Each discrete action's soft value, in units of return: (actions,), or (envs, actions) for a batch.

        The arguments are those that ``predict`` would get at this step.
        """
        return self.policy.q_values(observation, state, episode_start)
