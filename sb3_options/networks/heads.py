"""Action heads. Each holds all that depends on one kind of action space, so that nothing else has to ask which it is."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Protocol

import numpy as np
import torch as th
from gymnasium import spaces
from torch import Tensor

from sb3_options.networks.distributions import Categorical, Draw, SquashedGaussian, choose, mask_logits, pick, sample_gaussian
from sb3_options.support.spaces import action_size


class ActionCritic(Protocol):
    """What a head needs of twin critics. ``inputs`` come from :meth:`ActionHead.critic_inputs`."""

    def values(self, inputs: Tensor, options: Tensor) -> Tensor:
        """Each row's values under its option: (twins, batch, the head's ``values_per_state``)."""

    def values_to_climb(self, inputs: Tensor, options: Tensor) -> tuple[Tensor, Tensor]:
        """The value whose gradient a policy follows, and the lowest twin's without a gradient: two (batch,)."""


class ActionHead(ABC):
    """Turns an actor's outputs into actions, and says how critics and recurrent cores see an action.

    Inside the agent an action is scaled to [-1, 1], or is an index from 0.
    """

    #: The most that I(option; action | state) may weigh in a policy's loss, as a multiple of the temperature.
    largest_distinctness: ClassVar[float]
    #: The number of an actor's outputs, of the inputs that a critic takes besides the state, and of the values it gives.
    n_outputs: int
    n_critic_inputs: int
    values_per_state: int

    def __init__(self, space: Any) -> None:
        self.space = space
        self.size = action_size(space)

    @abstractmethod
    def distribution(self, outputs: Tensor, action_masks: Tensor | None = None) -> Any:
        """The policy that an actor's outputs describe."""

    @abstractmethod
    def act(self, outputs: Tensor, deterministic: bool, action_masks: Tensor | None) -> Tensor:
        """An action for each row of an actor's outputs."""

    @abstractmethod
    def random_actions(self, n_envs: int, action_masks: np.ndarray | None) -> np.ndarray:
        """Uniformly random legal actions."""

    @abstractmethod
    def no_actions(self, n_envs: int) -> np.ndarray:
        """What stands for the previous action at an episode's first step."""

    @abstractmethod
    def encode(self, actions: Tensor) -> Tensor:
        """Actions, shaped (..., stored size), as a network's inputs: (..., size)."""

    @abstractmethod
    def to_env(self, actions: Tensor) -> Tensor:
        """A batch of actions as the env takes them."""

    @abstractmethod
    def critic_inputs(self, features: Tensor, actions: Tensor) -> Tensor:
        """What a critic needs in order to value these actions."""

    @abstractmethod
    def value_of(self, values: Tensor, actions: Tensor) -> Tensor:
        """The values of the given actions, from a critic's: (..., batch, values_per_state) to (..., batch)."""

    @abstractmethod
    def policy_values(
        self, critic: ActionCritic, features: Tensor, options: Tensor, distribution: Any, draw: Draw
    ) -> tuple[Tensor, Tensor]:
        """What a policy is worth: the value that it climbs, and the lowest twin's without a gradient."""


class DiscreteHead(ActionHead):
    """For ``Discrete`` actions. A critic gives all their values at once."""

    # Above 1, options would gain by losing all entropy, and the temperature would grow for ever.
    largest_distinctness = 0.5

    def __init__(self, space: spaces.Discrete) -> None:
        super().__init__(space)
        self.n_outputs, self.n_critic_inputs, self.values_per_state = self.size, 0, self.size

    def distribution(self, outputs: Tensor, action_masks: Tensor | None = None) -> Categorical:
        return Categorical(outputs, action_masks)

    def act(self, outputs: Tensor, deterministic: bool, action_masks: Tensor | None) -> Tensor:
        return choose(mask_logits(outputs, action_masks), deterministic)

    def random_actions(self, n_envs: int, action_masks: np.ndarray | None) -> np.ndarray:
        scores = np.random.random((n_envs, self.size))
        return (scores if action_masks is None else scores + action_masks).argmax(1)

    def no_actions(self, n_envs: int) -> np.ndarray:
        return np.full(n_envs, -1, np.int64)

    def encode(self, actions: Tensor) -> Tensor:
        return (actions == th.arange(self.size, device=actions.device)).float()

    def to_env(self, actions: Tensor) -> Tensor:
        return actions + int(self.space.start)

    def critic_inputs(self, features: Tensor, actions: Tensor) -> Tensor:
        return features

    def value_of(self, values: Tensor, actions: Tensor) -> Tensor:
        return pick(values, actions[:, 0])

    def policy_values(
        self, critic: ActionCritic, features: Tensor, options: Tensor, distribution: Categorical, draw: Draw
    ) -> tuple[Tensor, Tensor]:
        with th.no_grad():
            lowest = critic.values(features, options).amin(0)
        expected = distribution.average(lowest)
        return expected, expected.detach()


class BoxHead(ActionHead):
    """For ``Box`` actions. A critic takes the action as an input."""

    # Below 1, Gaussian options would gain nothing by moving apart.
    largest_distinctness = 1.5

    def __init__(self, space: spaces.Box) -> None:
        super().__init__(space)
        self.n_outputs, self.n_critic_inputs, self.values_per_state = 2 * self.size, self.size, 1
        self._bounds = th.tensor(space.low), th.tensor(space.high)

    def distribution(self, outputs: Tensor, action_masks: Tensor | None = None) -> SquashedGaussian:
        return SquashedGaussian(outputs)

    def act(self, outputs: Tensor, deterministic: bool, action_masks: Tensor | None) -> Tensor:
        gaussian = SquashedGaussian(outputs)
        return (gaussian.mean if deterministic else sample_gaussian(gaussian.mean, gaussian.log_std)).tanh()

    def random_actions(self, n_envs: int, action_masks: np.ndarray | None) -> np.ndarray:
        return (2 * np.random.random((n_envs, self.size)) - 1).astype(np.float32)

    def no_actions(self, n_envs: int) -> np.ndarray:
        return np.zeros((n_envs, self.size), np.float32)

    def encode(self, actions: Tensor) -> Tensor:
        return actions

    def to_env(self, actions: Tensor) -> Tensor:
        low, high = self._bounds
        return (low + 0.5 * (actions.reshape(-1, *low.shape) + 1) * (high - low)).clamp(low, high).to(low.dtype)

    def critic_inputs(self, features: Tensor, actions: Tensor) -> Tensor:
        return th.cat([features, actions], dim=-1)

    def value_of(self, values: Tensor, actions: Tensor) -> Tensor:
        return values.squeeze(-1)

    def policy_values(
        self, critic: ActionCritic, features: Tensor, options: Tensor, distribution: SquashedGaussian, draw: Draw
    ) -> tuple[Tensor, Tensor]:
        return critic.values_to_climb(self.critic_inputs(features.detach(), draw.actions), options)


def make_head(space: spaces.Space) -> ActionHead:
    """The head for an action space that ``check_spaces`` has passed."""
    if isinstance(space, spaces.Discrete):
        return DiscreteHead(space)
    assert isinstance(space, spaces.Box)
    return BoxHead(space)
