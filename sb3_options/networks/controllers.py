"""Controllers: they turn features or beliefs into actions, and hold the critics that judge those."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import torch as th
from torch import Tensor, nn

from sb3_options.networks.coefficient import Coefficient
from sb3_options.networks.distributions import Categorical
from sb3_options.networks.heads import ActionHead, DiscreteHead
from sb3_options.networks.layers import DuelingEnsemble, Ensemble, perceptron, target_of
from sb3_options.networks.normalization import RewardScale

#: Critics predict values in units of this many typical rewards, which keeps their outputs near 1.
_VALUE_UNIT = 10.0


class Layers(NamedTuple):
    """How a controller's networks are built. The policies document these settings."""

    net_arch: dict[str, list[int]]
    activation_fn: type[nn.Module]
    n_critics: int
    layer_norm: bool
    #: The number of features that only the critics get, after the others.
    n_privileged: int = 0


class Controller(nn.Module, ABC):
    """The base of maximum-entropy controllers, with the temperature and the scale of rewards."""

    def __init__(self, head: ActionHead, ent_coef: float | str) -> None:
        super().__init__()
        self.head = head
        self.reward_scale = RewardScale()
        self.temperature = Coefficient(ent_coef, initial=0.1)

    def coefficients(self) -> dict[str, Coefficient]:
        """Each coefficient, by the name of its setting."""
        return {"ent_coef": self.temperature}

    def value_unit(self) -> Tensor:
        """The return that a critic's output of 1 stands for."""
        return self.reward_scale() * _VALUE_UNIT

    def initial_state(self, n_envs: int) -> tuple[np.ndarray, ...]:
        """What the controller itself carries from step to step, at an episode's start."""
        return ()

    @abstractmethod
    def act(
        self, features: Tensor, state: tuple[Tensor, ...], deterministic: bool, action_masks: Tensor | None
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        """The actions and the controller's next state."""


def softmax_policy(head: DiscreteHead, q_values: Tensor, temperature: Tensor, action_masks: Tensor | None) -> Categorical:
    """Soft Q-learning's policy. At a temperature of 0 it is greedy."""
    logits = head.advantages(q_values, action_masks) / temperature.clamp(min=1e-20)
    # The floor keeps probabilities out of the denormal range, in which processors are slow.
    return head.distribution(logits.clamp(-50.0, 0.0), action_masks)


class QController(Controller):
    """Twin Q-networks whose softmax is the policy, for discrete actions."""

    head: DiscreteHead
    #: The chance of a uniformly random action.
    exploration_rate: Tensor

    def __init__(self, n_features: int, head: ActionHead, layers: Layers, ent_coef: float | str) -> None:
        super().__init__(head, ent_coef)
        self.register_buffer("exploration_rate", th.zeros(()))
        hidden = (layers.net_arch["qf"], layers.activation_fn, layers.layer_norm)
        self.critic = DuelingEnsemble(layers.n_critics, n_features, head.size + 1, *hidden)
        self.critic_target = target_of(self.critic)

    def q_values(self, features: Tensor) -> Tensor:
        """Each action's soft value, in units of return: (batch, actions)."""
        return self.critic(features).mean(0) * self.value_unit()

    def act(
        self, features: Tensor, state: tuple[Tensor, ...], deterministic: bool, action_masks: Tensor | None
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        if deterministic:
            return self.head.act(self.critic(features).mean(0), True, action_masks), ()
        log_probs = softmax_policy(
            self.head, self.q_values(features), self.temperature(self.reward_scale()), action_masks
        ).log_probs
        follows_policy = th.rand_like(log_probs[:, :1]) >= self.exploration_rate
        return self.head.act(log_probs * follows_policy, False, action_masks), ()


class ActorCriticController(Controller):
    """SAC's actor and twin critics: for continuous actions, or where the critics see more than the policy."""

    def __init__(self, n_features: int, head: ActionHead, layers: Layers, ent_coef: float | str) -> None:
        super().__init__(head, ent_coef)
        hidden = (layers.net_arch["qf"], layers.activation_fn, layers.layer_norm)
        self.critic = Ensemble(
            layers.n_critics, n_features + layers.n_privileged + head.n_critic_inputs, head.values_per_state, *hidden
        )
        self.critic_target = target_of(self.critic)
        self.actor = perceptron(n_features, head.n_outputs, layers.net_arch["pi"], layers.activation_fn)

    def act(
        self, features: Tensor, state: tuple[Tensor, ...], deterministic: bool, action_masks: Tensor | None
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        return self.head.act(self.actor(features), deterministic, action_masks), ()
