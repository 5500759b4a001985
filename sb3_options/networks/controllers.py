"""Controllers: they turn features or beliefs into actions, and hold the critics that judge those."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import torch as th
from torch import Tensor, nn

from sb3_options.networks.categorical import CategoricalCritic, input_gains
from sb3_options.networks.coefficient import Coefficient
from sb3_options.networks.distributions import Draw
from sb3_options.networks.heads import ActionHead, DiscreteHead
from sb3_options.networks.layers import NormalizedTrunk, ScalarCritic, Trunk, target_of
from sb3_options.networks.normalization import RewardScale
from sb3_options.networks.q_network import QNetwork

#: Critics predict values in units of this many typical rewards, which keeps their outputs near 1.
_VALUE_UNIT = 10.0
#: What the largest return is in a categorical critic's unit. Its atoms reach further, which leaves room for a better policy.
_LARGEST_VALUE = 3.5


class Layers(NamedTuple):
    """How a controller's networks are built. The policies document these settings."""

    net_arch: dict[str, list[int]]
    activation_fn: type[nn.Module]
    n_critics: int
    layer_norm: bool
    #: The number of features that only the critics get, after the others.
    n_privileged: int = 0
    categorical: bool = False
    #: Whether a Q-network holds the gaps between actions wider than they are.
    wide_gaps: bool = True


class Controller(nn.Module, ABC):
    """What every policy acts through."""

    def __init__(self, head: ActionHead) -> None:
        super().__init__()
        self.head = head

    def coefficients(self) -> dict[str, Coefficient]:
        """Each coefficient that may be tuned, by the name of its setting."""
        return {}

    def acting_networks(self) -> list[str]:
        """The names of the networks whose weights are averaged for ``predict``. On-policy methods have none."""
        return []

    def initial_state(self, n_envs: int) -> tuple[np.ndarray, ...]:
        """What the controller itself carries from step to step, at an episode's start."""
        return ()

    @abstractmethod
    def act(
        self, features: Tensor, state: tuple[Tensor, ...], deterministic: bool, action_masks: Tensor | None
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        """The actions and the controller's next state."""


class SoftController(Controller):
    """The base of maximum-entropy controllers, with the temperature and the scale of rewards."""

    def __init__(self, head: ActionHead, ent_coef: float | str, first_temperature: float = 0.1) -> None:
        super().__init__(head)
        self.reward_scale = RewardScale()
        self.temperature = Coefficient(ent_coef, first_temperature)

    def coefficients(self) -> dict[str, Coefficient]:
        return {"ent_coef": self.temperature}

    def ent_coef(self) -> Tensor:
        """The temperature, in units of reward."""
        return self.temperature(self.reward_scale())

    def value_unit(self) -> Tensor:
        """The return that a critic's output of 1 stands for."""
        return self.reward_scale() * _VALUE_UNIT


class QController(SoftController):
    """Q-networks whose softmax is the policy, for discrete actions."""

    head: DiscreteHead
    #: The chance of a uniformly random action.
    exploration_rate: Tensor

    def __init__(self, n_features: int, head: Any, layers: Layers, ent_coef: float | str) -> None:
        # Wide gaps start the values, and so the temperature, ten times closer to 0.
        super().__init__(head, ent_coef, first_temperature=0.01 if layers.wide_gaps else 0.1)
        self.register_buffer("exploration_rate", th.zeros(()))
        hidden = (layers.net_arch["qf"], layers.activation_fn, layers.layer_norm)
        self.critic = QNetwork(layers.n_critics, n_features, head, *hidden, layers.wide_gaps)
        self.critic_target = target_of(self.critic)

    def acting_networks(self) -> list[str]:
        return ["critic"]

    def q_values(self, features: Tensor) -> Tensor:
        """Each action's soft value, in units of return: (batch, actions)."""
        return self.critic(features).mean(0) * self.value_unit()

    def act(
        self,
        features: Tensor,
        state: tuple[Tensor, ...],
        deterministic: bool,
        action_masks: Tensor | None,
        bonus: Tensor | None = None,
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        """:param bonus: Added to each action's value, in the critics' unit."""
        values = self.critic(features).mean(0)
        values = values if bonus is None else values + bonus
        if deterministic:
            return self.head.act(values, True, action_masks), ()
        log_probs = self.head.softmax(values, self.ent_coef() / self.value_unit(), action_masks).log_probs
        follows_policy = th.rand_like(log_probs[:, :1]) >= self.exploration_rate
        return self.head.act(log_probs * follows_policy, False, action_masks), ()


class ActorCritic(SoftController):
    """SAC's actor and twin critics: for continuous actions, or where the critics see more than the policy.

    With categorical critics, the actor's layers are normalised too, and the unit follows the returns instead of the rewards.
    """

    critic: Any
    #: The largest size of a return that has been seen lately, or 0. The algorithm fills it in.
    largest_return: Tensor

    def __init__(self, n_features: int, head: ActionHead, layers: Layers, ent_coef: float | str) -> None:
        super().__init__(head, ent_coef)
        #: The rows of normalised layers go back to norm 1 after each update. Rows that grow learn ever slower.
        self.is_categorical = self.keeps_unit_rows = layers.categorical
        if layers.categorical:
            self.register_buffer("largest_return", th.zeros(()))
        trunk = (NormalizedTrunk if layers.categorical else Trunk)(n_features, layers.net_arch["pi"], layers.activation_fn)
        self.actor = self._make_actor(trunk)
        self.critic = self._make_critic(n_features + layers.n_privileged + head.n_critic_inputs, layers)
        self.critic_target = target_of(self.critic)

    def _make_actor(self, trunk: Trunk) -> nn.Module:
        return nn.Sequential(*([trunk] if self.is_categorical else trunk), nn.Linear(trunk.output_dim, self.head.n_outputs))

    def _make_critic(self, n_inputs: int, layers: Layers, n_options: int = 1) -> nn.Module:
        hidden = (layers.net_arch["qf"], layers.activation_fn)
        if not layers.categorical:
            return ScalarCritic(layers.n_critics, n_inputs, self.head.values_per_state, *hidden, layers.layer_norm)
        gains = input_gains(n_inputs - self.head.size, self.head.size)
        return CategoricalCritic(layers.n_critics, n_inputs, n_options, *hidden, gains)

    def acting_networks(self) -> list[str]:
        return ["actor"]

    def outputs(self, features: Tensor, options: Tensor | None = None) -> Tensor:
        """The action head's inputs."""
        return self.actor(features)

    def draw_next_options(self, features: Tensor, running: Tensor | None) -> tuple[Tensor | None, Tensor | float]:
        """An option for each state, and what choosing it adds to the return, in units of reward."""
        return running, 0.0

    def act(
        self, features: Tensor, state: tuple[Tensor, ...], deterministic: bool, action_masks: Tensor | None
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        return self.head.act(self.outputs(features), deterministic, action_masks), ()

    def soft_values(self, features: Tensor, options: Tensor | None, policy: Any, draw: Draw) -> tuple[Tensor, Tensor]:
        """For each row, what the policy climbs, and the lowest twin's value plus the entropy bonus, without a gradient."""
        return self.head.soft_values(self.critic, features, options, policy, draw, self.ent_coef() / self.value_unit())

    def value_unit(self) -> Tensor:
        if not self.is_categorical:
            return super().value_unit()
        return nn.functional.threshold(self.largest_return, 1e-30, 1.0) / _LARGEST_VALUE

    def _bonus_sizes(self) -> dict[str, float]:
        """About the most that each coefficient is multiplied by."""
        return {"ent_coef": self.head.size}

    def largest_bonus(self) -> float:
        """About the most that entropies and switches add to a reward. What plain "auto" adds stays small."""
        coefficients, scale = self.coefficients(), self.reward_scale()
        sizes = self._bonus_sizes().items()
        return sum(size * float(coefficients[name](scale)) for name, size in sizes if not coefficients[name].relative)
