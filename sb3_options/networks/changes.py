"""How the observation has changed since the step before."""

import torch as th
from torch import Tensor, nn

from sb3_options.networks.normalization import Standardize
from sb3_options.support.spaces import ObservationLayout, TensorObservation, parts


class Changes(nn.Module):
    """The standardised change of each entry of the observation's vectors. An episode's first step has a change of 0.

    One step moves a position by a few hundredths of its spread. A recurrent core is slow to learn so small a difference.
    """

    def __init__(self, layout: ObservationLayout) -> None:
        super().__init__()
        self.widths = layout.vector_sizes
        if not self.widths:
            raise ValueError(f"use_changes needs a Box observation that is not an image, not {layout.parts}. Leave it out.")
        self.size = sum(self.widths.values())
        #: Acting carries the last vectors, and a 1 that tells them from the zeros that an episode starts with.
        self.state_size = self.size + 1
        self.scale = Standardize((self.size,))

    def _vectors(self, observations: TensorObservation) -> Tensor:
        """(rows, size), whatever the leading axes."""
        return th.cat([parts(observations)[key].float().reshape(-1, width) for key, width in self.widths.items()], dim=-1)

    def _standardize(self, changes: Tensor) -> Tensor:
        # While acting, the drift of a VecNormalize moves entries that never change in a replayed episode, such as a goal.
        return self.scale(changes) * (self.scale.variance.mean > 0)

    def step(self, observation: TensorObservation, state: Tensor) -> tuple[Tensor, Tensor]:
        """The changes of one step, (batch, size), and the next state."""
        vectors, previous, begun = self._vectors(observation), state[:, :-1], state[:, -1:]
        return self._standardize((vectors - previous) * begun), th.cat([vectors, th.ones_like(begun)], dim=-1)

    def along(self, stretches: list[TensorObservation], batch_size: int) -> Tensor:
        """The changes into each frame but the first, (time, batch, size), of stretches that follow one another."""
        vectors = th.cat([self._vectors(stretch) for stretch in stretches]).view(-1, batch_size, self.size)
        return self._standardize(vectors[1:] - vectors[:-1])

    def update(self, frames: TensorObservation, next_frames: TensorObservation, weight: int = 1) -> None:
        self.scale.update(self.between(frames, next_frames), weight)

    def between(self, frames: TensorObservation, next_frames: TensorObservation) -> Tensor:
        """In the observation's own units: (rows, size)."""
        return self._vectors(next_frames) - self._vectors(frames)
