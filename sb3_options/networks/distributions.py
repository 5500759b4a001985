"""Action distributions as pure functions, so that an update can be traced and a policy exported."""

import math

import torch as th
from torch import Tensor
from torch.nn import functional as F

#: The logit of an illegal action. It is finite, so that its probability (0) times its logarithm is 0.
_ILLEGAL = -1e30


def mask_logits(logits: Tensor, action_masks: Tensor | None) -> Tensor:
    """Make the actions where ``action_masks`` is false impossible."""
    return logits if action_masks is None else logits.masked_fill(~action_masks, _ILLEGAL)


def masked_log_softmax(logits: Tensor, action_masks: Tensor | None) -> Tensor:
    """Log-probabilities over the legal actions. Those of illegal ones are low enough to underflow to 0."""
    log_probs = mask_logits(logits, action_masks).log_softmax(-1)
    return log_probs if action_masks is None else log_probs.clamp(min=-1e4)


def max_entropy(logits: Tensor, action_masks: Tensor | None) -> Tensor:
    """The entropy of a uniform choice among the legal actions."""
    if action_masks is None:
        return logits.new_full((), math.log(logits.shape[-1]))
    return action_masks.sum(-1).clamp(min=1).log()


def entropy_surplus(nats: Tensor, target: float | str, logits: Tensor, action_masks: Tensor | None) -> Tensor:
    """How far a discrete policy's entropy is above a target that the legal actions allow. "auto" is 30% of the most."""
    most = max_entropy(logits, action_masks)
    return nats - (0.3 * most if isinstance(target, str) else most.clamp(max=target))


def choose(logits: Tensor, deterministic: bool = False, dim: int = -1) -> Tensor:
    """The likeliest index along an axis, or one drawn from the softmax (by the Gumbel-max trick)."""
    if not deterministic:
        logits = logits - th.rand_like(logits).clamp_(min=1e-20).log_().neg_().log_()
    return logits.argmax(dim)


def gaussian_parameters(outputs: Tensor, dim: int = -1) -> tuple[Tensor, Tensor]:
    """Split a network's outputs into a mean and a bounded log standard deviation."""
    mean, log_std = outputs.chunk(2, dim)
    return mean, F.hardtanh(log_std, -10.0, 2.0)


def sample_gaussian(mean: Tensor, log_std: Tensor) -> Tensor:
    """A reparameterised sample."""
    return th.addcmul(mean, log_std.exp(), th.randn_like(mean))


def squashed_log_prob(unsquashed: Tensor, mean: Tensor, log_std: Tensor, dim: int = -1) -> Tensor:
    """The log-density of the action ``tanh(unsquashed)``, where ``unsquashed`` is Gaussian. ``dim`` is the action's axis."""
    noise = (unsquashed - mean) / log_std.exp()
    # -log(1 - tanh(u)^2) = 2 (u + softplus(-2u) - log 2), which stays exact where tanh saturates.
    stretch = th.add(unsquashed, F.softplus(unsquashed.neg(), beta=2), alpha=2)
    per_dimension = th.addcmul(log_std, noise, noise, value=0.5).sub(stretch, alpha=2)
    return -mean.shape[dim] * (0.5 * math.log(2 * math.pi) + 2 * math.log(2)) - per_dimension.sum(dim)


def squashed_action(outputs: Tensor, deterministic: bool) -> Tensor:
    """An action in [-1, 1] from an actor's outputs."""
    mean, log_std = gaussian_parameters(outputs)
    return (mean if deterministic else sample_gaussian(mean, log_std)).tanh()
