"""A fixed linear memory of the observations. It needs no gradient, so short windows can learn delays of any length."""

import math

import numpy as np
import torch as th
from gymnasium import spaces
from torch import Tensor, nn

from sb3_options.networks.layers import random_mixing
from sb3_options.networks.normalization import Standardize
from sb3_options.support.spaces import NARROW, ObservationLayout, TensorObservation, parts

#: The observation's narrow parts are mixed down to so many numbers. Wide ones are left to the recurrent core.
_CHANNELS = 16
#: About how many numbers the echo holds, and the most oscillators for each channel.
_SIZE, _MOST_OSCILLATORS = 512, 64
#: The steps over which each plain sum fades.
_FADING_STEPS = (4, 16, 64, 256)
#: By so many steps back, all has faded to under 2%.
REACH = 1024
#: Adam moves each of hundreds of weights alike, so at full size what is read would jump about from update to update.
_GAIN = 0.1


def echoed_keys(layout: ObservationLayout) -> list[str]:
    """The parts of an observation that an echo holds."""
    return [key for key, part in layout.parts.items() if spaces.flatdim(part) <= NARROW]


class Echo(nn.Module):
    """Each channel drives damped oscillators of evenly spaced frequencies, from which any recent step can be read linearly.

    It also drives a few fading sums, which keep counts and rare signals for longer. A layer that starts at zero reads it all.
    """

    mixing: Tensor
    transition: Tensor
    #: What is left of an input after each number of steps, the most first: (modes, lags).
    responses: Tensor
    #: The share of the reading weights that an update takes away. It is a tensor, so that a CUDA graph follows it.
    decay: Tensor

    def __init__(self, layout: ObservationLayout, n_outputs: int) -> None:
        super().__init__()
        self.keys = echoed_keys(layout)
        if not self.keys:
            raise ValueError(f"echo needs a part of at most {NARROW} numbers in {layout.space}. Leave it out.")
        n_inputs = sum(spaces.flatdim(layout.parts[key]) for key in self.keys)
        self.register_buffer("mixing", random_mixing(n_inputs, _CHANNELS))
        count = min(_SIZE // (2 * self.mixing.shape[1]), _MOST_OSCILLATORS)
        turning, fading = np.exp((-0.5 + 1j * math.pi * (np.arange(count) + 0.5)) / count), 1 - 1 / np.array(_FADING_STEPS)
        rotations = [th.tensor([[pole.real, pole.imag], [-pole.imag, pole.real]]) for pole in turning]
        self.register_buffer("transition", th.block_diag(*rotations, th.tensor(fading).diag()).float(), persistent=False)
        lags = np.arange(REACH, -1, -1)
        powers = turning[:, None] ** lags
        responses = np.vstack([np.stack([powers.real, powers.imag], 1).reshape(2 * count, -1), fading[:, None] ** lags])
        # Rounding keeps the faded ones out of the denormal range, in which processors are slow.
        self.register_buffer("responses", th.tensor(responses.round(7)).float(), persistent=False)
        self.register_buffer("decay", th.zeros(()), persistent=False)
        self.state_size = self.mixing.shape[1] * len(responses)
        self.scale, self.recall = Standardize((self.state_size,)), nn.Linear(self.state_size, n_outputs, bias=False)
        nn.init.zeros_(self.recall.weight)

    def channels(self, inputs: TensorObservation) -> Tensor:
        """From preprocessed observations: (rows, channels)."""
        return th.cat([parts(inputs)[key].flatten(1) for key in self.keys], dim=1) @ self.mixing

    def step(self, channels: Tensor, state: Tensor) -> Tensor:
        """The next state: (batch, channels) and (batch, state_size) to the latter."""
        faded = state.unflatten(1, (channels.shape[1], -1)) @ self.transition
        return th.addcmul(faded, channels[..., None], self.responses[:, -1]).flatten(1)

    def after(self, channels: Tensor) -> Tensor:
        """The state that so many steps leave, all at once: (time, batch, channels) to (batch, state_size)."""
        return (channels.flatten(1).T @ self.responses[:, -len(channels) :].T).view(-1, self.state_size)

    def forward(self, states: Tensor) -> Tensor:
        """What is read from these states."""
        return self.recall(self.scale(states)) * _GAIN
