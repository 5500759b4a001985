"""A loss's gradient as plain tensors, which a recording or a compiled function can hand to the optimiser."""

from typing import Any, NamedTuple

import torch as th
from torch import Tensor

#: A module with an ``optimizer``, and with ``network_parameters``: those of its parameters that are not tuned coefficients.
Trainable = Any


class Gradients(NamedTuple):
    """A loss's gradient, and what is logged with it."""

    #: One for each of the optimiser's parameters; ``None`` where the loss does not depend on it.
    values: list[Tensor | None]
    #: Over the networks, without the tuned coefficients.
    norm: Tensor
    #: Finite only if both the loss and the gradient are.
    loss_plus_norm: Tensor
    metric_names: tuple[str, ...]
    metrics: Tensor


def optimized_parameters(policy: Trainable) -> list[Tensor]:
    return [parameter for group in policy.optimizer.param_groups for parameter in group["params"]]


def differentiate(policy: Trainable, loss: Tensor, metrics: dict[str, Tensor]) -> Gradients:
    """The gradient of ``loss``. It leaves the parameters' ``grad`` alone, so that it can be recorded."""
    parameters = optimized_parameters(policy)
    learning = [parameter for parameter in parameters if parameter.requires_grad]
    found: dict[Tensor, Tensor] = {}
    values = th.autograd.grad(loss, learning, allow_unused=True)
    with th.no_grad():
        addresses = set()
        for parameter, value in zip(learning, values, strict=True):
            if value is not None:
                # A fused optimiser needs a gradient in its parameter's memory layout, and clipping needs it unshared.
                usable = value.stride() == parameter.stride() and value.data_ptr() not in addresses
                found[parameter] = value if usable else th.empty_like(parameter).copy_(value)
                addresses.add(value.data_ptr())
        of_networks = [found[parameter] for parameter in policy.network_parameters if parameter in found]
        norm = _norm(of_networks)
        metrics = metrics | {"gradient_norm": norm}
        return Gradients(list(map(found.get, parameters)), norm, norm + loss, tuple(metrics), th.stack(list(metrics.values())))


def _norm(tensors: list[Tensor]) -> Tensor:
    if not tensors[0].is_cpu:
        return th.nn.utils.get_total_norm(tensors)
    # On a CPU, joining the small ones costs less than a kernel for each.
    large = [tensor.flatten() for tensor in tensors if tensor.numel() > 2048]
    small = [tensor.flatten() for tensor in tensors if tensor.numel() <= 2048]
    return th.stack([th.dot(flat, flat) for flat in ([*large, th.cat(small)] if small else large)]).sum().sqrt()
