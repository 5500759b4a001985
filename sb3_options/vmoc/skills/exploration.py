"""Exploring with options: random ones, each held for a while."""

from dataclasses import dataclass

import numpy as np

from sb3_options.vmoc.skills.plan import Plan

#: Stands in for an option where the chooser is to pick one.
CHOOSE = -1
#: The fewest steps for which options are held, and the fewest for which that pace is kept.
_SHORTEST_HOLD, _PHASE = 10, 250


@dataclass
class ExplorationPhase:
    """Steps in which one env explores at one pace, or follows the chooser."""

    steps_left: float = 0.0
    #: For about how many steps each random option is held; 0 while the chooser runs.
    hold: float = 0.0
    hold_left: float = 0.0
    option: int = CHOOSE

    def next_option(self, plan: Plan, n_options: int, episode_starts: bool) -> int:
        """The option for the env's next step, or ``CHOOSE``."""
        if episode_starts or self.steps_left <= 0:
            self._begin(plan)
        if self.hold and self.hold_left <= 0:
            # Option 0 has nowhere to go before the first event.
            self.option = np.random.randint(not plan.eventful_episodes, n_options)
            self.hold_left = self.hold * np.random.uniform(0.5, 1.5)
        self.steps_left, self.hold_left = self.steps_left - 1, self.hold_left - 1
        return self.option

    def _begin(self, plan: Plan) -> None:
        longest = 2 * max(plan.longest_episode, _SHORTEST_HOLD)
        self.steps_left, self.hold, self.hold_left, self.option = longest, 0.0, 0.0, CHOOSE
        if np.random.random() < plan.exploring:
            # Each doubling of the holding time is as likely, since a swing needs short holds and a journey long ones.
            self.hold = _SHORTEST_HOLD * (min(longest, 2 * _PHASE) / _SHORTEST_HOLD) ** np.random.random()
            self.steps_left = max(self.hold, _PHASE)
