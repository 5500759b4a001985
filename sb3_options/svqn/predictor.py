"""The model that says what an action will bring."""

import math

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from torch import Tensor, nn

from sb3_options.networks.changes import Changes
from sb3_options.networks.layers import Trunk
from sb3_options.networks.normalization import Standardize
from sb3_options.networks.patches import grid_of
from sb3_options.replay.views import DistinctSteps
from sb3_options.support.spaces import ObservationLayout, parts

#: The default width of the hidden layer, and the default weight of the errors.
WIDTH, WEIGHT = 128, 3.0


def _coarse_image(width: int, shape: tuple[int, ...]) -> nn.Module:
    coarse = (shape[0], *grid_of(shape))
    return nn.Sequential(nn.Linear(width, math.prod(coarse)), nn.Unflatten(1, coarse))


class Predictor(nn.Module):
    """From a belief and an action to the reward and the next observation.

    For a vector it gives the change, standardised: a position is nearly its own best prediction, and only the change
    calls for a velocity. Where the belief holds the last change, that is nearly the next one in turn, so it gives their
    difference. For discrete parts it gives the next value, as the encoder takes it, and for images one number a patch.

    :param of_changes: With ``False``, it gives the next value for vectors too.
    """

    def __init__(
        self, layout: ObservationLayout, n_inputs: int, width: int, activation_fn: type[nn.Module], of_changes: bool = True
    ) -> None:
        super().__init__()
        self.trunk = Trunk(n_inputs, [width], activation_fn)
        vectors = layout.vector_sizes if of_changes else {}
        self.vector_keys, self.vector_sizes = list(vectors), list(vectors.values())
        self.n_changes = sum(self.vector_sizes)
        #: The changes of all vectors, then the reward.
        self.numbers, self.scale = nn.Linear(width, self.n_changes + 1), Standardize((self.n_changes + 1,))
        others = {key: part for key, part in parts(layout.extractor_space()).items() if key not in self.vector_keys}
        images = {key: part.shape for key, part in others.items() if isinstance(part, spaces.Box) and len(part.shape) == 3}
        self.image_keys = list(images)
        self.other_keys = list(others)
        self.decoders = nn.ModuleList(
            _coarse_image(width, images[key]) if key in images else nn.Linear(width, int(get_flattened_obs_dim(part)))
            for key, part in others.items()
        )

    def forward(self, beliefs: Tensor, encoded_actions: Tensor) -> Tensor:
        """The hidden layer."""
        return self.trunk(th.cat([beliefs, encoded_actions], dim=-1))

    def expected_features(self, hidden: Tensor) -> Tensor:
        """What ``numbers`` and :meth:`decode` take."""
        return hidden

    def decode(self, features: Tensor) -> dict[str, Tensor]:
        """The parts of the next observation that are not vectors."""
        return {key: decoder(features) for key, decoder in zip(self.other_keys, self.decoders, strict=True)}

    def outcomes(
        self, frames: dict[str, Tensor], next_frames: dict[str, Tensor], rewards: Tensor, last_changes: Tensor | float
    ) -> Tensor:
        """What ``numbers`` predicts, before it is standardised: (batch, changes + 1)."""
        changes = [(next_frames[key].float() - frames[key].float()).reshape(len(rewards), -1) for key in self.vector_keys]
        return th.cat([th.cat(changes, dim=-1) - last_changes, rewards[:, None]], dim=-1) if changes else rewards[:, None]

    def update_statistics(self, steps: DistinctSteps, changes: Changes | None, weight: int) -> None:
        last_changes = 0.0 if changes is None else changes.between(steps.previous_observations, steps.observations)
        frames = parts(steps.observations), parts(steps.next_observations)
        self.scale.update(self.outcomes(*frames, steps.rewards, last_changes), weight)

    def read(self, features: Tensor, last_changes: Tensor | float) -> tuple[dict[str, Tensor], dict[str, Tensor], Tensor]:
        """The vectors' changes, flat and in the env's units; the other parts; and the reward."""
        outcomes = self.scale.undo(self.numbers(features))
        outcomes[:, :-1] += last_changes
        *changes, rewards = outcomes.split([*self.vector_sizes, 1], dim=-1)
        return dict(zip(self.vector_keys, changes, strict=True)), self.decode(features), rewards.squeeze(-1)
