"""The terms that objectives share, as pure functions of tensors."""

import torch as th
from torch import Tensor
from torch.nn import functional as F

from sb3_options.networks.distributions import Categorical
from sb3_options.support.averages import masked_mean


def td_targets(rewards: Tensor, discounts: Tensor, next_values: Tensor) -> Tensor:
    """The rewards plus the discounted value of the state after them."""
    return th.addcmul(rewards, discounts, next_values)


def traced_targets(targets: Tensor, next_values: Tensor, traces: Tensor) -> Tensor:
    """One-step targets plus the later steps' errors, each weighted by the traces between: three (time, batch) to a fourth.

    :param next_values: What the next step's error is measured from: its action's value as in Retrace, or its state's.
    :param traces: The weight of the next step's error.
    """
    traced = list(targets.unbind())
    for time in reversed(range(len(traced) - 1)):
        traced[time] = th.addcmul(traced[time], traces[time], traced[time + 1] - next_values[time])
    return th.stack(traced)


def twin_loss(predictions: Tensor, targets: Tensor, mask: Tensor | None = None) -> Tensor:
    """The mean squared error of each twin against the same targets: (twins, batch, ...) and (batch, ...) to a scalar."""
    if mask is None:
        return F.mse_loss(predictions, targets.detach().expand_as(predictions))
    return masked_mean((predictions - targets.detach()).square().mean(0), mask)


def soft_q_value(policy: Categorical, q_values: Tensor, temperature: Tensor, free_entropy: Tensor) -> Tensor:
    """A state's soft value (SVQN, Eq. 8), in which entropy counts from ``free_entropy``: (batch, actions) to (batch,).

    With the largest entropy that is the paper's uniform action prior. If the policy is the softmax of ``q_values``, the
    value is then ``temperature * log(mean(exp(q_values / temperature)))``.
    """
    return policy.average(q_values - temperature * policy.log_probs) - temperature * free_entropy


def gaussian_kl(mean: Tensor, log_std: Tensor, prior_mean: Tensor, prior_log_std: Tensor) -> Tensor:
    """KL(Gaussian, prior) in each dimension (SVQN, Eq. 22)."""
    log_ratio = log_std - prior_log_std
    return 0.5 * ((2 * log_ratio).exp() + ((mean - prior_mean) * (-prior_log_std).exp()).square() - 1) - log_ratio


def standard_kl(mean: Tensor, log_std: Tensor) -> Tensor:
    """KL(Gaussian, standard normal) in each dimension (SVQN, Eq. 14)."""
    return 0.5 * ((2 * log_std).exp() + mean.square() - 1) - log_std


def reconstruction_error(predictions: Tensor, targets: Tensor, mask: Tensor | None, relative: bool) -> Tensor:
    """The mean squared error (SVQN, Eq. 15 and 17): two (batch, ...) and a (batch,) mask to a scalar.

    :param relative: Give the share of the targets' variance that is left unexplained, at most 1.
        That depends neither on an image's size nor on how little of it moves.
    """
    predictions, targets = predictions.flatten(1), targets.flatten(1)
    error = masked_mean((predictions - targets).square().mean(1), mask)
    if not relative:
        return error
    variance = masked_mean((targets - masked_mean(targets, mask, per_feature=True)).square().mean(1), mask)
    return error / th.maximum(variance, error.detach()).clamp(min=1e-4)


def project_onto_atoms(probs: Tensor, returns: Tensor, bound: float) -> Tensor:
    """Share each return's probability between the two nearest of evenly spaced atoms, which keeps the mean.

    Two (atoms, batch) to (atoms, batch). The atoms reach from ``-bound`` to ``bound``, and a return beyond them is clipped.
    """
    last = len(probs) - 1
    places = ((returns + bound) * (last / (2 * bound))).clamp(0, last)
    # A return that is not a number still needs a valid index. Its share keeps the NaN, so the update is refused.
    below = places.long().clamp(0, last - 1)
    upper_share = probs * (places - below)
    return th.zeros_like(probs).scatter_add_(0, below, probs - upper_share).scatter_add_(0, below + 1, upper_share)


def categorical_loss(logits: Tensor, target_probs: Tensor) -> Tensor:
    """Each twin's mean cross-entropy to the same distributions: (twins, atoms, batch) and (atoms, batch) to a scalar."""
    return (logits.log_softmax(1) * target_probs).sum() / -(len(logits) * logits.shape[-1])
