"""Multi-layer perceptrons, alone and stacked."""

import torch as th
from torch import Tensor, nn
from torch.nn import functional as F


def _activation(activation_fn: type[nn.Module]) -> nn.Module:
    # The layer before has no use for its output, so the commonest activation may overwrite it.
    return nn.ReLU(inplace=True) if activation_fn is nn.ReLU else activation_fn()


class Trunk(nn.Sequential):
    """The hidden layers of a perceptron. With an empty ``net_arch`` it is the identity."""

    def __init__(self, input_dim: int, net_arch: list[int], activation_fn: type[nn.Module]) -> None:
        layers: list[nn.Module] = []
        for width in net_arch:
            layers.append(nn.Linear(input_dim, width))
            layers.append(_activation(activation_fn))
            input_dim = width
        super().__init__(*layers)
        self.output_dim = input_dim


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

    def forward(self, inputs: Tensor, frozen: bool) -> Tensor:
        if frozen:
            return th.baddbmm(self.bias.detach(), inputs, self.weight.detach())
        return th.baddbmm(self.bias, inputs, self.weight)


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
        self.activation = _activation(activation_fn)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, inputs: Tensor, frozen: bool = False) -> Tensor:
        """(..., inputs) to (members, ..., outputs).

        :param frozen: Let gradients reach the inputs only, as a policy loss needs.
        """
        values = inputs.reshape(1, -1, inputs.shape[-1]).expand(self.members, -1, -1)
        for depth, layer in enumerate(self.hidden):
            values = layer(values, frozen)
            # Normalising the first layer is enough to bound the output on inputs far from the data.
            if self.layer_norm and depth == 0:
                values = F.layer_norm(values, values.shape[-1:])
            values = self.activation(values)
        return self.output(values, frozen).reshape(self.members, *inputs.shape[:-1], -1)


class DuelingEnsemble(Ensemble):
    """Q-networks with one output more than there are actions: the first is added to the others, less their mean.

    Errors in a state's value then leave the order of its actions alone.
    """

    def forward(self, inputs: Tensor, frozen: bool = False) -> Tensor:
        outputs = super().forward(inputs, frozen)
        value, advantages = outputs.split([1, outputs.shape[-1] - 1], dim=-1)
        return advantages + (value - advantages.mean(-1, keepdim=True))
