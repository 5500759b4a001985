"""How often each discrete action has been taken at each discrete observation."""

import math

import torch as th
from torch import Tensor, nn

from sb3_options.networks.heads import DiscreteHead
from sb3_options.networks.normalization import RunningMean
from sb3_options.replay.views import SequenceSamples
from sb3_options.support.spaces import ObservationLayout, TensorObservation, as_rows, parts

_SLOTS = 1 << 16


class ActionCounts(nn.Module):
    """A hash table of fixed size, in which a new pair evicts the one in its slot.

    Where observations do not recur, all actions are therefore equally untried however long a run lasts. Each choice of a
    ``MultiDiscrete`` action counts by itself. Observations are raw, and actions are as a replay buffer holds them.
    """

    multipliers: Tensor
    #: The places of the head's outputs: all, and that of each choice's first value.
    choices: Tensor
    starts: Tensor
    keys: Tensor
    counts: Tensor

    def __init__(self, layout: ObservationLayout, head: DiscreteHead) -> None:
        super().__init__()
        self.names = list(layout.shapes)
        self.register_buffer("multipliers", th.randint(1 << 62, (sum(map(math.prod, layout.shapes.values())),)))
        self.register_buffer("choices", th.arange(head.size), persistent=False)
        self.register_buffer("starts", th.tensor([0, *head.sizes[:-1]]).cumsum(0), persistent=False)
        self.register_buffer("keys", th.zeros(_SLOTS, dtype=th.int32))
        self.register_buffer("counts", th.zeros(_SLOTS))
        self.mean_rarity = RunningMean(window=50)

    def _hash(self, observations: TensorObservation) -> Tensor:
        named = parts(observations)
        numbers = th.cat([named[name].long().reshape(len(named[name]), -1) for name in self.names], dim=1)
        # The high bits of a product depend on all of a number's.
        return (numbers * self.multipliers).sum(1) >> 33

    def _look_up(self, observations: TensorObservation, choices: Tensor) -> tuple[Tensor, Tensor]:
        """The keys and the counts of (rows, choices)."""
        keys = self._hash(observations)[:, None] + choices
        slots = keys % _SLOTS
        return keys, self.counts[slots] * (self.keys[slots] == keys)

    def of_all(self, observations: TensorObservation) -> Tensor:
        """(rows, the head's size)."""
        return self._look_up(observations, self.choices)[1]

    def of(self, observations: TensorObservation, actions: Tensor) -> Tensor:
        """(rows, choices in an action)."""
        return self._look_up(observations, actions + self.starts)[1]

    def rarity(self, observations: TensorObservation, actions: Tensor, mask: Tensor | None) -> Tensor:
        """One over the root of each step's count, over the running mean of that, less 1."""
        return self.mean_rarity.excess(self.of(observations, actions).clamp(min=1).rsqrt().mean(1), mask)

    def revisits(self, windows: SequenceSamples) -> Tensor:
        """For each of the windows' rows, 1 if its step led to an observation that the window has already shown, or else 0."""
        length, n_windows = windows.mask.shape
        keys = self._hash(as_rows(windows.observations)).view(-1, n_windows).T
        repeats = keys[:, 1 : length + 1, None] == keys[:, None, :length]
        return repeats.tril().any(-1).T.flatten().float()

    def add(self, observations: TensorObservation, actions: Tensor) -> Tensor:
        """Count an action for each env, and say whether it was new at an observation that was not.

        Envs that do the same thing at once count as one.
        """
        keys, counts = self._look_up(observations, self.choices)
        taken, before = (values.gather(1, actions + self.starts) for values in (keys, counts))
        self.keys[taken % _SLOTS], self.counts[taken % _SLOTS] = taken.int(), before + 1
        return counts.any(1) & ~before.all(1)
