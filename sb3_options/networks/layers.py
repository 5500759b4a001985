"""Multi-layer perceptrons, alone and stacked."""

import copy
from typing import Any, TypeVar

import torch as th
from torch import Tensor, nn
from torch.nn import functional as F

Network = TypeVar("Network", bound=nn.Module)


def target_of(network: Network) -> Network:
    """A copy that does not learn. Kept beside the network as ``<name>_target``, it is moved toward it by the policy."""
    return copy.deepcopy(network).requires_grad_(False).eval()


def random_mixing(n_inputs: int, widest: int) -> Tensor:
    """A matrix that leaves up to ``widest`` inputs as they are, and mixes more down to so many. Distances roughly scale."""
    return th.randn(n_inputs, widest) if n_inputs > widest else th.eye(n_inputs)


def make_activation(activation_fn: type[nn.Module]) -> nn.Module:
    # The layer before has no use for its output, so the commonest activation may overwrite it.
    return nn.ReLU(inplace=True) if activation_fn is nn.ReLU else activation_fn()


class Trunk(nn.Sequential):
    """The hidden layers of a perceptron. With an empty ``net_arch`` it is the identity."""

    def __init__(self, input_dim: int, net_arch: list[int], activation_fn: type[nn.Module]) -> None:
        layers: list[nn.Module] = []
        for width in net_arch:
            layers.append(nn.Linear(input_dim, width))
            layers.append(make_activation(activation_fn))
            input_dim = width
        super().__init__(*layers)
        self.output_dim = input_dim


class NormalizedTrunk(Trunk):
    """Hidden layers with LayerNorm."""

    def __init__(self, input_dim: int, net_arch: list[int], activation_fn: type[nn.Module]) -> None:
        super().__init__(input_dim, net_arch, activation_fn)
        for depth in reversed(range(len(net_arch))):
            self.insert(2 * depth + 1, nn.LayerNorm(net_arch[depth]))
        for weight in self.unit_rows():
            weight.data = F.normalize(weight.data, dim=-1)

    def unit_rows(self) -> list[Tensor]:
        """The weights whose size normalisation hides. Their rows start at norm 1."""
        return [layer.weight for layer in self if isinstance(layer, nn.Linear)]


def perceptron(input_dim: int, output_dim: int, net_arch: list[int], activation_fn: type[nn.Module]) -> nn.Sequential:
    """Hidden layers and a linear output."""
    trunk = Trunk(input_dim, net_arch, activation_fn)
    return nn.Sequential(*trunk, nn.Linear(trunk.output_dim, output_dim))


class _StackedLinear(nn.Module):
    def __init__(self, members: int, input_dim: int, output_dim: int) -> None:
        super().__init__()
        bound = input_dim**-0.5
        self.weight = nn.Parameter(th.empty(members, input_dim, output_dim).uniform_(-bound, bound))
        self.bias = nn.Parameter(th.empty(members, 1, output_dim).uniform_(-bound, bound))

    def weights(self, frozen: bool) -> tuple[Tensor, Tensor]:
        return (self.weight.detach(), self.bias.detach()) if frozen else (self.weight, self.bias)


class Ensemble(nn.Module):
    """Independent perceptrons, such as twin critics, evaluated in one batched pass. They start by predicting 0."""

    def __init__(
        self,
        members: int,
        input_dim: int,
        output_dim: int,
        net_arch: list[int],
        activation_fn: type[nn.Module],
        layer_norm: bool,
    ) -> None:
        super().__init__()
        self.members = members
        self.layer_norm = layer_norm
        widths = [input_dim, *net_arch]
        self.hidden = nn.ModuleList(_StackedLinear(members, *pair) for pair in zip(widths, net_arch, strict=False))
        self.output = _StackedLinear(members, widths[-1], output_dim)
        self.activation = make_activation(activation_fn)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, inputs: Tensor, frozen: bool = False) -> Tensor:
        """(batch, inputs), or a batch for each member, to (members, batch, outputs).

        In memory the batch comes last, which makes sums over a few outputs several times faster on a CPU.

        :param frozen: Let gradients reach the inputs only, as a policy loss needs.
        """
        values, activation = inputs.expand(self.members, -1, -1), self.activation
        layer: Any
        for depth, layer in enumerate(self.hidden):
            weight, bias = layer.weights(frozen)
            values = th.baddbmm(bias, values, weight)
            # Normalising the first layer is enough to bound the output on inputs far from the data.
            if self.layer_norm and depth == 0:
                values = F.layer_norm(values, values.shape[-1:])
            values = activation(values)
        weight, bias = self.output.weights(frozen)
        return th.baddbmm(bias.mT, weight.mT.contiguous(), values.mT).mT


class ScalarCritic(Ensemble):
    """Twin critics that predict the mean return, whatever the option."""

    def values(self, inputs: Tensor, options: Tensor | None = None) -> Tensor:
        return self(inputs)

    def values_to_climb(self, inputs: Tensor, options: Tensor | None) -> tuple[Tensor, Tensor]:
        """The lowest twin's value, with a gradient for the inputs and without: two (batch,)."""
        lowest = self(inputs, frozen=True).squeeze(-1).amin(0)
        return lowest, lowest.detach()
