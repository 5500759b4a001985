"""SVQN's variational terms, as pure functions of tensors."""

import torch as th
from torch import Tensor

from sb3_options.support.tensors import masked_mean


def gaussian_kl(mean: Tensor, log_std: Tensor, prior_mean: Tensor, prior_log_std: Tensor) -> Tensor:
    """KL(Gaussian, prior) in each dimension (Eq. 22)."""
    log_ratio = log_std - prior_log_std
    return 0.5 * ((2 * log_ratio).exp() + ((mean - prior_mean) * (-prior_log_std).exp()).square() - 1) - log_ratio


def standard_kl(mean: Tensor, log_std: Tensor) -> Tensor:
    """KL(Gaussian, standard normal) in each dimension (Eq. 14)."""
    return 0.5 * ((2 * log_std).exp() + mean.square() - 1) - log_std


def reconstruction_error(predictions: Tensor, targets: Tensor, mask: Tensor | None, relative: bool) -> Tensor:
    """The mean squared error (Eq. 15 and 17): two (batch, ...) and a (batch,) mask to a scalar.

    :param relative: Give the share of the targets' variance that is left unexplained, at most 1.
        That depends neither on an image's size nor on how little of it moves.
    """
    predictions, targets = predictions.flatten(1), targets.flatten(1)
    error = masked_mean((predictions - targets).square().mean(1), mask)
    if not relative:
        return error
    variance = masked_mean((targets - masked_mean(targets, mask, batch_dims=1)).square().mean(1), mask)
    return error / th.maximum(variance, error.detach()).clamp(min=1e-4)
