"""An average of an action policy's recent weights, which acts more steadily than the latest do."""

import copy
from typing import Any

import torch as th
from torch import Tensor, nn

from sb3_options.networks.encoder import Encoder
from sb3_options.networks.normalization import Preprocessor, Standardize
from sb3_options.networks.option_controller import OptionController
from sb3_options.support.spaces import TensorObservation

#: The average covers about this share of the policy's updates, so that it keeps up with a young policy, and at most so many.
_SHARE, _LONGEST_WINDOW = 0.05, 1000


def _statistics(preprocessor: Preprocessor) -> list[Tensor]:
    steps = [step for step in preprocessor.steps if isinstance(step, Standardize)]
    return [value for step in steps for value in (step.center.mean, step.inverse_std, step.bound)]


class AveragedWeights(nn.Module):
    """A moving average of a controller's action policy. Its weights are buffers, so no optimiser sees them."""

    embeddings: Tensor
    #: The updates that it has followed. Until the first, it is not to be used.
    count: Tensor

    def __init__(self, controller: OptionController) -> None:
        super().__init__()
        self.register_buffer("count", th.zeros(()))
        self.register_buffer("embeddings", controller.embeddings.detach().clone())
        self.actor = copy.deepcopy(controller.actor)
        for layer in self.actor.modules():
            for name, weight in list(layer.named_parameters(recurse=False)):
                delattr(layer, name)
                layer.register_buffer(name, weight.detach())

    def fill_in(self, state_dict: dict[str, Any], prefix: str) -> None:
        """Let an actor that was stored without an average act alone."""
        for name, value in self.state_dict(prefix=prefix).items():
            state_dict.setdefault(name, th.zeros_like(value))

    def action_outputs(self, features: Tensor) -> Tensor:
        """The action head's inputs under each option: (batch, options, outputs)."""
        return self.actor(features, self.embeddings[:-1])

    @th.no_grad()
    def take_in(self, controller: OptionController, *others: tuple[Tensor, Tensor]) -> None:
        """Move toward the weights after an update, and likewise each of the other averages toward its latest value."""
        rate = (self.count.add_(1) * _SHARE).clamp_(1, _LONGEST_WINDOW).reciprocal_()
        averages, latest = (self.embeddings, *self.actor.buffers()), (controller.embeddings, *controller.actor.parameters())
        for average, value in (*zip(averages, latest, strict=True), *others):
            average.lerp_(value, rate)


class AveragedActor(AveragedWeights):
    """The observations' statistics are averaged too: old weights on newly standardised inputs can lose half the return."""

    def __init__(self, encoder: Encoder, controller: OptionController) -> None:
        super().__init__(controller)
        self.preprocessor = copy.deepcopy(encoder.preprocessor)

    def forward(self, observations: TensorObservation, extractor: nn.Module) -> Tensor:
        return self.action_outputs(extractor(self.preprocessor(observations)))

    def follow(self, encoder: Encoder, controller: OptionController) -> None:
        self.take_in(controller, *zip(_statistics(self.preprocessor), _statistics(encoder.preprocessor), strict=True))
