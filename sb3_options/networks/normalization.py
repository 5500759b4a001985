"""Running statistics that free learning from the units of observations and rewards.

They are updated on the policy's device, and saved with the policy.
"""

import math

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from torch import Tensor, nn
from torch.nn import functional as F

from sb3_options.support.averages import masked_mean
from sb3_options.support.spaces import ObservationLayout, TensorObservation, parts

_GAUSSIAN_KURTOSIS = 3.0
#: Standardised values are clipped at this many deviations.
_LARGEST_DEVIATION = 10.0
#: Until there are statistics, values are clipped at this size, whose square leaves room in a float32.
_LARGEST_VALUE = 1e6
#: What the rarest spikes shrink to.
_SMALLEST_SPIKE = 3**-0.5
#: So many of a sample's lowest and highest values of an entry may be wild, if the sample has five times as many.
_WILD_READINGS = 8


def count_wild(sample: Tensor) -> int:
    """How many of a sample's rows may be wild, on either side."""
    return min(_WILD_READINGS, len(sample) // 5)


def winsorize(sample: Tensor) -> Tensor:
    """Each entry's few most extreme values, brought in to the nearest of the others. No row may stand in ``sample`` twice."""
    low, high = (sample.topk(count_wild(sample) + 1, 0, largest).values[-1] for largest in (False, True))
    return sample.clamp(low, high)


class RunningMean(nn.Module):
    """The plain mean of the first ``window`` values, then an exponential moving average over about that many."""

    mean: Tensor
    count: Tensor

    def __init__(self, shape: tuple[int, ...] = (), window: int = 1000, persistent: bool = True) -> None:
        super().__init__()
        self.window = window
        self.register_buffer("mean", th.zeros(shape), persistent)
        self.register_buffer("count", th.zeros(()), persistent)

    def update(self, value: Tensor, weight: int = 1) -> Tensor:
        """Take in a value as if ``weight`` times, and return the new mean. One that is not finite changes nothing."""
        value, mean = value.detach(), self.mean
        count = self.count.add_(weight).clamp_(max=self.window)
        return mean.lerp_(th.where(value.abs() < math.inf, value, mean), count.reciprocal() if weight == 1 else weight / count)

    def excess(self, values: Tensor, mask: Tensor | None) -> Tensor:
        """Take in the mean of positive values, and return each over the new mean, less 1."""
        return values / (self.update(masked_mean(values, mask)) + 1e-6) - 1


class RewardScale(nn.Module):
    """The root mean square of replayed rewards, or 1 until one is not zero."""

    def __init__(self) -> None:
        super().__init__()
        self.square = RunningMean()

    def forward(self) -> Tensor:
        return F.threshold(self.square.mean, 1e-30, 1.0).sqrt()

    def update(self, rewards: Tensor, mask: Tensor | None = None) -> None:
        self.square.update(masked_mean(rewards.square(), mask))


class Standardize(nn.Module):
    """Zero mean and unit variance in each dimension, clipped at ten deviations. The identity until updated.

    A few wild readings in a sample do not reach the statistics.
    """

    inverse_std: Tensor
    bound: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.center = RunningMean(shape)
        self.variance = RunningMean(shape)
        self.register_buffer("inverse_std", th.ones(shape))
        self.register_buffer("bound", th.tensor(_LARGEST_VALUE))

    def forward(self, values: Tensor) -> Tensor:
        bound = self.bound
        return ((values.float() - self.center.mean) * self.inverse_std).clamp(-bound, bound)

    def undo(self, standardized: Tensor) -> Tensor:
        """Back in the values' own units."""
        return standardized / self.inverse_std + self.center.mean

    def update(self, sample: Tensor, weight: int = 1) -> None:
        """Take in distinct steps, as if ``weight`` times."""
        self.take_in(winsorize(sample.float()), weight)

    def take_in(self, values: Tensor, weight: int) -> None:
        """The same for values that hold no wild reading."""
        center = self.center.update(values.mean(0), weight)
        variance = self.variance.update((values - center).square().mean(0), weight)
        self.inverse_std.copy_((variance + self._rounding()).rsqrt())
        self.bound.fill_(_LARGEST_DEVIATION)

    def _rounding(self) -> Tensor:
        """A floor under the variance, which keeps the rounding error of a constant input from being blown up into a signal."""
        return 1e-10 * self.center.mean.square() + 1e-12

    def change_units(self, factor: Tensor, shift: Tensor) -> None:
        """Give the same results from now on, for inputs that are ``factor`` times what they were, plus ``shift``."""
        self.center.mean.mul_(factor).add_(shift)
        self.variance.mean.mul_(factor.square())
        self.inverse_std.div_(factor)

    def count_as_standard(self, bound: float) -> None:
        """Take the inputs so far to have been standardised already, and clipped at ``bound``."""
        self.variance.mean.fill_(1.0)
        self.bound.fill_(bound)
        for moment in self.children():
            if isinstance(moment, RunningMean):
                moment.count.fill_(moment.window)


class StandardizeSpikes(Standardize):
    """Also divides each dimension by its kurtosis over a Gaussian's, where that is above 1.

    An entry that is mostly at rest, such as a contact force, has a small deviation. Divided by that, its spikes would
    drown the other entries. Here they shrink as they get rarer, down to a size of about 0.6.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(shape)
        self.fourth_moment = RunningMean(shape)
        self.bound = self.bound.expand(shape).clone()

    def take_in(self, values: Tensor, weight: int) -> None:
        super().take_in(values, weight)
        moment = self.fourth_moment.update((values - self.center.mean).square().square().mean(0), weight)
        excess = (moment * self.inverse_std**4 / _GAUSSIAN_KURTOSIS).nan_to_num().clamp(min=1)
        # The second term keeps the rarest spikes, which may be a signal, from fading away.
        self.inverse_std.div_(th.minimum(excess, 3 * excess.sqrt()))
        # Spikes that are too few to reach the statistics get the same size.
        self.bound.masked_fill_(self.variance.mean <= self._rounding(), _SMALLEST_SPIKE)

    def change_units(self, factor: Tensor, shift: Tensor) -> None:
        super().change_units(factor, shift)
        self.fourth_moment.mean.mul_(factor**4)


class OneHot(nn.Module):
    """One-hot codes for ``Discrete`` and ``MultiDiscrete`` spaces, wherever they start."""

    def __init__(self, space: spaces.Discrete | spaces.MultiDiscrete) -> None:
        super().__init__()
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        starts = np.ravel(space.start)
        self.n_inputs = len(sizes)
        codes = np.concatenate([start + np.arange(size) for start, size in zip(starts, sizes, strict=True)])
        self.codes: Tensor
        self.sources: Tensor
        self.register_buffer("codes", th.as_tensor(codes, dtype=th.long), persistent=False)
        self.register_buffer("sources", th.as_tensor(np.repeat(np.arange(len(sizes)), sizes)), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        return (values.reshape(-1, self.n_inputs).long().index_select(1, self.sources) == self.codes).float()


class ToFloat(nn.Module):
    """Floats, multiplied by ``factor``."""

    def __init__(self, factor: float = 1.0) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, values: Tensor) -> Tensor:
        return values.float() if self.factor == 1.0 else values.float() * self.factor


class ToChannelsLast(ToFloat):
    """For images that will be trained on with a CPU: the same floats, with the channels innermost in memory.

    Otherwise the gradient of a convolution over few channels takes several times as long.
    """

    def forward(self, values: Tensor) -> Tensor:
        if not (values.is_cpu and values.dim() == 4 and th.is_grad_enabled()):
            return super().forward(values)
        return values.to(th.float32, copy=True, memory_format=th.channels_last).mul_(self.factor)


class SubtractBackground(Standardize):
    """Images less their running mean, in units of one deviation that all pixels share, clipped at ten.

    A few moving pixels on a bright, still scene then make up the whole input. Otherwise the scene swamps their
    gradient, and can switch off every unit of a convolution before any has found them.
    A channel that is 0 throughout is a missing frame: it stays 0, and is left out of the statistics.
    """

    def __init__(self, shape: tuple[int, ...], to_float: ToFloat) -> None:
        super().__init__(())
        self.center, self.to_float = RunningMean(shape), to_float

    def forward(self, values: Tensor) -> Tensor:
        scale = self.inverse_std * self._shown(values)
        return ((self.to_float(values) - self.center.mean) * scale).clamp(-_LARGEST_DEVIATION, _LARGEST_DEVIATION)

    def update(self, sample: Tensor, weight: int = 1) -> None:
        shares, frames = self._shown(sample), sample.float() * self.to_float.factor
        # With nothing shown these are 0 / 0, which the running means pass over.
        center = self.center.update((frames * shares).sum(0) / shares.sum(0), weight)
        squares = (frames - center).square().mean((2, 3), keepdim=True)
        variance = self.variance.update((squares * shares).sum() / shares.sum(), weight)
        # A scene that has hardly moved yet is not blown up beyond one grey level.
        self.inverse_std.copy_(variance.sqrt().clamp(min=self.to_float.factor).reciprocal())
        self.bound.fill_(_LARGEST_DEVIATION)

    @staticmethod
    def _shown(values: Tensor) -> Tensor:
        return (values.amax((2, 3), keepdim=True) > 0).float()


class Center(nn.Module):
    """What another step gives, less its running mean. Most of a grid's codes seldom change, and would swamp the rest."""

    def __init__(self, step: nn.Module, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.step, self.center = step, RunningMean(shape)

    def forward(self, values: Tensor) -> Tensor:
        return self.step(values) - self.center.mean

    def update(self, sample: Tensor, weight: int = 1) -> None:
        self.center.update(self.step(sample).mean(0), weight)


def _with_feature_axis(values: Tensor) -> Tensor:
    return values.unsqueeze(1) if values.dim() == 1 else values


class Preprocessor(nn.Module):
    """Turns a batch of raw observations into the floats that a features extractor takes.

    :param channels_last: Whether the extractor takes images in any memory layout. One that calls ``view`` does not.
    """

    def __init__(
        self,
        layout: ObservationLayout,
        normalize_images: bool,
        normalize_observations: bool,
        channels_last: bool = False,
        subtract_background: bool = False,
    ) -> None:
        super().__init__()
        self.keys = list(layout.parts)
        self.steps = nn.ModuleList()
        for key, space in layout.parts.items():
            if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
                self.steps.append(OneHot(space))
            elif is_image_space(space):
                to_float = (ToChannelsLast if channels_last else ToFloat)(1 / 255 if normalize_images else 1.0)
                self.steps.append(SubtractBackground(layout.shapes[key], to_float) if subtract_background else to_float)
            elif normalize_observations and key in layout.vector_sizes:
                self.steps.append(Standardize(layout.shapes[key]))
            else:
                self.steps.append(ToFloat())

    def damp_spikes(self) -> None:
        """Standardise by :class:`StandardizeSpikes`. Call it before any update."""
        for index, step in enumerate(self.steps):
            if type(step) is Standardize:
                self.steps[index] = StandardizeSpikes(step.inverse_std.shape)

    def subtract_means(self, shapes: dict[str, tuple[int, ...]]) -> None:
        """Centre these parts, whose shapes are those that they have as floats. Call it before any update."""
        for key, shape in shapes.items():
            index = self.keys.index(key)
            self.steps[index] = Center(self.steps[index], shape)

    def forward(self, observations: TensorObservation) -> TensorObservation:
        if isinstance(observations, Tensor):
            return _with_feature_axis(next(iter(self.steps))(observations))
        pairs = zip(self.keys, self.steps, strict=True)
        return {key: _with_feature_axis(step(observations[key])) for key, step in pairs if key in observations}

    def standardizers(self) -> dict[str, Standardize]:
        """The steps that divide by a deviation, by their part of the observation."""
        return {key: step for key, step in zip(self.keys, self.steps, strict=True) if isinstance(step, Standardize)}

    def update(self, observations: TensorObservation, weight: int = 1) -> None:
        """Update the statistics from distinct steps, which count ``weight`` times."""
        for key, step in zip(self.keys, self.steps, strict=True):
            if isinstance(step, Standardize | Center):
                step.update(parts(observations)[key], weight)
