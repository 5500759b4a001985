"""Controllers: they turn features or beliefs into actions, and hold the critics that judge those."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import torch as th
from torch import Tensor, nn

from sb3_options.networks.categorical import CategoricalCritic, input_gains
from sb3_options.networks.coefficient import Coefficient
from sb3_options.networks.distributions import Categorical
from sb3_options.networks.heads import ActionHead, DiscreteHead
from sb3_options.networks.layers import DuelingEnsemble, Ensemble, NormalizedTrunk, perceptron, target_of
from sb3_options.networks.normalization import RewardScale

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
    #: Whether the controller learns the task from observations, as opposed to skills, or from a belief.
    plain: bool = False


class Controller(nn.Module, ABC):
    """What every policy acts through."""

    def __init__(self, head: ActionHead) -> None:
        super().__init__()
        self.head = head

    def coefficients(self) -> dict[str, Coefficient]:
        """Each coefficient that may be tuned, by the name of its setting."""
        return {}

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

    def __init__(self, head: ActionHead, ent_coef: float | str) -> None:
        super().__init__(head)
        self.reward_scale = RewardScale()
        self.temperature = Coefficient(ent_coef, initial=0.1)

    def coefficients(self) -> dict[str, Coefficient]:
        return {"ent_coef": self.temperature}

    def value_unit(self) -> Tensor:
        """The return that a critic's output of 1 stands for."""
        return self.reward_scale() * _VALUE_UNIT


def softmax_policy(head: DiscreteHead, q_values: Tensor, temperature: Tensor, action_masks: Tensor | None) -> Categorical:
    """Soft Q-learning's policy. At a temperature of 0 it is greedy."""
    logits = head.advantages(q_values, action_masks) / temperature.clamp(min=1e-20)
    # The floor keeps probabilities out of the denormal range, in which processors are slow.
    return head.distribution(logits.clamp(-50.0, 0.0), action_masks)


class QController(SoftController):
    """Twin Q-networks whose softmax is the policy, for discrete actions."""

    head: DiscreteHead
    #: The chance of a uniformly random action.
    exploration_rate: Tensor
    #: Whether the target networks choose the actions outside training.
    predict_with_target = False

    def __init__(self, n_features: int, head: ActionHead, layers: Layers, ent_coef: float | str) -> None:
        super().__init__(head, ent_coef)
        self.register_buffer("exploration_rate", th.zeros(()))
        hidden = (layers.net_arch["qf"], layers.activation_fn, layers.layer_norm)
        self.critic = DuelingEnsemble(layers.n_critics, n_features, head.size + 1, *hidden)
        self.critic_target = target_of(self.critic)

    def _acting_critic(self, predicting: bool) -> Ensemble:
        return self.critic_target if predicting and self.predict_with_target else self.critic

    def q_values(self, features: Tensor, predicting: bool = False) -> Tensor:
        """Each action's soft value, in units of return: (batch, actions)."""
        return self._acting_critic(predicting)(features).mean(0) * self.value_unit()

    def act(
        self,
        features: Tensor,
        state: tuple[Tensor, ...],
        deterministic: bool,
        action_masks: Tensor | None,
        predicting: bool = False,
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        if deterministic:
            # Training never asks for deterministic actions.
            return self.head.act(self._acting_critic(True)(features).mean(0), True, action_masks), ()
        log_probs = softmax_policy(
            self.head, self.q_values(features, predicting), self.temperature(self.reward_scale()), action_masks
        ).log_probs
        follows_policy = th.rand_like(log_probs[:, :1]) >= self.exploration_rate
        return self.head.act(log_probs * follows_policy, False, action_masks), ()


class ActorCriticController(SoftController):
    """SAC's actor and twin critics: for continuous actions, or where the critics see more than the policy."""

    def __init__(self, n_features: int, head: ActionHead, layers: Layers, ent_coef: float | str) -> None:
        super().__init__(head, ent_coef)
        self.critic = self._make_critic(n_features + layers.n_privileged + head.n_critic_inputs, layers)
        self.critic_target = target_of(self.critic)
        self.actor = self._make_actor(n_features, layers)

    def _make_critic(self, n_inputs: int, layers: Layers) -> Any:
        hidden = (layers.net_arch["qf"], layers.activation_fn, layers.layer_norm)
        return Ensemble(layers.n_critics, n_inputs, self.head.values_per_state, *hidden)

    def _make_actor(self, n_features: int, layers: Layers) -> nn.Module:
        return perceptron(n_features, self.head.n_outputs, layers.net_arch["pi"], layers.activation_fn)

    def act(
        self, features: Tensor, state: tuple[Tensor, ...], deterministic: bool, action_masks: Tensor | None
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        return self.head.act(self.actor(features), deterministic, action_masks), ()


class CategoricalController(SoftController):
    """The base of controllers with a categorical critic, whose unit follows the returns instead of the rewards."""

    #: The largest size of a return that has been seen lately, or 0. The algorithm fills it in.
    largest_return: Tensor
    #: The rows of normalised layers go back to norm 1 after each update. Rows that grow learn ever slower.
    keeps_unit_rows = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.register_buffer("largest_return", th.zeros(()))

    def value_unit(self) -> Tensor:
        return nn.functional.threshold(self.largest_return, 1e-30, 1.0) / _LARGEST_VALUE

    def _bonus_sizes(self) -> dict[str, float]:
        """About the most that each coefficient is multiplied by."""
        return {"ent_coef": self.head.size}

    def largest_bonus(self) -> float:
        """About the most that entropies and switches add to a reward. What plain "auto" adds stays small."""
        coefficients, scale = self.coefficients(), self.reward_scale()
        sizes = self._bonus_sizes().items()
        return sum(size * float(coefficients[name](scale)) for name, size in sizes if not coefficients[name].relative)

    def entropy_target(self, setting: float | str) -> float:
        """``"auto"`` is half of SAC's: minus half the action's size."""
        return -self.head.size / 2 if isinstance(setting, str) else setting


class CategoricalActorCritic(CategoricalController, ActorCriticController):
    """For ``Box`` actions: the critics are categorical, and the actor's layers are normalised."""

    def _make_critic(self, n_inputs: int, layers: Layers) -> CategoricalCritic:
        gains = input_gains(n_inputs - self.head.size, self.head.size)
        return CategoricalCritic(layers.n_critics, n_inputs, 1, layers.net_arch["qf"], layers.activation_fn, gains)

    def _make_actor(self, n_features: int, layers: Layers) -> nn.Module:
        trunk = NormalizedTrunk(n_features, layers.net_arch["pi"], layers.activation_fn)
        return nn.Sequential(trunk, nn.Linear(trunk.output_dim, self.head.n_outputs))
