"""What an objective takes and what it gives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple

from torch import Tensor

from sb3_options.networks.distributions import Gaussian
from sb3_options.replay.views import SequenceSamples
from sb3_options.support.spaces import TensorObservation


class Transitions(NamedTuple):
    """Replayed steps as the networks see them, whichever view they came through. Each tensor has a row per step.

    "Next" is the state after the rewards that a row sums. No gradient flows through it.
    """

    #: The features, or beliefs, that the critics judge. Losses on them train the encoder and the belief.
    features: Tensor
    next_features: Tensor
    #: Those that the policy acts on. They have no gradient unless the policy has an encoder to itself.
    actor_features: Tensor
    next_actor_features: Tensor
    actions: Tensor
    #: The discounted sum of up to ``n_steps`` rewards.
    rewards: Tensor
    #: The weight of the next state's value: 0 where the task ended.
    discounts: Tensor
    #: 1 for real steps and 0 for padding, or ``None`` if there is no padding.
    mask: Tensor | None = None
    action_masks: Tensor | None = None
    next_action_masks: Tensor | None = None
    #: For single steps: the options as in ``OptionSamples``, and a way to get the target encoder's ``features``.
    options: Tensor | None = None
    previous_options: Tensor | None = None
    last_options: Tensor | None = None
    target_features: Callable[[], Tensor] | None = None
    #: The raw observations, and a way to get the preprocessed ones that the next states are made of.
    observations: TensorObservation | None = None
    next_inputs: Callable[[], TensorObservation] | None = None
    #: For windows: the windows themselves, whose time and batch axes were flattened into rows, and for each of their
    #: frames the preprocessed observation and any posterior over the latent state.
    windows: SequenceSamples | None = None
    inputs: TensorObservation | None = None
    posterior: Gaussian | None = None
    #: For rows that ``as_steps`` made: the transitions that it made them of.
    padded: Any = None

    def running_options(self) -> Tensor | None:
        """The options under which the next states are reached."""
        return self.options if self.last_options is None else self.last_options

    def target_mask(self) -> Tensor | None:
        """``mask``, less the rows whose target needs a state with unknown legal actions, as after a time limit."""
        if self.next_action_masks is None:
            return self.mask
        known = (self.next_action_masks.any(-1) | (self.discounts == 0)).float()
        return known if self.mask is None else known * self.mask


class Loss(NamedTuple):
    """A scalar to minimise, and scalars to log under ``train/``."""

    value: Tensor
    metrics: dict[str, Tensor]


class Objective(ABC):
    """One part of what an algorithm minimises. An update sums its objectives, and takes one optimiser step."""

    #: Whether ``policy_delay`` leaves it out of some updates.
    delayed: ClassVar[bool] = False

    @abstractmethod
    def __call__(self, batch: Transitions) -> Loss:
        """The loss on a batch."""


def total(losses: Iterable[Loss]) -> Loss:
    """The sum of one or more losses, with all their metrics."""
    first, *others = losses
    metrics = {name: value for loss in (first, *others) for name, value in loss.metrics.items()}
    return Loss(sum((loss.value for loss in others), first.value), metrics)
