"""An average of an action policy's recent weights, which acts more steadily than the latest do."""

import copy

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


class AveragedActor(nn.Module):
    """A moving average of a controller's action policy. Its weights are buffers, so no optimiser sees them.

    The observations' statistics are averaged too: old weights on newly standardised inputs can lose half the return.
    """

    embeddings: Tensor
    #: The updates that it has followed. Until the first, it is not to be used.
    count: Tensor

    def __init__(self, encoder: Encoder, controller: OptionController) -> None:
        super().__init__()
        self.register_buffer("count", th.zeros(()))
        self.register_buffer("embeddings", controller.embeddings.detach().clone())
        self.preprocessor, self.actor = copy.deepcopy(encoder.preprocessor), copy.deepcopy(controller.actor)
        for layer in self.actor.modules():
            for name, weight in list(layer.named_parameters(recurse=False)):
                delattr(layer, name)
                layer.register_buffer(name, weight.detach())

    def forward(self, observations: TensorObservation, extractor: nn.Module) -> Tensor:
        """The action head's inputs under each option: (batch, options, outputs)."""
        return self.actor(extractor(self.preprocessor(observations)), self.embeddings[:-1])

    @th.no_grad()
    def follow(self, encoder: Encoder, controller: OptionController) -> None:
        """Take in the weights after an update."""
        rate = (self.count.add_(1) * _SHARE).clamp_(1, _LONGEST_WINDOW).reciprocal_()
        averages = (self.embeddings, *self.actor.buffers(), *_statistics(self.preprocessor))
        latest = (controller.embeddings, *controller.actor.parameters(), *_statistics(encoder.preprocessor))
        for average, value in zip(averages, latest, strict=True):
            average.lerp_(value, rate)
