"""Distributions over actions, as plain arithmetic so that an update can be traced and a policy exported."""

import math
from typing import NamedTuple

import torch as th
from torch import Tensor
from torch.nn import functional as F

#: The logit of an illegal action. It is finite, so that its probability (0) times its logarithm is 0.
_ILLEGAL = -1e30
#: The lowest log-density of a stored action, per dimension (a uniform policy has -0.7). An old action can lie any distance
#: out in a Gaussian's tail, and without a floor its entropy bonus swamps the rewards and the critics diverge.
_LOWEST_LOG_DENSITY = -3.0


def mask_logits(logits: Tensor, action_masks: Tensor | None) -> Tensor:
    """Make the actions where ``action_masks`` is false impossible."""
    return logits if action_masks is None else logits.masked_fill(~action_masks, _ILLEGAL)


def choose(logits: Tensor, deterministic: bool = False) -> Tensor:
    """The likeliest index along the last axis, or one drawn from the softmax (by the Gumbel-max trick)."""
    if not deterministic:
        logits = logits - th.rand_like(logits).clamp_(min=1e-20).log_().neg_().log_()
    return logits.argmax(-1)


def pick(values: Tensor, indices: Tensor) -> Tensor:
    """``values[..., index]`` with an index for each row: (..., choices) and a broadcastable (...) to (...)."""
    return values.gather(-1, indices.expand(values.shape[:-1]).unsqueeze(-1)).squeeze(-1)


def pick_each(values: Tensor, indices: Tensor, sizes: tuple[int, ...]) -> Tensor:
    """The sum of :func:`pick` over several choices: (..., sum of sizes) and (..., choices) to (...)."""
    return th.stack([pick(*pair) for pair in zip(values.split(sizes, -1), indices.unbind(-1), strict=True)]).sum(0)


def sample_gaussian(mean: Tensor, log_std: Tensor) -> Tensor:
    """A reparameterised sample."""
    return th.addcmul(mean, log_std.exp(), th.randn_like(mean))


class Gaussian(NamedTuple):
    """A diagonal Gaussian."""

    mean: Tensor
    log_std: Tensor


class Draw(NamedTuple):
    """An action for each row, drawn in order to train on it."""

    #: (batch, action size), as the replay buffer holds actions.
    actions: Tensor
    #: What ``log_prob`` takes: the index, or the Gaussian's sample before it is squashed.
    sample: Tensor
    #: The policy's entropy in nats: exact for discrete actions, and estimated from the sample for continuous ones.
    entropy: Tensor


class Categorical:
    """A choice among the legal actions. ``logits`` is (..., actions)."""

    def __init__(self, logits: Tensor, action_masks: Tensor | None = None) -> None:
        self.action_masks = action_masks
        log_probs = self._normalize(mask_logits(logits, action_masks))
        #: Those of illegal actions are finite, but low enough for their exponential to be 0.
        self.log_probs = log_probs if action_masks is None else log_probs.clamp(min=-1e4)

    def _normalize(self, logits: Tensor) -> Tensor:
        return logits.log_softmax(-1)

    def largest_entropy(self) -> Tensor:
        """The entropy of a uniform choice among the legal actions."""
        if self.action_masks is None:
            return self.log_probs.new_full((), math.log(self.log_probs.shape[-1]))
        return self.action_masks.sum(-1).clamp(min=1).log()

    def draw(self) -> Draw:
        index = choose(self.log_probs.detach())
        return Draw(index[..., None], index, self.entropy())

    def entropy(self) -> Tensor:
        return -self.average(self.log_probs)

    def average(self, values: Tensor) -> Tensor:
        """The expectation of a value for each action."""
        return (self.log_probs.exp() * values).sum(-1)

    def log_prob(self, sample: Tensor) -> Tensor:
        return pick(self.log_probs, sample)

    def stored_log_prob(self, actions: Tensor) -> Tensor:
        """The log-probability of actions from the replay buffer."""
        return self.log_prob(actions[..., 0])

    def target_entropy(self, setting: float | str) -> Tensor:
        """As far as the legal actions allow. "auto" is 20% of the largest possible."""
        upper_bound = self.largest_entropy()
        return 0.2 * upper_bound if isinstance(setting, str) else upper_bound.clamp(max=setting)

    def entropy_surplus(self, entropy: Tensor, target: float | str) -> Tensor:
        return entropy - self.target_entropy(target)


class Factored(Categorical):
    """Independent choices, whose logits stand side by side. ``average`` sums over them, so values are taken to add up."""

    def __init__(self, logits: Tensor, action_masks: Tensor | None, sizes: tuple[int, ...]) -> None:
        self.sizes = sizes
        super().__init__(logits, action_masks)

    def _normalize(self, logits: Tensor) -> Tensor:
        return th.cat([part.log_softmax(-1) for part in logits.split(self.sizes, -1)], -1)

    def largest_entropy(self) -> Tensor:
        if self.action_masks is None:
            return self.log_probs.new_full((), sum(map(math.log, self.sizes)))
        return th.stack([part.sum(-1) for part in self.action_masks.split(self.sizes, -1)]).clamp(min=1).log().sum(0)

    def draw(self) -> Draw:
        indices = th.stack([choose(part) for part in self.log_probs.detach().split(self.sizes, -1)], -1)
        return Draw(indices, indices, self.entropy())

    def log_prob(self, sample: Tensor) -> Tensor:
        return pick_each(self.log_probs, sample, self.sizes)

    def stored_log_prob(self, actions: Tensor) -> Tensor:
        return self.log_prob(actions)


class SquashedGaussian:
    """The tanh of a diagonal Gaussian. ``outputs`` is (..., 2 * action size): the means, then the log deviations."""

    def __init__(self, outputs: Tensor) -> None:
        self.mean, log_std = outputs.chunk(2, -1)
        self.log_std = F.hardtanh(log_std, -10.0, 2.0)

    def draw(self) -> Draw:
        sample = sample_gaussian(self.mean, self.log_std)
        return Draw(sample.tanh(), sample, -self.log_prob(sample))

    def average(self, values: Tensor) -> Tensor:
        """The expectation of a critic's value, estimated by the one that it gave a draw: (..., 1) to (...)."""
        return values.squeeze(-1)

    def log_prob(self, sample: Tensor) -> Tensor:
        """The log-density of the action ``tanh(sample)``."""
        noise = (sample - self.mean) / self.log_std.exp()
        # -log(1 - tanh(u)^2) = 2 (u + softplus(-2u) - log 2), which stays exact where tanh saturates.
        stretch = th.add(sample, F.softplus(sample.neg(), beta=2), alpha=2)
        per_dimension = th.addcmul(self.log_std, noise, noise, value=0.5).sub(stretch, alpha=2)
        return -self.mean.shape[-1] * (0.5 * math.log(2 * math.pi) + 2 * math.log(2)) - per_dimension.sum(-1)

    def stored_log_prob(self, actions: Tensor) -> Tensor:
        """The log-density of actions from the replay buffer, with a floor."""
        return self.log_prob(actions.clamp(-0.999, 0.999).atanh()).clamp(min=_LOWEST_LOG_DENSITY * actions.shape[-1])

    def entropy_surplus(self, entropy: Tensor, target: float | str) -> Tensor:
        """How far ``entropy`` is above its target. "auto" is minus half the action's size."""
        return entropy - (-self.mean.shape[-1] / 2 if isinstance(target, str) else target)


def gaussian_log_density(values: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    """Of a diagonal Gaussian, summed over the last axis."""
    noise = (values - mean) / std
    return -0.5 * math.log(2 * math.pi) * noise.shape[-1] - th.addcmul(std.log(), noise, noise, value=0.5).sum(-1)


class PlainGaussian:
    """A diagonal Gaussian. ``outputs`` is (..., 2 * action size): means before a tanh, deviations before a softplus."""

    def __init__(self, outputs: Tensor) -> None:
        mean, spread = outputs.chunk(2, -1)
        self.mean, self.std = mean.tanh(), F.softplus(spread)

    def log_prob(self, sample: Tensor) -> Tensor:
        return gaussian_log_density(sample, self.mean, self.std)

    def entropy(self) -> Tensor:
        return self.std.log().sum(-1) + 0.5 * math.log(2 * math.pi * math.e) * self.std.shape[-1]
