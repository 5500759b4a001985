"""A particle filter over a learnt model."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim, is_image_space
from torch import Tensor, nn
from torch.nn import functional as F

from sb3_options.baselines.dvrl.decoders import ImageDecoder
from sb3_options.networks.cores import RecurrentCore
from sb3_options.networks.distributions import gaussian_log_density
from sb3_options.networks.layers import Trunk, perceptron
from sb3_options.support.spaces import parts

#: The least variance of a Gaussian. Without it, an observation that never changes has an unbounded likelihood.
_LEAST_VARIANCE = 1e-4


class Particles(NamedTuple):
    #: (batch, particles, size): each particle's summary of its past, and the latent state that it drew last.
    histories: Tensor
    latents: Tensor
    #: (batch, particles), not normalised.
    log_weights: Tensor

    def log_evidence(self) -> Tensor:
        """The estimate of log p(observation | the past): (batch,)."""
        return self.log_weights.logsumexp(-1) - math.log(self.log_weights.shape[-1])


def resample(log_weights: Tensor, uniforms: Tensor) -> Tensor:
    """An ancestor for each particle, in proportion to the weights: two (batch, particles) to a third."""
    bounds = log_weights.softmax(-1).cumsum(-1)[:, None, :-1]
    return (bounds < uniforms[:, :, None]).sum(-1)


class ParticleFilter(ABC):
    """Sequential Monte Carlo, for any model with a Gaussian prior and proposal. A Gaussian is a mean and a deviation."""

    @abstractmethod
    def prior(self, histories: Tensor, inputs: Any) -> tuple[Tensor, Tensor]:
        """p(latent | history, action)."""

    @abstractmethod
    def proposal(self, histories: Tensor, inputs: Any) -> tuple[Tensor, Tensor]:
        """q(latent | history, action, observation)."""

    @abstractmethod
    def absorb(self, histories: Tensor, latents: Tensor, inputs: Any) -> tuple[Tensor, Tensor]:
        """log p(observation | history, latent, action), and the next histories."""

    def advance(self, histories: Tensor, ancestors: Tensor, noise: Tensor, inputs: Any) -> Particles:
        """One step. All that is random comes in as ``ancestors`` and ``noise``, so a step can be repeated with a gradient."""
        histories = histories.gather(1, ancestors[:, :, None].expand_as(histories))
        mean, std = self.proposal(histories, inputs)
        latents = th.addcmul(mean, std, noise)
        log_ratios = gaussian_log_density(latents, *self.prior(histories, inputs)) - gaussian_log_density(latents, mean, std)
        log_likelihoods, histories = self.absorb(histories, latents, inputs)
        return Particles(histories, latents, log_likelihoods + log_ratios)


class FilterInputs(NamedTuple):
    """One step's: the encoded observation and previous action, (batch, width), and the observation's preprocessed parts."""

    seen: Tensor
    done: Tensor
    targets: dict[str, Tensor]


def _gaussian(outputs: Tensor) -> tuple[Tensor, Tensor]:
    mean, spread = outputs.chunk(2, -1)
    return mean, (F.softplus(spread) + _LEAST_VARIANCE).sqrt()


def _beside(values: Tensor, *shared: Tensor) -> Tensor:
    """Each particle's values, followed by those that all particles share."""
    return th.cat([values, *(part[:, None].expand(-1, values.shape[1], -1) for part in shared)], dim=-1)


class LearntFilter(nn.Module, ParticleFilter):
    """DVRL's model, and the GRU that sums its particles up."""

    def __init__(
        self,
        space: spaces.Space,
        n_features: int,
        action_size: int,
        hidden_size: int,
        widths: list[int],
        activation_fn: type[nn.Module],
    ) -> None:
        super().__init__()
        self.observation_encoder = Trunk(n_features, widths, activation_fn)
        self.action_encoder = Trunk(action_size, [max(hidden_size // 2, 1)], activation_fn)
        self.latent_encoder = Trunk(hidden_size, [hidden_size], activation_fn)
        seen, done = self.observation_encoder.output_dim, self.action_encoder.output_dim
        self.prior_network = perceptron(hidden_size + done, 2 * hidden_size, [hidden_size], activation_fn)
        self.proposal_network = perceptron(hidden_size + done + seen, 2 * hidden_size, [hidden_size], activation_fn)
        self.keys = list(parts(space))
        #: Real numbers are Gaussian. Pixels and the codes of discrete parts are Bernoulli.
        self.is_gaussian = [isinstance(part, spaces.Box) and not is_image_space(part) for part in parts(space).values()]
        self.decoders = nn.ModuleList(
            ImageDecoder(2 * hidden_size + done, part.shape, activation_fn)
            if is_image_space(part)
            else perceptron(
                2 * hidden_size + done, (1 + gaussian) * int(get_flattened_obs_dim(part)), [hidden_size], activation_fn
            )
            for part, gaussian in zip(parts(space).values(), self.is_gaussian, strict=True)
        )
        self.transition = RecurrentCore(hidden_size + done + seen, hidden_size, "gru", activation_fn)
        self.summary = RecurrentCore(2 * hidden_size + 1, hidden_size, "gru", activation_fn)

    def prior(self, histories: Tensor, inputs: FilterInputs) -> tuple[Tensor, Tensor]:
        return _gaussian(self.prior_network(_beside(histories, inputs.done)))

    def proposal(self, histories: Tensor, inputs: FilterInputs) -> tuple[Tensor, Tensor]:
        return _gaussian(self.proposal_network(_beside(histories, inputs.done, inputs.seen)))

    def absorb(self, histories: Tensor, latents: Tensor, inputs: FilterInputs) -> tuple[Tensor, Tensor]:
        codes, batch = self.latent_encoder(latents), (-1, histories.shape[1])
        causes, terms = _beside(th.cat([histories, codes], dim=-1), inputs.done).flatten(0, 1), []
        for key, decoder, is_gaussian in zip(self.keys, self.decoders, self.is_gaussian, strict=True):
            outputs, target = decoder(causes).flatten(1).unflatten(0, batch), inputs.targets[key].flatten(1)[:, None]
            bernoulli = None if is_gaussian else (outputs * target - F.softplus(outputs)).sum(-1)
            terms.append(gaussian_log_density(target, *_gaussian(outputs)) if bernoulli is None else bernoulli)
        _, after = self.transition(_beside(codes, inputs.done, inputs.seen).flatten(0, 1)[None], histories.flatten(0, 1))
        return sum(terms[1:], terms[0]), after.unflatten(0, batch)

    def summarize(self, particles: Particles) -> Tensor:
        """The belief: (batch, hidden size)."""
        weights = particles.log_weights.softmax(-1)[:, :, None]
        rows = th.cat([particles.histories, self.latent_encoder(particles.latents), weights], dim=-1)
        return self.summary(rows.transpose(0, 1).contiguous(), th.zeros_like(particles.histories[:, 0]))[1]
