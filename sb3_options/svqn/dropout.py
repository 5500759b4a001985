"""Hiding replayed frames, as a flickering env would."""

from dataclasses import dataclass

import torch as th
from gymnasium import spaces
from torch import Tensor

from sb3_options.networks.normalization import Preprocessor
from sb3_options.replay.views import SequenceSamples
from sb3_options.support.spaces import ObservationLayout, TensorObservation, map_parts, parts


def droppable_keys(layout: ObservationLayout) -> list[str]:
    """The images or, if there are none, the ``Box`` parts other than the previous reward."""
    boxes = [key for key, part in layout.parts.items() if isinstance(part, spaces.Box) and key != "previous_reward"]
    return [key for key in boxes if layout.is_image(key)] or boxes


@dataclass
class FrameDropout:
    """Sets some parts of some frames to 0. Each window draws its share of such frames, from 0 to ``largest_share``.

    :param sparing: Leave half of the windows alone, and any of which a frame is blank already.
    """

    preprocessor: Preprocessor
    keys: list[str]
    largest_share: float
    sparing: bool

    def __call__(self, windows: SequenceSamples, inputs: TensorObservation) -> tuple[SequenceSamples, TensorObservation]:
        """The windows and their preprocessed rows, as a belief is to see them."""
        frames = parts(windows.observations)[self.keys[0]]
        draws = th.rand(len(frames) + 1, frames.shape[1], device=frames.device)
        shares = self.largest_share * draws[0]
        if self.sparing:
            # An agent that seldom saw a whole window would value its states as if it were about to go blind.
            shares = (2 * shares - self.largest_share) * (frames.flatten(2).amax(2).amin(0) > 0)
        kept = draws[1:] >= shares
        blank = map_parts(lambda part: th.zeros_like(part[0, :1]), windows.observations)
        shown = windows._replace(observations=self._hide(windows.observations, kept, blank))
        # Preprocessing every frame a second time would take a tenth of an update on images.
        return shown, self._hide(inputs, kept.flatten(), self.preprocessor(blank))

    def _hide(self, frames: TensorObservation, kept: Tensor, blank: TensorObservation) -> TensorObservation:
        named = parts(frames)
        for key in self.keys:
            part = named[key]
            weights = kept.view(*kept.shape, *[1] * (part.dim() - kept.dim())).to(part.dtype)
            # Either is several times as quick as ``where``. Whole numbers are raw, so their blank is 0.
            named[key] = parts(blank)[key].lerp(part, weights) if part.is_floating_point() else part * weights
        return named if isinstance(frames, dict) else named.popitem()[1]
