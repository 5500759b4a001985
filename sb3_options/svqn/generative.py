"""The SVQN paper's two generative models, and the belief that has them."""

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from torch import Tensor, nn

from sb3_options.networks.beliefs import Belief, Latents
from sb3_options.networks.decoders import ImageDecoder
from sb3_options.networks.distributions import sample_gaussian
from sb3_options.networks.layers import perceptron
from sb3_options.support.spaces import parts


class GaussianHead(nn.Module):
    """A diagonal Gaussian's mean and log standard deviation. The latter lies between -5 and 1."""

    def __init__(self, input_dim: int, latent_dim: int, net_arch: list[int], activation_fn: type[nn.Module]) -> None:
        super().__init__()
        self.network = perceptron(input_dim, 2 * latent_dim, net_arch, activation_fn)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        mean, spread = self.network(inputs).chunk(2, dim=-1)
        return mean, 6 * spread.sigmoid() - 5


class VariationalModel(nn.Module):
    """The posterior q(s | h), the conditional prior p(s | previous s, previous action), and their two decoders."""

    def __init__(
        self, space: spaces.Space, action_size: int, hidden_size: int, latent_dim: int, activation_fn: type[nn.Module]
    ) -> None:
        super().__init__()
        self.posterior = GaussianHead(hidden_size, latent_dim, [], activation_fn)
        self.prior = GaussianHead(latent_dim + action_size, latent_dim, [hidden_size], activation_fn)
        self.prior_decoder = perceptron(latent_dim, latent_dim + action_size, [hidden_size], activation_fn)
        self.keys = list(parts(space))
        self.decoders = nn.ModuleList(
            ImageDecoder(latent_dim, part.shape, activation_fn)
            if isinstance(part, spaces.Box) and len(part.shape) == 3
            else perceptron(latent_dim, int(get_flattened_obs_dim(part)), [hidden_size], activation_fn)
            for part in parts(space).values()
        )
        self.has_images = any(isinstance(decoder, ImageDecoder) for decoder in self.decoders)

    def decode(self, latents: Tensor) -> dict[str, Tensor]:
        """Each part of the preprocessed observation, from (batch, latent). Those that are not images come flat."""
        return {key: decoder(latents) for key, decoder in zip(self.keys, self.decoders, strict=True)}


class VariationalBelief(Belief):
    """A belief with a latent state. The agent acts on the posterior's mean, and trains on samples from it."""

    def add_model(self, space: spaces.Space, latent_dim: int, keep_outputs: bool, activation_fn: type[nn.Module]) -> None:
        """:param keep_outputs: Whether the belief holds the core's outputs after the latent state."""
        hidden_size = self.memory.hidden_size
        self.model = VariationalModel(space, self.head.size, hidden_size, latent_dim, activation_fn)
        self.keep_outputs = keep_outputs
        self.size += latent_dim if keep_outputs else latent_dim - hidden_size
        #: Without its losses nothing would hold the posterior's noise in check, so training then uses the mean too.
        self.draws_samples = True

    def acting_networks(self) -> list[str]:
        return [*super().acting_networks(), "model.posterior"]

    def _join(self, latents: Tensor, outputs: Tensor) -> Tensor:
        return th.cat([latents, outputs], dim=-1) if self.keep_outputs else latents

    def for_acting(self, outputs: Tensor) -> Tensor:
        return self._join(self.model.posterior(outputs)[0], outputs)

    def for_training(self, outputs: Tensor, state: Tensor) -> tuple[Tensor, Latents | None]:
        if not self.draws_samples:
            return super().for_training(outputs, state)
        before = state[None, :, : self.memory.hidden_size] if self.memory.state_size else th.zeros_like(outputs[:1])
        mean, log_std = self.model.posterior(th.cat([before, outputs]))
        samples = sample_gaussian(mean, log_std)
        return self._join(samples[1:], outputs), Latents(mean, log_std, samples)
