"""An average of an action policy's recent weights, which acts more steadily than the latest do."""

import copy

import torch as th
from torch import Tensor, nn

from sb3_options.networks.option_heads import EmbeddingNetwork

#: The average covers about this share of the policy's updates, so that it keeps up with a young policy, and at most so many.
_SHARE, _LONGEST_WINDOW = 0.05, 1000


class AveragedActor(nn.Module):
    """A moving average of an actor and its embeddings. Its weights are buffers, so no optimiser sees them."""

    embeddings: Tensor
    #: The updates that it has followed. Until the first, it is not to be used.
    count: Tensor

    def __init__(self, actor: EmbeddingNetwork, embeddings: Tensor) -> None:
        super().__init__()
        self.register_buffer("count", th.zeros(()))
        self.register_buffer("embeddings", embeddings.detach().clone())
        self.actor = copy.deepcopy(actor)
        for layer in self.actor.modules():
            for name, weight in list(layer.named_parameters(recurse=False)):
                delattr(layer, name)
                layer.register_buffer(name, weight.detach())

    def forward(self, features: Tensor) -> Tensor:
        return self.actor(features, self.embeddings[:-1])

    @th.no_grad()
    def follow(self, actor: EmbeddingNetwork, embeddings: Tensor) -> None:
        """Take in the weights after an update."""
        rate = (self.count.add_(1) * _SHARE).clamp_(1, _LONGEST_WINDOW).reciprocal_()
        self.embeddings.lerp_(embeddings, rate)
        for average, weight in zip(self.actor.buffers(), actor.parameters(), strict=True):
            average.lerp_(weight, rate)
