"""The space that skills move in: the two features of the observation that change most slowly."""

import math

import torch as th
from stable_baselines3.common.preprocessing import get_flattened_obs_dim, is_image_space
from torch import Tensor, nn
from torch.nn import functional as F

from sb3_options.networks.layers import random_mixing
from sb3_options.networks.normalization import Preprocessor, count_wild, winsorize
from sb3_options.support.spaces import ObservationLayout, TensorObservation, parts

N_DIMENSIONS = 2
#: An image is averaged down to this many cells a side.
_IMAGE_CELLS = 8
#: The most inputs whose slow features are solved for directly. More are first mixed down to as many at random.
_WIDEST = 256
#: A direction that changes less than this in a step, against the one that changes most, is beyond the agent's control.
_STILL = 1e-7
#: A feature whose variance is over this many times that of its change in a step is shrunk by the excess, at most so far.
_SLOWEST_SEEN, _SMALLEST_FACTOR = 100.0, 0.05


def slow_directions(states: Tensor, changes: Tensor) -> Tensor:
    """The directions whose variance over states is largest against that of their change in a step.

    Two (steps, inputs) to (inputs, 2). The slowest changes with variance 1, and the second counts less the faster it is.
    Directions that do not change, or always change alike, such as a goal's position or a clock, are left out.
    """
    states, changes = states.double(), changes.double()
    variances, axes = th.linalg.eigh(th.atleast_2d(changes.T.cov(correction=0)))
    moving = variances > max(_STILL * float(variances[-1]), 1e-12)
    whitening = axes[:, moving] * variances[moving].rsqrt()
    spreads, mixes = th.linalg.eigh(whitening.T @ th.atleast_2d(states.T.cov(correction=0)) @ whitening)
    spreads, mixes = spreads.flip(0)[:N_DIMENSIONS].clamp(min=1e-12), mixes.flip(1)[:, :N_DIMENSIONS]
    directions = whitening @ mixes * (spreads / spreads[:1]).sqrt()
    return F.pad(directions, (0, N_DIMENSIONS - directions.shape[1])).float()


def shrinking_axes(directions: Tensor, states: Tensor, changes: Tensor) -> Tensor:
    """The (inputs, 2) matrix ``A`` for which ``x - x A Aᵀ`` shrinks the slowest features, and leaves the rest alone."""
    slowness = (states @ directions).var(0, correction=0) / (changes @ directions).var(0, correction=0).clamp(min=1e-12)
    axes = F.pad(th.linalg.qr(directions).Q, (0, max(N_DIMENSIONS - len(directions), 0)))
    return axes * (1 - (_SLOWEST_SEEN / slowness).clamp(_SMALLEST_FACTOR, 1)).sqrt()


def _without_leaps(inputs: Tensor, next_inputs: Tensor) -> tuple[Tensor, Tensor]:
    """All but the few steps that change most. One wild reading makes two of them, and a slow feature would look fast."""
    changes = next_inputs - inputs
    sizes = (changes.abs() / winsorize(changes).std(0, correction=0).clamp(min=1e-3)).amax(1)
    kept = sizes.argsort()[: len(sizes) - 2 * count_wild(sizes)]
    return inputs[kept], next_inputs[kept]


class SkillSpace(nn.Module):
    """Reads the observation for the skills, with statistics of its own, and says how far a step moved.

    :param layout: Of the observation's parts that the skills see.
    """

    mixing: Tensor
    projection: Tensor
    shrinking: Tensor

    def __init__(self, layout: ObservationLayout) -> None:
        super().__init__()
        self.preprocessor = Preprocessor(layout, normalize_images=True, normalize_observations=True)
        #: The side of the squares that each image is averaged over.
        self.cells = {
            key: [math.ceil(side / _IMAGE_CELLS) for side in part.shape[1:]]  # type: ignore[index]
            for key, part in layout.parts.items()
            if is_image_space(part)
        }
        self.size = sum(
            self._flatten(key, th.zeros(1, *layout.shapes[key])).numel() if key in self.cells else get_flattened_obs_dim(part)
            for key, part in parts(layout.extractor_space()).items()
        )
        self.register_buffer("mixing", random_mixing(self.size, _WIDEST))
        self.register_buffer("projection", th.zeros(self.size, N_DIMENSIONS))
        self.register_buffer("shrinking", th.zeros(self.size, N_DIMENSIONS))

    def _flatten(self, key: str, values: Tensor) -> Tensor:
        return (F.avg_pool2d(values, self.cells[key]) if key in self.cells else values).flatten(1)

    def forward(self, observations: TensorObservation) -> Tensor:
        """The standardised observation: (batch, size)."""
        named = parts(self.preprocessor(observations))
        return th.cat([self._flatten(key, part) for key, part in zip(self.preprocessor.keys, named.values(), strict=True)], 1)

    def for_skills(self, inputs: Tensor) -> Tensor:
        """What the skills act on. They barely see where they are, so a gait that is learnt in one place works in the next."""
        return inputs - inputs @ self.shrinking @ self.shrinking.T

    def movement(self, inputs: Tensor, next_inputs: Tensor) -> Tensor:
        """(batch, 2), from two results of ``forward``."""
        return (next_inputs - inputs) @ self.projection

    @th.no_grad()
    def fit(self, observations: TensorObservation, next_observations: TensorObservation, weight: int) -> None:
        """Find the slow features of these steps anew. The statistics count them ``weight`` times."""
        self.preprocessor.update(observations, weight=weight)
        inputs, next_inputs = _without_leaps(self(observations), self(next_observations))
        states, changes = ((part @ self.mixing).cpu() for part in (inputs, next_inputs - inputs))
        before = self.movement(inputs, next_inputs)
        self.projection.copy_(self.mixing @ slow_directions(states, changes).to(self.mixing.device))
        self.shrinking.copy_(shrinking_axes(self.projection.cpu(), inputs.cpu(), (next_inputs - inputs).cpu()))
        # The answer is free to turn or flip, which would swap the skills' goals, so it is turned to match the last one.
        if before.any():
            left, _, right = th.linalg.svd((self.movement(inputs, next_inputs).T @ before).cpu())
            self.projection.copy_(self.projection @ (left @ right).to(self.mixing.device))
