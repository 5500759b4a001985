"""Weights in units of reward, such as temperatures, that are either fixed or tuned toward a target."""

import math
from collections.abc import Callable

import torch as th
from torch import Tensor, nn


class Coefficient(nn.Module):
    """A fixed number, or a Lagrange multiplier tuned by gradient descent as SAC tunes its temperature.

    :param setting: A number, ``"auto"``, or ``"auto_0.1"`` to tune from a given start.
        Plain ``"auto"`` is kept as a multiple of the reward scale, so the units of reward do not matter.
    :param initial: The multiple that ``"auto"`` starts from.
    :param bounds: The multiples between which a tuned value stays, even if its target is out of reach.
    """

    def __init__(self, setting: float | str, initial: float, bounds: tuple[float, float] = (1e-6, 1e3)) -> None:
        super().__init__()
        self.initial = initial
        self.log_bounds = (math.log(bounds[0]), math.log(bounds[1]))
        self.log_value = nn.Parameter(th.zeros(()))
        self.start(setting)

    def start(self, setting: float | str) -> None:
        """Take on a setting, and begin tuning afresh if it asks for that."""
        self.fixed = None if isinstance(setting, str) else float(setting)
        self.relative = setting == "auto"
        given = isinstance(setting, str) and setting.partition("_")[2]
        self.log_value.data.fill_(math.log(float(given or self.initial)))

    @property
    def tuned(self) -> bool:
        return self.fixed is None

    def forward(self, reward_scale: Tensor) -> Tensor:
        """The value in units of reward, without a gradient."""
        if self.fixed is not None:
            return th.full_like(reward_scale, self.fixed)
        value = self.log_value.detach().exp()
        return value * reward_scale if self.relative else value

    def loss(self, surplus: Tensor) -> Tensor | float:
        """A loss that lowers a tuned value while ``surplus`` is positive, and raises it while it is negative."""
        return self.log_value * surplus.detach() if self.tuned else 0.0

    def project(self, reward_scale: Callable[[], Tensor]) -> None:
        """Bring a tuned value back within its bounds, after an optimiser step."""
        if self.relative:
            # On a CPU, looking is cheaper than clamping.
            if not (self.log_value.is_cpu and self.log_bounds[0] <= self.log_value.item() <= self.log_bounds[1]):
                self.log_value.data.clamp_(*self.log_bounds)
        elif self.tuned:
            offset = reward_scale().log()
            self.log_value.data.clamp_(offset + self.log_bounds[0], offset + self.log_bounds[1])
