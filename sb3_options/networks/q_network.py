"""The network that values every discrete action at once."""

import torch as th
from torch import Tensor, nn

from sb3_options.networks.heads import DiscreteHead
from sb3_options.networks.layers import Ensemble

#: The share of a gap between two outputs that is no gap in value, and the widest gap of which that holds.
_SURPLUS_GAP, _WIDEST_GAP = 0.9, 0.3


class QNetwork(Ensemble):
    """Dueling networks: errors in a state's value leave the order of its actions alone.

    :param wide_gaps: Hold the gaps between actions ten times as wide as they are, since those that decide an action are often
        smaller than a network's error. That is advantage learning (Bellemare et al., 2016), but the values stay the true ones.
    """

    surplus_gap: Tensor

    def __init__(
        self,
        members: int,
        input_dim: int,
        head: DiscreteHead,
        net_arch: list[int],
        activation_fn: type[nn.Module],
        layer_norm: bool,
        wide_gaps: bool,
    ) -> None:
        super().__init__(members, input_dim, head.size + 1, net_arch, activation_fn, layer_norm)
        self.head = head
        self.register_buffer("surplus_gap", th.tensor(_SURPLUS_GAP * wide_gaps))

    def forward(self, inputs: Tensor, frozen: bool = False) -> Tensor:
        """(batch, inputs) to (members, batch, actions)."""
        value, advantages = super().forward(inputs, frozen).split([1, self.head.size], dim=-1)
        outputs = advantages + (value - advantages.mean(-1, keepdim=True))
        return outputs - self.surplus_gap * self.head.advantages(outputs.detach(), None).clamp(min=-_WIDEST_GAP)
