"""The recurrent core: a GRU, an LSTM or nothing, behind one interface with a single state tensor."""

from typing import Any

import torch as th
from torch import Tensor, nn
from torch.nn import functional as F

from sb3_options.networks.gru import unroll_gru


class RecurrentCore(nn.Module):
    """Summarises a sequence of inputs. An LSTM's state is its output and its cell, side by side.

    :param rnn_type: ``"gru"``, ``"lstm"``, or ``None`` for a feed-forward layer of the same width.
    """

    def __init__(self, input_dim: int, hidden_size: int, rnn_type: str | None, activation_fn: type[nn.Module]) -> None:
        super().__init__()
        self.hidden_size = hidden_size
        self.state_size = hidden_size * {None: 0, "gru": 1, "lstm": 2}[rnn_type]
        self.core: Any
        if rnn_type is None:
            self.core = nn.Sequential(nn.Linear(input_dim, hidden_size), activation_fn())
        else:
            self.core = (nn.GRU if rnn_type == "gru" else nn.LSTM)(input_dim, hidden_size)

    def forward(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """(time, batch, inputs) and (batch, state) to the outputs (time, batch, hidden) and the last state."""
        if th.compiler.is_compiling() and self.state_size:
            steps = []
            for from_inputs in F.linear(inputs, self.core.weight_ih_l0, self.core.bias_ih_l0).unbind():
                output, state = self._plain_step(from_inputs, state)
                steps.append(output)
            return th.stack(steps), state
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

    def _plain_step(self, from_inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """One step as arithmetic. Torch's recurrent layers break a compiled graph, and fix an exported one's batch size."""
        from_state = F.linear(state[:, : self.hidden_size], self.core.weight_hh_l0, self.core.bias_hh_l0)
        if isinstance(self.core, nn.GRU):
            reset, update, _ = (from_inputs + from_state).sigmoid().chunk(3, dim=-1)
            candidate = (from_inputs + reset.repeat(1, 3) * from_state)[:, 2 * self.hidden_size :].tanh()
            output = candidate + update * (state - candidate)
            return output, output
        write, keep, candidate, show = (from_inputs + from_state).chunk(4, dim=-1)
        cell = keep.sigmoid() * state[:, self.hidden_size :] + write.sigmoid() * candidate.tanh()
        output = show.sigmoid() * cell.tanh()
        return output, th.cat([output, cell], dim=-1)

    def burn_in(self, inputs: Tensor, mask: Tensor, state: Tensor) -> Tensor:
        """The state after the steps where ``mask`` (time, batch) is true."""
        for step, valid in zip(inputs.split(1), mask.unsqueeze(-1), strict=True):
            state = th.where(valid, self(step, state)[1], state)
        return state
