"""A GRU's unroll with its gradient written out, for training on a CPU.

There ``nn.GRU`` records some twenty small operations per step for autograd, whose bookkeeping costs more than they do.
"""

from typing import Any

import torch as th
from torch import Tensor, nn
from torch.nn import functional as F


class _Unroll(th.autograd.Function):
    @staticmethod
    def forward(ctx: Any, from_inputs: Tensor, initial: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        size = initial.shape[-1]
        # ``mixed`` collects the reset gate, the update gate, and the state's share of the candidate.
        mixed = bias.expand_as(from_inputs).clone()
        mixed[..., : 2 * size] += from_inputs[..., : 2 * size]
        candidates = from_inputs[..., 2 * size :].clone(memory_format=th.contiguous_format)
        outputs, state, transposed = th.empty_like(candidates), initial, weight.T.contiguous()
        steps = zip(mixed, mixed[..., : 2 * size], *mixed.split(size, dim=-1), candidates, outputs, strict=True)
        for all_three, gates, reset, update, from_state, candidate, output in steps:
            all_three.addmm_(state, transposed)
            gates.sigmoid_()
            state = th.lerp(candidate.addcmul_(reset, from_state).tanh_(), state, update, out=output)
        ctx.save_for_backward(mixed, candidates, outputs, initial, weight)
        return outputs

    @staticmethod
    @th.autograd.function.once_differentiable
    def backward(ctx: Any, output_gradients: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        mixed, candidates, outputs, initial, weight = ctx.saved_tensors
        size = initial.shape[-1]
        reset, update, from_state = mixed.split(size, dim=-1)
        previous = th.cat([initial[None], outputs[:-1]])
        # Each step's output, differentiated by the three parts of ``mixed`` before their squashing.
        by_candidate = (1 - update) * (1 - candidates.square())
        by_from_state = by_candidate * reset
        by_reset, by_update = by_from_state * from_state * (1 - reset), (previous - outputs) * update
        slopes = th.stack([by_reset, by_update, by_from_state], dim=-2)
        flat = slopes.flatten(-2)

        totals = th.cat([th.zeros_like(initial)[None], output_gradients])
        steps = zip(totals[:-1], totals[1:], totals[1:, :, None], update, slopes, flat, strict=True)
        for before, after, broadcast, kept, slope, flat_slope in reversed(list(steps)):
            slope.mul_(broadcast)
            before.addcmul_(after, kept).addmm_(flat_slope, weight)
        weight_gradient, bias_gradient = flat.flatten(0, 1).T @ previous.flatten(0, 1), flat.sum((0, 1))
        slopes[:, :, 2] = by_candidate * totals[1:]
        return flat, totals[0], weight_gradient, bias_gradient


def unroll_gru(gru: nn.GRU, inputs: Tensor, state: Tensor) -> Tensor:
    """The outputs of a one-layer ``gru``: (time, batch, inputs) and (batch, size) to (time, batch, size)."""
    input_weight, state_weight, input_bias, state_bias = gru.parameters()
    return _Unroll.apply(F.linear(inputs, input_weight, input_bias), state, state_weight, state_bias)
