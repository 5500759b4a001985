"""Exploring with options: random ones, each held for a while."""

from dataclasses import dataclass

import numpy as np

#: The fewest steps for which options are held, and the fewest for which that pace is kept.
_SHORTEST_HOLD, _PHASE = 10, 250


@dataclass
class RandomOptions:
    """One env's options, which change at a pace that is itself drawn anew now and then."""

    steps_left: float = 0.0
    #: For about how many steps each option is held.
    hold: float = 0.0
    hold_left: float = 0.0
    option: int = 0

    def next_option(self, choices: range, longest_episode: int, episode_starts: bool) -> int:
        if episode_starts or self.steps_left <= 0:
            longest = 2 * min(max(longest_episode, _SHORTEST_HOLD), _PHASE)
            # Each doubling of the holding time is as likely, since a swing needs short holds and a journey long ones.
            self.hold = _SHORTEST_HOLD * (longest / _SHORTEST_HOLD) ** np.random.random()
            self.steps_left, self.hold_left = max(self.hold, _PHASE), 0.0
        if self.hold_left <= 0:
            self.option, self.hold_left = np.random.choice(choices), self.hold * np.random.uniform(0.5, 1.5)
        self.steps_left, self.hold_left = self.steps_left - 1, self.hold_left - 1
        return self.option
