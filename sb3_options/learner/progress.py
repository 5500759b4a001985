"""How much an agent explores: more while its return stalls, and less while it climbs. No single reward is looked at."""

import math
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

#: The least and the most of the episodes that explore.
_LEAST, _MOST = 0.02, 0.8
#: Whatever the returns, the share takes so many steps to fall from its most to half of that.
_FIRST_STEPS = 2000
#: In a stall, the share halves once exploring has forgone the whole range of returns for three times so many steps.
_PATIENCE = 500
#: An episode counts for at most so many of those steps, or a task with long episodes would be given up after two or three.
_ONE_TRY = 200
#: An episode weighs its length times the run's steps to a power. With these, its mean age is a tenth or a quarter of the run.
_RECENT, _EARLIER = 8, 2
#: A rise of the return counts as progress from so many standard errors on, and an error is at least this share of the range.
_SIGNIFICANT, _LEAST_ERROR = 1.0, 0.01
#: What explores is owed so many updates for each step that it runs, and can save up so many.
_UPDATES_PER_STEP, _MOST_OWED = 2.0, 1000
#: First tries are averaged over so many of the explorer's steps. From this share of them on, it has much left to try.
_TRIES_WINDOW, _MANY_FIRST_TRIES = 1000, 0.05


class Behavior(IntEnum):
    """What runs a training episode. All but the first explore."""

    TASK = 0
    NOVELTY = 1
    RANDOM_SKILLS = 2
    CHOSEN_SKILLS = 3


@dataclass
class Progress:
    """Weighted sums over the training episodes' returns. Models and checkpoints hold its fields."""

    steps: int = 0
    #: Over the exploring episodes: their steps, times their shortfall from the task's return as a share of the range.
    regret: float = 0.0
    #: The share of the explorer's recent steps that took an action for the first time at a familiar observation.
    first_tries: float = 0.0
    #: The lowest and the highest return, or nothing.
    extremes: list[float] = field(default_factory=list)
    #: For each behaviour's recent episodes, and last for the task's earlier ones: the sums of w, w², w R and w R².
    sums: np.ndarray = field(default_factory=lambda: np.zeros((len(Behavior) + 1, 4)))
    #: The episodes and the updates that each behaviour is owed.
    episodes_owed: np.ndarray = field(default_factory=lambda: np.zeros(len(Behavior)))
    updates_owed: np.ndarray = field(default_factory=lambda: np.zeros(len(Behavior)))

    def add(self, behavior: Behavior, total_reward: float, length: int, is_warm_up: bool = False) -> None:
        """Count an episode that has ended. Giving up random actions is no progress, so the warm-up only widens the range."""
        self.steps += length
        self.extremes = [min([total_reward, *self.extremes]), max([total_reward, *self.extremes])]
        if is_warm_up:
            return
        powers = {behavior: _RECENT, -1: _EARLIER} if behavior == Behavior.TASK else {behavior: _RECENT}
        for row, power in powers.items():
            weight = length * float(self.steps) ** power
            self.sums[row] += weight * np.array([1, weight, total_reward, total_reward**2])
        if behavior != Behavior.TASK:
            self.regret += min(length, _ONE_TRY) * max(self.mean(Behavior.TASK) - total_reward, 0) / self._range()

    def add_tries(self, were_first: np.ndarray) -> None:
        """Count steps of the explorer."""
        for was_first in were_first.tolist():
            self.first_tries += (was_first - self.first_tries) / _TRIES_WINDOW

    def left_to_try(self) -> float:
        """Up to 1 while the explorer keeps finding untried actions. It is 0 where observations never recur."""
        return min(self.first_tries / _MANY_FIRST_TRIES, 1.0)

    def _range(self) -> float:
        return self.extremes[1] - self.extremes[0] + 1e-9 * abs(self.extremes[1]) + 1e-30

    def mean(self, behavior: int) -> float:
        """The recent return. Until a behaviour has run, it is the lowest that any has had."""
        weight, _, total, _ = self.sums[behavior]
        return float(total / weight) if weight else min(self.extremes, default=0.0)

    def has_run(self, behavior: Behavior) -> bool:
        return bool(self.sums[behavior, 0])

    def _chance_error(self, behavior: Behavior) -> float:
        """The standard error of its recent return, were it as noisy as the task's. Few episodes cannot show their own."""
        weight, _, total, squares = self.sums[Behavior.TASK]
        if not weight or not self.has_run(behavior):
            return 0.0
        episodes = self.sums[behavior, 0] ** 2 / self.sums[behavior, 1]
        return math.sqrt(max(squares / weight - (total / weight) ** 2, 0) / episodes)

    def leads(self, behavior: Behavior, errors: float = 0.0) -> bool:
        """Whether its recent episodes have returned more than the task's, by so many standard errors."""
        margin = errors * math.hypot(self._chance_error(behavior), self._chance_error(Behavior.TASK))
        return bool(self.extremes) and self.mean(behavior) > self.mean(Behavior.TASK) + margin + _LEAST_ERROR * self._range()

    def stall(self) -> float:
        """Near 0 while the task's recent episodes clearly beat its earlier ones, and near 1 while they do not."""
        if not self.has_run(Behavior.TASK):
            return 0.0
        error = math.hypot(self._chance_error(Behavior.TASK), _LEAST_ERROR * self._range())
        return 0.5 - 0.5 * math.tanh(1.5 * ((self.mean(Behavior.TASK) - self.mean(-1)) / error - _SIGNIFICANT))

    def share(self) -> float:
        """The share of episodes that explore. A solved task looks like a stall too, so exploring in vain lowers it."""
        stalled = self.stall() / math.sqrt(1 + self.regret / _PATIENCE)
        return max(_LEAST, _MOST * stalled, _MOST / (1 + self.steps / _FIRST_STEPS))

    def next_behavior(self, ways: dict[Behavior, float]) -> Behavior:
        """What is to run the next episode, given each way of exploring and its weight.

        They take turns. By chance, a task with few, long episodes could go without one of them.
        """
        share, total = self.share(), sum(ways.values())
        for way, weight in ways.items():
            self.episodes_owed[way] += share * weight / total
        if self.episodes_owed[list(ways)].sum() < 0.5:
            return Behavior.TASK
        chosen = max(ways, key=lambda way: self.episodes_owed[way])
        self.episodes_owed[chosen] -= 1
        return chosen

    def update_is_due(self, behavior: Behavior, share_of_envs: float) -> bool:
        """Whether the networks of a way of exploring are to learn now, given how many envs it runs. They learn as they run."""
        owed = min(self.updates_owed[behavior] + _UPDATES_PER_STEP * share_of_envs, _MOST_OWED)
        self.updates_owed[behavior] = owed - (owed >= 1)
        return bool(owed >= 1)
