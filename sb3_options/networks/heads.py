"""Action heads. Each holds all that depends on one kind of action space, so that nothing else has to ask which it is."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Protocol

import numpy as np
import torch as th
from gymnasium import spaces
from torch import Tensor

from sb3_options.networks.distributions import (
    Categorical,
    Draw,
    Factored,
    PlainGaussian,
    SquashedGaussian,
    choose,
    mask_logits,
    pick,
    pick_each,
    sample_gaussian,
)
from sb3_options.support.spaces import action_size, choice_sizes


class ActionCritic(Protocol):
    """What a head needs of twin critics. ``inputs`` come from :meth:`ActionHead.critic_inputs`."""

    def values(self, inputs: Tensor, options: Any) -> Tensor:
        """Each row's values under its option: (twins, batch, the head's ``values_per_state``)."""

    def values_to_climb(self, inputs: Tensor, options: Any) -> tuple[Tensor, Tensor]:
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

    def plain_distribution(self, outputs: Tensor, action_masks: Tensor | None) -> Any:
        """The policy of an on-policy method. Its samples may lie beyond the bounds, and :meth:`clip` makes them actions."""
        return self.distribution(outputs, action_masks)

    def plain_sample(self, outputs: Tensor, deterministic: bool, action_masks: Tensor | None) -> Tensor:
        """A sample of :meth:`plain_distribution` for each row."""
        return self.act(outputs, deterministic, action_masks)

    def clip(self, samples: Tensor) -> Tensor:
        return samples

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

    def to_env_array(self, actions: np.ndarray) -> np.ndarray:
        return self.to_env(th.from_numpy(actions)).numpy()

    @abstractmethod
    def from_env(self, actions: np.ndarray) -> np.ndarray:
        """Undo :meth:`to_env`. Raise ``ValueError`` for what is no batch of the space's actions."""

    def _refuse(self, actions: np.ndarray) -> ValueError:
        return ValueError(f"{np.array2string(actions, threshold=12)} are not actions of {self.space}.")

    def _rows(self, actions: np.ndarray) -> np.ndarray:
        """(batch, entries of an action)."""
        entries = math.prod(self.space.shape)
        if actions.dtype.kind not in "iufb" or actions.size != len(actions) * entries or not np.isfinite(actions).all():
            raise self._refuse(actions)
        return actions.reshape(len(actions), entries).astype(float)

    @abstractmethod
    def critic_inputs(self, features: Tensor, actions: Tensor) -> Tensor:
        """What a critic needs in order to value these actions."""

    @abstractmethod
    def value_of(self, values: Tensor, actions: Tensor) -> Tensor:
        """The values of the given actions, from a critic's: (..., batch, values_per_state) to (..., batch)."""

    @abstractmethod
    def soft_values(
        self, critic: ActionCritic, features: Tensor, options: Any, policy: Any, draw: Draw, temperature: Tensor
    ) -> tuple[Tensor, Tensor]:
        """What a policy climbs, and its soft value by the lowest twin, without a gradient."""


class DiscreteHead(ActionHead):
    """For ``Discrete`` actions. A critic gives all their values at once."""

    # Above 1, options would gain by losing all entropy, and the temperature would grow for ever.
    largest_distinctness = 0.5

    def __init__(self, space: spaces.Space) -> None:
        super().__init__(space)
        self.sizes, self._starts = choice_sizes(space), np.ravel(getattr(space, "start", 0))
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

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        indices = self._rows(actions) - self._starts
        if np.any((indices < 0) | (indices >= self.sizes) | (indices % 1 != 0)):
            raise self._refuse(actions)
        return indices.astype(np.int64).reshape(self.no_actions(len(actions)).shape)

    def advantages(self, values: Tensor, action_masks: Tensor | None) -> Tensor:
        """Each action's value, less that of the best legal one."""
        return values - mask_logits(values, action_masks).amax(-1, keepdim=True)

    def softmax(self, values: Tensor, temperature: Tensor, action_masks: Tensor | None) -> Categorical:
        """The best policy for these values. At a temperature of 0 it is greedy."""
        logits = self.advantages(values, action_masks) / temperature.clamp(min=1e-20)
        # The floor keeps probabilities out of the denormal range, in which processors are slow.
        return self.distribution(logits.clamp(-50.0, 0.0), action_masks)

    def critic_inputs(self, features: Tensor, actions: Tensor) -> Tensor:
        return features

    def value_of(self, values: Tensor, actions: Tensor) -> Tensor:
        return pick(values, actions[:, 0])

    def soft_values(
        self, critic: ActionCritic, features: Tensor, options: Any, policy: Categorical, draw: Draw, temperature: Tensor
    ) -> tuple[Tensor, Tensor]:
        """It climbs minus its cross-entropy to the softmax of the values.

        Its expected value has the same optimum, but no gradient for an action that it has given up. One that is bad in most
        states would stay lost in the few where it is needed.
        """
        with th.no_grad():
            values = critic.values(features, options)
            best = self.softmax(values.mean(0), temperature, policy.action_masks)
            worth = policy.average(values.amin(0)) + temperature * policy.entropy()
        # Near the optimum this weight gives the expected value's gradient. Its floor serves a temperature of 0.
        return temperature.clamp(min=1e-4) * best.average(policy.log_probs), worth


class FactoredHead(DiscreteHead):
    """For ``MultiDiscrete`` and ``MultiBinary`` actions. An action's value is a sum, with a term for each choice."""

    def distribution(self, outputs: Tensor, action_masks: Tensor | None = None) -> Factored:
        return Factored(outputs, action_masks, self.sizes)

    def act(self, outputs: Tensor, deterministic: bool, action_masks: Tensor | None) -> Tensor:
        return th.stack([choose(part, deterministic) for part in mask_logits(outputs, action_masks).split(self.sizes, -1)], -1)

    def random_actions(self, n_envs: int, action_masks: np.ndarray | None) -> np.ndarray:
        scores = np.random.random((n_envs, self.size)) + (0 if action_masks is None else action_masks)
        return np.stack([part.argmax(1) for part in np.split(scores, np.cumsum(self.sizes)[:-1], axis=1)], axis=1)

    def no_actions(self, n_envs: int) -> np.ndarray:
        return np.full((n_envs, len(self.sizes)), -1, np.int64)

    def encode(self, actions: Tensor) -> Tensor:
        pairs = zip(actions.split(1, -1), self.sizes, strict=True)
        return th.cat([index == th.arange(size, device=actions.device) for index, size in pairs], -1).float()

    def to_env(self, actions: Tensor) -> Tensor:
        shifted = (actions + th.tensor(self._starts.tolist())).reshape(-1, *self.space.shape)
        return shifted.to(getattr(th, self.space.dtype.name))

    def advantages(self, values: Tensor, action_masks: Tensor | None) -> Tensor:
        pairs = zip(values.split(self.sizes, -1), mask_logits(values, action_masks).split(self.sizes, -1), strict=True)
        return th.cat([part - legal.amax(-1, keepdim=True) for part, legal in pairs], -1)

    def value_of(self, values: Tensor, actions: Tensor) -> Tensor:
        return pick_each(values, actions, self.sizes)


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

    def plain_distribution(self, outputs: Tensor, action_masks: Tensor | None) -> PlainGaussian:
        return PlainGaussian(outputs)

    def plain_sample(self, outputs: Tensor, deterministic: bool, action_masks: Tensor | None) -> Tensor:
        gaussian = PlainGaussian(outputs)
        return gaussian.mean if deterministic else th.addcmul(gaussian.mean, gaussian.std, th.randn_like(gaussian.mean))

    def clip(self, samples: Tensor) -> Tensor:
        return samples.clamp(-1.0, 1.0)

    def random_actions(self, n_envs: int, action_masks: np.ndarray | None) -> np.ndarray:
        return (2 * np.random.random((n_envs, self.size)) - 1).astype(np.float32)

    def no_actions(self, n_envs: int) -> np.ndarray:
        return np.zeros((n_envs, self.size), np.float32)

    def encode(self, actions: Tensor) -> Tensor:
        return actions

    def to_env(self, actions: Tensor) -> Tensor:
        low, high = self._bounds
        return (low + 0.5 * (actions.reshape(-1, *low.shape) + 1) * (high - low)).clamp(low, high).to(low.dtype)

    def to_env_array(self, actions: np.ndarray) -> np.ndarray:
        # It runs at every step, and NumPy starts sooner than torch.
        low, high = self.space.low, self.space.high
        return np.minimum(low + 0.5 * (actions.reshape(-1, *low.shape) + 1) * (high - low), high).astype(low.dtype)

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        """An action beyond the bounds is clipped, as envs clip it."""
        low, high = self.space.low.ravel(), self.space.high.ravel()
        return (2 * (self._rows(actions) - low) / np.where(high > low, high - low, 1) - 1).clip(-1, 1).astype(np.float32)

    def critic_inputs(self, features: Tensor, actions: Tensor) -> Tensor:
        return th.cat([features, actions], dim=-1)

    def value_of(self, values: Tensor, actions: Tensor) -> Tensor:
        return values.squeeze(-1)

    def soft_values(
        self, critic: ActionCritic, features: Tensor, options: Any, policy: SquashedGaussian, draw: Draw, temperature: Tensor
    ) -> tuple[Tensor, Tensor]:
        climbed, lowest = critic.values_to_climb(self.critic_inputs(features.detach(), draw.actions), options)
        bonus = temperature * draw.entropy
        return climbed + bonus, lowest + bonus.detach()


def make_head(space: spaces.Space) -> ActionHead:
    """The head for an action space that ``check_spaces`` has passed."""
    if isinstance(space, spaces.Box):
        return BoxHead(space)
    return DiscreteHead(space) if isinstance(space, spaces.Discrete) else FactoredHead(space)
