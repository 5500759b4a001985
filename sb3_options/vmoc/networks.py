"""VMOC's networks. Each gives its outputs for all options in one pass.

Outputs have the batch last: sums and softmaxes over a few options are then several times faster on a CPU.
"""

import torch as th
from torch import Tensor, nn

from sb3_options.networks.layers import Ensemble, Trunk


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
        """(batch, features) and (options, embedding) to (options, outputs, batch)."""
        weight, bias = self.output.weight, self.output.bias
        gate, shift = self.modulation(embeddings).unsqueeze(1).split([weight.shape[1], weight.shape[0]], dim=-1)
        weights, biases = th.addcmul(weight, weight, gate).flatten(0, 1), (bias + shift).view(-1, 1)
        return th.addmm(biases, weights, self.trunk(features).T).unflatten(0, (len(embeddings), -1))


class OptionActor(nn.Module):
    """The option policy. The last of the previous options is "no option yet"."""

    same_option: Tensor

    def __init__(
        self, input_dim: int, n_options: int, embedding_dim: int, net_arch: list[int], activation_fn: type[nn.Module]
    ) -> None:
        super().__init__()
        # The extra output is a bonus for going on with the previous option.
        self.network = EmbeddingNetwork(input_dim, n_options + 1, embedding_dim, net_arch, activation_fn)
        self.register_buffer("same_option", th.eye(n_options, n_options + 1).T[..., None].contiguous(), persistent=False)

    def forward(self, features: Tensor, embeddings: Tensor) -> Tensor:
        """(batch, features) and (options + 1, embedding) to logits of shape (previous option, option, batch)."""
        logits, bonus = self.network(features, embeddings).split([self.same_option.shape[1], 1], dim=1)
        return th.addcmul(logits, bonus, self.same_option)


class OptionCritic(nn.Module):
    """Twin critics with a value per option: a part that all options share, plus each one's own.

    :param n_actions: Give such values for each of this many discrete actions.
    """

    def __init__(
        self,
        n_critics: int,
        input_dim: int,
        n_options: int,
        n_actions: int | None,
        net_arch: list[int],
        activation_fn: type[nn.Module],
        layer_norm: bool,
    ) -> None:
        super().__init__()
        self.n_options, self.per_action = n_options, n_actions is not None
        self.twins = Ensemble(n_critics, input_dim, (n_options + 1) * (n_actions or 1), net_arch, activation_fn, layer_norm)

    def forward(self, inputs: Tensor, frozen: bool = False) -> Tensor:
        """(batch, inputs) to (twins, options, batch), or (twins, actions, options, batch)."""
        outputs = self.twins.batch_last(inputs, frozen)
        if self.per_action:
            outputs = outputs.unflatten(1, (-1, self.n_options + 1))
        shared, own = outputs.split([1, self.n_options], dim=-2)
        return shared + own
