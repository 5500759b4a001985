"""Networks that give their outputs for all options in one pass.

The batch is their outputs' first axis, but their last in memory: sums over a few options are then several times faster
on a CPU.
"""

import torch as th
from torch import Tensor, nn

from sb3_options.networks.distributions import pick
from sb3_options.networks.layers import Ensemble, Trunk

#: The previous option at an episode's first step. As an index it takes the last entry, which stands for "no option yet".
NO_OPTION = -1


def log_softmax(logits: Tensor) -> Tensor:
    """Over the last axis. Torch's own would put the batch first in memory."""
    return logits.movedim(0, -1).log_softmax(-2).movedim(-1, 0)


def unless_forced(chosen: Tensor, forced: Tensor | None) -> Tensor:
    """The forced options, for all rows or for each. Where one is negative, the chosen one stands."""
    return chosen if forced is None else th.where(forced < 0, chosen, forced)


def of_option(values: Tensor, options: Tensor) -> Tensor:
    """Each row's entry for its option: (batch, options, size) and (batch,) to (batch, size)."""
    if values.shape[1] == 1:
        return values.squeeze(1)
    return pick(values.mT, (options % values.shape[1])[:, None])


class EmbeddingNetwork(nn.Module):
    """A perceptron whose output layer is gated and shifted by an option's embedding.

    The hidden layers are shared, so all options together cost little more than one.
    """

    def __init__(self, trunk: Trunk, output_dim: int, embedding_dim: int) -> None:
        super().__init__()
        self.trunk = trunk
        self.output = nn.Linear(trunk.output_dim, output_dim)
        self.modulation = nn.Linear(embedding_dim, trunk.output_dim + output_dim, bias=False)

    def forward(self, features: Tensor, embeddings: Tensor) -> Tensor:
        """(batch, features) and (options, embedding) to (batch, options, outputs)."""
        weight, bias = self.output.weight, self.output.bias
        gate, shift = self.modulation(embeddings).unsqueeze(1).split([weight.shape[1], weight.shape[0]], dim=-1)
        weights, biases = th.addcmul(weight, weight, gate).flatten(0, 1), (bias + shift).view(-1, 1)
        return th.addmm(biases, weights, self.trunk(features).T).T.unflatten(1, (len(embeddings), -1))


class OptionActor(nn.Module):
    """The option policy, which sees the previous option."""

    same_option: Tensor

    def __init__(self, trunk: Trunk, n_options: int, embedding_dim: int) -> None:
        super().__init__()
        # The extra output is a bonus for going on with the previous option.
        self.network = EmbeddingNetwork(trunk, n_options + 1, embedding_dim)
        self.register_buffer("same_option", th.eye(n_options + 1, n_options), persistent=False)

    def forward(self, features: Tensor, embeddings: Tensor) -> Tensor:
        """(batch, features) and (options + 1, embedding) to logits of shape (batch, previous option, option)."""
        logits, bonus = self.network(features, embeddings).split([self.same_option.shape[1], 1], dim=-1)
        return th.addcmul(logits, bonus, self.same_option)


class OptionCritic(nn.Module):
    """Twin critics with a value per option: a part that all options share, plus each one's own.

    :param n_values: The number of values under each option: one, or one for each discrete action.
    """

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
        self.twins = Ensemble(n_critics, input_dim, n_values * (n_options + 1), net_arch, activation_fn, layer_norm)

    def forward(self, inputs: Tensor, frozen: bool = False) -> Tensor:
        """(batch, inputs), or a batch for each twin, to (twins, batch, values, options)."""
        shared, own = self.twins(inputs, frozen).unflatten(-1, (-1, self.n_options + 1)).split([1, self.n_options], dim=-1)
        return shared + own

    def values(self, inputs: Tensor, options: Tensor | None, frozen: bool = False) -> Tensor:
        """Each row's values under its option, (twins, batch, values), or else under all: (twins, batch, options, values)."""
        values = self(inputs, frozen)
        return values.mT if options is None else pick(values, options[..., None])

    def values_to_climb(self, inputs: Tensor, options: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's value by one twin, with a gradient, and the lowest of all twins', without: two (batch,).

        The twins take the rows in turn, so a policy climbs their mean at the cost of one backward pass, and no part of
        the batch, such as its recent rows, meets one twin alone.
        """
        twins = self.twins.members
        if len(inputs) % twins:
            values = self.values(inputs, options, frozen=True).squeeze(-1)
            return values.mean(0), values.detach().amin(0)
        inputs, options = inputs.unflatten(0, (-1, twins)).transpose(0, 1), options.unflatten(0, (-1, twins)).T
        values = self.values(inputs, options, frozen=True).squeeze(-1)
        with th.no_grad():
            lowest = values.detach()
            for shift in range(1, twins):
                by_another = pick(self(inputs.roll(shift, 0)).squeeze(2).roll(-shift, 0), options)
                lowest = th.minimum(lowest, by_another)
        return values.T.flatten(), lowest.T.flatten()
