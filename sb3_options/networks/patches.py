"""An image encoder made of plain matrix products, with about a twentieth of the Nature CNN's arithmetic."""

import math

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim, is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn
from torch.nn import functional as F

#: An image is cut into at most so many patches a side.
_GRID = 14
#: The numbers that describe a patch, for each of up to so many channels, and those that describe four neighbouring patches.
_PER_PATCH, _MOST_CHANNELS, _PER_BLOCK = 16, 2, 24


def grid_of(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The rows and columns of patches, both even, in a (channels, height, width) image."""
    return tuple(2 * math.ceil(side / (2 * math.ceil(side / _GRID))) for side in shape[1:])


def _patches(images: Tensor) -> Tensor:
    """(batch, channels, height, width) to (batch, channels, rows, patch height, columns, patch width), padded with 0."""
    (rows, columns), (height, width) = grid_of(images.shape[1:]), images.shape[2:]
    if height % rows or width % columns:
        images = F.pad(images, (0, -width % columns, 0, -height % rows))
    return images.unflatten(3, (columns, -1)).unflatten(2, (rows, -1))


def coarsen(images: Tensor) -> Tensor:
    """Each patch's highest value plus its lowest. Unlike a mean, that shows a small thing on an empty background in full."""
    patches = _patches(images)
    return patches.amax(3).amax(-1) + patches.amin(3).amin(-1)


class PatchExtractor(BaseFeaturesExtractor):
    """A layer over each patch, one over each two by two of those, and a normalised one over all. It takes any size.

    :param features_dim: The number of features.
    :param normalized_image: As for SB3's ``NatureCNN``, whether the image may be of any dtype and range.
    """

    def __init__(self, observation_space: spaces.Box, features_dim: int = 128, normalized_image: bool = False) -> None:
        super().__init__(observation_space, features_dim)
        if not is_image_space(observation_space, normalized_image=normalized_image):
            raise ValueError(f"A CNN policy needs uint8 images, not {observation_space}. Use MlpPolicy or MultiInputPolicy.")
        channels, rows, height, columns, width = _patches(th.zeros(1, *observation_space.shape)).shape[1:]
        per_patch = _PER_PATCH * min(channels, _MOST_CHANNELS)
        # Without biases, an empty patch gives no activity, and the few that hold something decide the gradient.
        self.patch = nn.Linear(channels * height * width, per_patch, bias=False)
        self.block = nn.Linear(4 * per_patch, _PER_BLOCK, bias=False)
        self.whole = nn.Sequential(
            nn.Linear(rows * columns // 4 * _PER_BLOCK, features_dim), nn.LayerNorm(features_dim), nn.ReLU()
        )

    def forward(self, observations: Tensor) -> Tensor:
        blocks = _patches(observations).unflatten(4, (-1, 2)).unflatten(2, (-1, 2)).permute(0, 2, 5, 3, 6, 1, 4, 7)
        return self.whole(self.block(self.patch(blocks.flatten(5)).relu().flatten(3)).relu().flatten(1))


class CombinedPatchExtractor(BaseFeaturesExtractor):
    """SB3's ``CombinedExtractor``, with a :class:`PatchExtractor` for each image."""

    def __init__(self, observation_space: spaces.Dict, cnn_output_dim: int = 128, normalized_image: bool = False) -> None:
        images = {
            key: PatchExtractor(part, cnn_output_dim, normalized_image)  # type: ignore[arg-type]
            for key, part in observation_space.items()
            if is_image_space(part, normalized_image=normalized_image)
        }
        sizes = [cnn_output_dim if key in images else get_flattened_obs_dim(part) for key, part in observation_space.items()]
        super().__init__(observation_space, int(sum(sizes)))
        self.keys = list(observation_space)
        self.extractors = nn.ModuleList(images.get(key, nn.Flatten()) for key in self.keys)

    def forward(self, observations: dict[str, Tensor]) -> Tensor:
        return th.cat([extractor(observations[key]) for key, extractor in zip(self.keys, self.extractors, strict=True)], dim=1)
