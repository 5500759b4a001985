"""The two generative models of a variational belief."""

import math

from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from torch import Tensor, nn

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


class ImageDecoder(nn.Module):
    """Two transposed convolutions from a grid of an eighth of the image's size: far cheaper than the encoder."""

    def __init__(self, latent_dim: int, shape: tuple[int, ...], activation_fn: type[nn.Module]) -> None:
        super().__init__()
        channels, self.height, self.width = shape
        grid = (32, math.ceil(self.height / 8), math.ceil(self.width / 8))
        self.layers = nn.Sequential(
            nn.Linear(latent_dim, math.prod(grid)),
            activation_fn(),
            nn.Unflatten(1, grid),
            nn.ConvTranspose2d(32, 16, kernel_size=4, stride=2, padding=1),
            activation_fn(),
            nn.Conv2d(16, 16 * channels, kernel_size=1),
            nn.PixelShuffle(4),
        )

    def forward(self, latents: Tensor) -> Tensor:
        return self.layers(latents)[..., : self.height, : self.width]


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
