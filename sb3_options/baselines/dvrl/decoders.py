"""Drawing an image from a vector."""

import math

from torch import Tensor, nn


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
