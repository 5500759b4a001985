"""Pure functions of tensors that more than one algorithm's losses are made of."""

import torch as th
from torch import Tensor
from torch.nn import functional as F


def masked_mean(values: Tensor, mask: Tensor | None, batch_dims: int | None = None) -> Tensor:
    """The mean over the entries where ``mask`` is 1, or 0 if there are none.

    :param mask: Shaped like the leading axes of ``values``; ``None`` keeps everything.
    :param batch_dims: How many leading axes to average over. By default all of them.
    """
    dims = tuple(range(values.dim() if batch_dims is None else batch_dims))
    if mask is None:
        return values.mean(dims)
    weights = mask.reshape(mask.shape + (1,) * (values.dim() - mask.dim()))
    return (values * weights).sum(dims) / mask.sum().clamp(min=1)


def twin_loss(predictions: Tensor, targets: Tensor, mask: Tensor | None = None) -> Tensor:
    """The mean squared error of each twin against the same targets: (twins, ...) and (...) to a scalar."""
    if mask is None:
        return F.mse_loss(predictions, targets.detach().expand_as(predictions))
    return masked_mean((predictions - targets.detach()).square().mean(0), mask)


def soft_value(log_probs: Tensor, values: Tensor, temperature: Tensor) -> Tensor:
    """A discrete policy's expected value plus its entropy bonus: two (..., choices) to (...)."""
    return (log_probs.exp() * (values - temperature * log_probs)).sum(-1)


def entropy(log_probs: Tensor) -> Tensor:
    """A discrete distribution's entropy in nats: (..., choices) to (...)."""
    return -(log_probs.exp() * log_probs).sum(-1)


def pick(values: Tensor, indices: Tensor) -> Tensor:
    """``values[..., index]`` with an index for each row: (..., choices) and a broadcastable (...) to (...)."""
    return values.gather(-1, indices.expand(values.shape[:-1]).unsqueeze(-1)).squeeze(-1)


def can_bootstrap(next_action_masks: Tensor | None, discounts: Tensor) -> Tensor | None:
    """0 where a target needs a state whose legal actions are unknown, as after a time limit, and 1 elsewhere."""
    if next_action_masks is None:
        return None
    return th.logical_or(next_action_masks.any(-1), discounts == 0).float()
