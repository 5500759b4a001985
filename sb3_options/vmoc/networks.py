"""VMOC's networks. Each gives its outputs for all options in one pass."""

import torch as th
from torch import Tensor, nn
from torch.nn import functional as F

from sb3_options.common.layers import Ensemble, Trunk


class EmbeddingNetwork(nn.Module):
    """A perceptron whose output layer is gated and shifted by an option's embedding.

    The hidden layers are shared, so all options together cost little more than one.
    """

    def __init__(
        self, input_dim: int, output_dim: int, embedding_dim: int, net_arch: list[int], activation_fn: type[nn.Module]
    ) -> None:
        super().__init__()
        self.trunk = Trunk(input_dim, net_arch, activation_fn)
        self.output = nn.Linear(self.trunk.output_dim, output_dim)
        self.modulation = nn.Linear(embedding_dim, self.trunk.output_dim + output_dim, bias=False)

    def forward(self, features: Tensor, embeddings: Tensor) -> Tensor:
        """(batch, features) and (options, embedding) to (batch, options, outputs)."""
        gate, shift = self.modulation(embeddings).split([self.output.in_features, self.output.out_features], dim=-1)
        weight = (self.output.weight * (1 + gate.unsqueeze(1))).flatten(0, 1)
        outputs = F.linear(self.trunk(features), weight, (self.output.bias + shift).flatten())
        return outputs.unflatten(-1, shift.shape)


class OptionActor(nn.Module):
    """The option policy. The last of the previous options is "no option yet"."""

    same_option: Tensor

    def __init__(
        self, input_dim: int, n_options: int, embedding_dim: int, net_arch: list[int], activation_fn: type[nn.Module]
    ) -> None:
        super().__init__()
        # The extra output is a bonus for going on with the previous option.
        self.network = EmbeddingNetwork(input_dim, n_options + 1, embedding_dim, net_arch, activation_fn)
        self.register_buffer("same_option", th.eye(n_options, n_options + 1).T.contiguous(), persistent=False)

    def forward(self, features: Tensor, embeddings: Tensor) -> Tensor:
        """(batch, features) and (options + 1, embedding) to logits of shape (batch, previous option, option)."""
        logits, bonus = self.network(features, embeddings).split([self.same_option.shape[1], 1], dim=-1)
        return th.addcmul(logits, bonus, self.same_option)


class OptionCritic(nn.Module):
    """Twin critics with ``n_values`` outputs per option: a part that all options share, plus each one's own."""

    def __init__(
        self,
        n_critics: int,
        input_dim: int,
        n_options: int,
        n_values: int,
        net_arch: list[int],
        activation_fn: type[nn.Module],
        layer_norm: bool,
    ) -> None:
        super().__init__()
        self.n_options = n_options
        self.twins = Ensemble(n_critics, input_dim, (n_options + 1) * n_values, net_arch, activation_fn, layer_norm)

    def forward(self, inputs: Tensor, frozen: bool = False) -> Tensor:
        """(batch, inputs) to (twins, batch, values, options)."""
        shared, own = self.twins(inputs, frozen).unflatten(-1, (-1, self.n_options + 1)).split([1, self.n_options], dim=-1)
        return shared + own
