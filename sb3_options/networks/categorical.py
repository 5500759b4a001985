"""Twin critics that predict a distribution over returns, with batch normalisation."""

from typing import Any

import torch as th
from gymnasium import spaces
from torch import Tensor, nn

from sb3_options.networks.layers import make_activation
from sb3_options.support import checks

#: The returns that a distribution is over, in the critics' unit, are this many, evenly spaced from minus to plus the bound.
N_ATOMS, BOUND = 51, 5.0
#: How far the running statistics move toward those of a batch.
_MOMENTUM = 0.01
#: The default ``net_arch`` that goes with this critic.
ARCHITECTURE = {"pi": [128, 128], "qf": [128, 128, 128]}
#: The features for each action that a critic copes with unaided, and the most that it multiplies actions by.
_FEATURES_PER_ACTION, _LARGEST_GAIN = 3, 5.0


def input_gains(n_features: int, n_actions: int) -> Tensor:
    """What a critic multiplies its inputs by: features, then actions.

    Without a gain, a few actions are drowned among many standardised features, and the policy climbs the critic's noise.
    """
    gain = min(max(n_features / (_FEATURES_PER_ACTION * n_actions), 1.0), _LARGEST_GAIN)
    return th.cat([th.ones(n_features), th.full((n_actions,), gain)])


def choose_critic(critic_type: str, action_space: spaces.Space, layer_norm: Any) -> str:
    """What a policy's ``critic_type`` stands for: ``"categorical"`` or ``"scalar"``."""
    is_box = isinstance(action_space, spaces.Box)
    critic_type = checks.choice("auto", "categorical", "scalar")("critic_type", critic_type)
    if critic_type == "categorical" and not is_box:
        raise ValueError("critic_type='categorical' needs Box actions. Leave it out.")
    if is_box and critic_type != "scalar" and not checks.flag("layer_norm", layer_norm):
        raise ValueError("layer_norm=False is for scalar critics. Add critic_type='scalar' to policy_kwargs, or leave it out.")
    return critic_type.replace("auto", "categorical" if is_box else "scalar")


class _NormalizedLayer(nn.Module):
    """A linear layer, batch normalisation and an activation for each twin. Values are (twins, width, batch)."""

    #: Each unit's running mean and inverse deviation.
    statistics: Tensor

    def __init__(self, members: int, input_dim: int, width: int, activation_fn: type[nn.Module]) -> None:
        super().__init__()
        self.activation = make_activation(activation_fn)
        self.weight = nn.Parameter(nn.functional.normalize(th.randn(members, width, input_dim), dim=-1))
        self.scale, self.shift = nn.Parameter(th.ones(members * width)), nn.Parameter(th.zeros(members * width))
        self.register_buffer("statistics", th.stack([th.zeros(members * width), th.ones(members * width)]))

    def by_batch(self, inputs: Tensor) -> Tensor:
        """Normalised by this batch's statistics, which the running ones follow while the layer learns."""
        values = th.bmm(self.weight, inputs)
        # With a group for each unit this is batch normalisation, in the layout that lets twins share one product.
        units, rows = len(self.scale), values.shape[-1]
        outputs, *found = th.native_group_norm(
            values.view(1, units, rows), self.scale, self.shift, 1, units, rows, units, 1e-5
        )
        if th.is_grad_enabled():
            self.statistics.lerp_(th.cat(found).detach(), _MOMENTUM)
        return self.activation(outputs).view_as(values)

    def by_history(self, inputs: Tensor) -> Tensor:
        """Normalised by the running statistics. Gradients reach the inputs only."""
        with th.no_grad():
            mean, inverse_std = self.statistics
            gain = self.scale * inverse_std
            shape = (*self.weight.shape[:2], 1)
            weight, bias = self.weight * gain.view(shape), th.addcmul(self.shift, mean, gain, value=-1).view(shape)
        return self.activation(th.baddbmm(bias, weight, inputs))


class CategoricalCritic(nn.Module):
    """Each twin gives the probabilities of :data:`N_ATOMS` returns, for a state, an action and an option.

    :param gains: What the inputs are multiplied by; see :func:`input_gains`.
    """

    atoms: Tensor
    option_codes: Tensor
    gains: Tensor

    def __init__(
        self,
        n_critics: int,
        input_dim: int,
        n_options: int,
        net_arch: list[int],
        activation_fn: type[nn.Module],
        gains: Tensor,
    ) -> None:
        super().__init__()
        self.members = n_critics
        self.register_buffer("gains", gains)
        self.register_buffer("atoms", th.linspace(-BOUND, BOUND, N_ATOMS)[:, None], persistent=False)
        self.register_buffer("option_codes", th.eye(n_options)[:, 1:].contiguous(), persistent=False)
        widths = [input_dim + n_options - 1, *net_arch]
        self.hidden: Any = nn.ModuleList(
            _NormalizedLayer(n_critics, *pair, activation_fn) for pair in zip(widths, net_arch, strict=False)
        )
        self.output_weight = nn.Parameter(th.zeros(n_critics, N_ATOMS, widths[-1]))
        self.output_bias = nn.Parameter(th.zeros(n_critics, N_ATOMS, 1))

    def unit_rows(self) -> list[Tensor]:
        """The weights whose size normalisation hides. Their rows start at norm 1."""
        return [layer.weight for layer in self.hidden]

    def _columns(self, inputs: Tensor, options: Tensor | None) -> Tensor:
        inputs = inputs * self.gains
        if self.option_codes.numel():
            inputs = th.cat([inputs, self.option_codes[options]], dim=-1)
        return inputs.T.expand(self.members, -1, -1)

    def logits(self, inputs: Tensor, options: Tensor | None, rows: slice) -> Tensor:
        """The logits of some rows, (twins, atoms, rows), with the whole batch's statistics."""
        values = self._columns(inputs, options)
        for layer in self.hidden:
            values = layer.by_batch(values)
        return th.baddbmm(self.output_bias, self.output_weight, values[..., rows])

    def mean(self, probs: Tensor) -> Tensor:
        """(..., atoms, batch) to (..., batch)."""
        return (probs * self.atoms).sum(-2)

    def values(self, inputs: Tensor, options: Tensor | None = None) -> Tensor:
        """Each row's mean return, whatever else is in the batch: (twins, batch, 1). Gradients reach the inputs only."""
        values = self._columns(inputs, options)
        for layer in self.hidden:
            values = layer.by_history(values)
        return self.mean(th.baddbmm(self.output_bias.detach(), self.output_weight.detach(), values).softmax(1))[..., None]

    def values_to_climb(self, inputs: Tensor, options: Tensor) -> tuple[Tensor, Tensor]:
        """The lowest twin's value, with a gradient and without: two (batch,)."""
        lowest = self.values(inputs, options).squeeze(-1).amin(0)
        return lowest, lowest.detach()
