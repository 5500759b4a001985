"""The recurrent core: a GRU, an LSTM or nothing, behind one interface with a single state tensor."""

import torch as th
from torch import Tensor, nn

from sb3_options.recurrent.gru import unroll_gru


class Memory(nn.Module):
    """Summarises a sequence of inputs. An LSTM's state is its output and its cell, side by side.

    :param rnn_type: ``"gru"``, ``"lstm"``, or ``None`` for a feed-forward layer of the same width.
    """

    def __init__(self, input_dim: int, hidden_size: int, rnn_type: str | None, activation_fn: type[nn.Module]) -> None:
        super().__init__()
        self.hidden_size = hidden_size
        self.state_size = hidden_size * {None: 0, "gru": 1, "lstm": 2}[rnn_type]
        self.core: nn.Module
        if rnn_type is None:
            self.core = nn.Sequential(nn.Linear(input_dim, hidden_size), activation_fn())
        else:
            self.core = (nn.GRU if rnn_type == "gru" else nn.LSTM)(input_dim, hidden_size)

    def forward(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """(time, batch, inputs) and (batch, state) to the outputs (time, batch, hidden) and the last state."""
        if isinstance(self.core, nn.GRU):
            if inputs.is_cpu and th.is_grad_enabled():
                outputs = unroll_gru(self.core, inputs, state)
            else:
                outputs, _ = self.core(inputs, state[None].contiguous())
            return outputs, outputs[-1]
        if isinstance(self.core, nn.LSTM):
            outputs, last = self.core(inputs, tuple(part.contiguous() for part in state[None].chunk(2, dim=-1)))
            return outputs, th.cat(last, dim=-1)[0]
        return self.core(inputs), state

    @th.no_grad()
    def burn_in(self, inputs: Tensor, mask: Tensor, state: Tensor) -> Tensor:
        """The state after the steps where ``mask`` (time, batch) is true. No gradient passes through them."""
        for step, real in zip(inputs.split(1), mask.unsqueeze(-1), strict=True):
            state = th.where(real, self(step, state)[1], state)
        return state
