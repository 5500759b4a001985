"""From raw observations to feature vectors."""

from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor, NatureCNN
from torch import Tensor, nn

from sb3_options.networks.layers import target_of
from sb3_options.networks.normalization import Preprocessor
from sb3_options.networks.patches import CombinedPatchExtractor, PatchExtractor
from sb3_options.support.spaces import ObservationLayout, TensorObservation, parts

#: SB3's extractors that send images through the Nature CNN.
_NATURE_EXTRACTORS = (NatureCNN, CombinedExtractor)
#: The smallest image that the Nature CNN's three convolutions fit.
_SMALLEST_IMAGE = 36


def choose_extractor(
    layout: ObservationLayout, expects_images: bool | None, image_encoder: str
) -> type[BaseFeaturesExtractor]:
    """:param expects_images: What the policy's name says of a simple space, if anything."""
    space, is_nature = layout.extractor_space(), image_encoder == "nature"
    if isinstance(space, spaces.Dict):
        return CombinedPatchExtractor if layout.has_images and not is_nature else CombinedExtractor
    if not (is_image_space(space) if expects_images is None else expects_images):
        return FlattenExtractor
    return NatureCNN if is_nature else PatchExtractor


def _check_images(space: spaces.Space, extractor_class: type, normalize_images: bool) -> None:
    for key, part in parts(space).items():
        image = is_image_space(part, normalized_image=not normalize_images)
        if not image and extractor_class is NatureCNN:
            raise ValueError(f"A CNN policy needs uint8 images, not {part}. Use MlpPolicy or MultiInputPolicy.")
        if image and min(part.shape[1:]) < _SMALLEST_IMAGE:
            raise ValueError(
                f"The image '{key}' of shape {part.shape} is too small for the Nature CNN, which needs "
                f"{_SMALLEST_IMAGE} pixels a side. Use gymnasium.wrappers.ResizeObservation or FlattenObservation."
            )


class Encoder(nn.Module):
    """Normalises observations and passes them through one of SB3's features extractors."""

    def __init__(
        self,
        layout: ObservationLayout,
        extractor_class: type[BaseFeaturesExtractor],
        extractor_kwargs: dict[str, Any],
        normalize_images: bool,
        normalize_observations: bool,
        subtract_background: bool = False,
    ) -> None:
        super().__init__()
        self.space, self._extractor_kwargs = layout.extractor_space(), extractor_kwargs
        nature_cnn = extractor_class in _NATURE_EXTRACTORS
        if nature_cnn:
            _check_images(self.space, extractor_class, normalize_images)
        self.preprocessor = Preprocessor(layout, normalize_images, normalize_observations, nature_cnn, subtract_background)
        self.features_extractor = extractor_class(self.space, **extractor_kwargs)
        self.size = self.features_extractor.features_dim
        self.has_convolutions = any(isinstance(layer, nn.Conv2d) for layer in self.features_extractor.modules())
        self.privileged: Encoder | None = None
        self.privileged_size = 0

    def add_privileged(self, privileged: "Encoder") -> None:
        """Give the critics an encoder for the parts of the observation that only they see."""
        self.privileged, self.privileged_size = privileged, privileged.size

    def for_critics(self, features: Tensor, observations: TensorObservation) -> Tensor:
        """Features or beliefs, followed by those of any privileged parts."""
        return features if self.privileged is None else th.cat([features, self.privileged(observations)], dim=-1)

    def update_statistics(self, observations: TensorObservation, weight: int = 1) -> None:
        for encoder in filter(None, (self, self.privileged)):
            encoder.preprocessor.update(observations, weight)

    def add_critic_extractor(self, shared: bool) -> None:
        """Give the critics an extractor, their own or the policy's, with a target copy."""
        own = self.features_extractor
        self.critic_extractor = own if shared else type(own)(self.space, **self._extractor_kwargs)
        self.critic_extractor_target = target_of(self.critic_extractor)

    def forward(self, observations: TensorObservation) -> Tensor:
        """The features that the agent acts on: (batch, size)."""
        return self.features_extractor(self.preprocessor(observations))
