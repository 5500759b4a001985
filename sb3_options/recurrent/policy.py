"""The policy of agents with memory: an encoder, a recurrent core, and a Q-network or an actor with critics."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor, nn

from sb3_options.common.policy import State, StatefulPolicy, TensorState
from sb3_options.networks.coefficient import Coefficient
from sb3_options.networks.cores import Memory
from sb3_options.networks.distributions import choose, mask_logits, squashed_action
from sb3_options.networks.layers import DuelingEnsemble, Ensemble, perceptron
from sb3_options.networks.normalization import RunningMean
from sb3_options.recurrent.buffer import NO_ACTION
from sb3_options.recurrent.losses import softmax_policy
from sb3_options.support import checks
from sb3_options.support.spaces import TensorObservation, map_parts


class RecurrentPolicy(StatefulPolicy):
    """A policy that acts on a belief about the hidden state. Its state is ``(recurrent state, previous action)``.

    The previous action is an index from 0 (-1 at an episode's start), or scaled to [-1, 1] (0 at the start).

    :param net_arch: The widths of the layers after the belief: a list, or for ``Box`` actions ``dict(pi=..., qf=...)``.
    :param rnn_type: ``"gru"``, ``"lstm"``, or ``None`` for no memory.
    :param hidden_size: The width of the recurrent core, and of the layer that feeds it.
    :param use_previous_action: Feed the previous action to the core beside the observation.
    :param kwargs: See :class:`~sb3_options.common.policy.StatefulPolicy`. The algorithm passes ``ent_coef`` itself.
    """

    exploration_rate: Tensor
    action_codes: Tensor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        net_arch: list[int] | dict[str, list[int]] | None = None,
        rnn_type: str | None = "gru",
        hidden_size: int = 64,
        use_previous_action: bool = True,
        ent_coef: float | str = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **kwargs)
        self.net_arch = checks.architecture(net_arch, {"pi": [64, 64], "qf": [64, 64]})
        self.rnn_type = checks.optional(checks.choice("gru", "lstm"))("rnn_type", rnn_type)
        self.hidden_size = checks.whole(1)("hidden_size", hidden_size)
        self.use_previous_action = checks.flag("use_previous_action", use_previous_action)
        self.ent_coef = ent_coef
        self.temperature = Coefficient(ent_coef, initial=0.1)
        self.td_scale = RunningMean(window=100)
        self.register_buffer("exploration_rate", th.zeros(()))
        self.register_buffer("action_codes", th.arange(self.action_size), persistent=False)

        self.features_extractor = self.make_features_extractor()
        inputs = self.features_extractor.features_dim + self.action_size * self.use_previous_action
        self.embedding = nn.Sequential(nn.Linear(inputs, self.hidden_size), self.activation_fn())
        self.memory = Memory(self.hidden_size, self.hidden_size, self.rnn_type, self.activation_fn)
        # cuDNN differentiates a recurrent layer only in training mode.
        self._mode_dependent.append(self.memory)
        belief_dim = self._build_belief()
        layers = (self.net_arch["qf"], self.activation_fn, self.layer_norm)
        self.critic: Ensemble
        if self.discrete:
            self.critic = DuelingEnsemble(self.n_critics, belief_dim, self.action_size + 1, *layers)
        else:
            self.critic = Ensemble(self.n_critics, belief_dim + self.action_size, 1, *layers)
        self.critic_target = self._make_target(self.critic)
        if not self.discrete:
            self.actor = perceptron(belief_dim, 2 * self.action_size, self.net_arch["pi"], self.activation_fn)
        self._finish(lr_schedule)

    def _build_belief(self) -> int:
        """Add the networks that :meth:`belief` needs, and return the belief's size."""
        return self.hidden_size

    def belief(self, outputs: Tensor) -> Tensor:
        """What the agent acts on, given the recurrent core's outputs."""
        return outputs

    def initial_state(self, n_envs: int) -> State:
        no_action = np.full(n_envs, NO_ACTION, np.int64) if self.discrete else np.zeros((n_envs, self.action_size), np.float32)
        return np.zeros((n_envs, self.memory.state_size), np.float32), no_action

    def with_action(self, state: State, actions: np.ndarray) -> State:
        return state[0], actions

    def encode_actions(self, actions: Tensor) -> Tensor:
        """Actions as network inputs: (..., 1) indices become one-hot codes, and "no action" becomes zeros."""
        return (actions == self.action_codes).float() if self.discrete else actions

    def embed(self, observations: TensorObservation, previous_actions: Tensor) -> Tensor:
        """The recurrent core's inputs, from (time, batch, ...) observations and previous actions."""
        frames = self.preprocessor(map_parts(lambda part: part.flatten(0, 1), observations))
        features = self.features_extractor(frames).unflatten(0, previous_actions.shape[:2])
        if self.use_previous_action:
            features = th.cat([features, self.encode_actions(previous_actions)], dim=-1)
        return self.embedding(features)

    def observe(self, observations: TensorObservation, previous_actions: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The core's outputs over a sequence, and its last state. Acting and training both come through here."""
        return self.memory(self.embed(observations, previous_actions), state)

    def _observe_one(self, observation: TensorObservation, state: TensorState) -> tuple[Tensor, Tensor]:
        previous_action = state[1][None, :, None] if self.discrete else state[1][None]
        outputs, memory = self.observe(map_parts(lambda part: part[None], observation), previous_action, state[0])
        return self.belief(outputs[0]), memory

    def _q_values(self, belief: Tensor) -> Tensor:
        return self.critic(belief).mean(0) * self.value_unit()

    def step(
        self, observation: TensorObservation, state: TensorState, deterministic: bool, action_masks: Tensor | None = None
    ) -> tuple[Tensor, TensorState]:
        belief, memory = self._observe_one(observation, state)
        if not self.discrete:
            actions = squashed_action(self.actor(belief), deterministic)
        elif deterministic:
            actions = mask_logits(self.critic(belief).mean(0), action_masks).argmax(-1)
        else:
            log_probs = softmax_policy(self._q_values(belief), self.temperature(self.reward_scale()), action_masks)
            greedy = th.rand_like(log_probs[:, :1]) >= self.exploration_rate
            actions = choose(mask_logits(log_probs * greedy, action_masks))
        return actions, (memory, actions.clone())

    @th.no_grad()
    def q_values(self, observation: Any, state: State | None = None, episode_start: np.ndarray | None = None) -> np.ndarray:
        """Each discrete action's soft value, in units of return: (actions,), or (envs, actions) for a batch.

        The arguments are those that ``predict`` would get at this step.
        """
        if not self.discrete:
            raise ValueError(f"q_values gives one value per action, so it needs Discrete actions, not {self.action_space}.")
        tensors, tensor_state, vectorized = self._inputs(observation, state, episode_start)
        values = self._q_values(self._observe_one(tensors, tensor_state)[0])
        return (values if vectorized else values[0]).cpu().numpy()
