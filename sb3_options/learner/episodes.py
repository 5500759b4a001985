"""Which behaviour runs each env's training episode, and what that episode has returned so far."""

from typing import Any

import numpy as np

from sb3_options.learner.progress import Behavior, Progress

#: A longer episode counts as several.
_LONGEST_EPISODE = 2000
#: What untried actions add to the explorer's weight among the ways to explore. No other way looks for them.
_WITH_UNTRIED = 10.0


class OpenEpisodes:
    """It is made anew whenever the envs' episodes are cut. What has to last is in ``progress``."""

    def __init__(self, n_envs: int, progress: Progress, has_explorer: bool) -> None:
        self.progress, self.has_explorer = progress, has_explorer
        self.behaviors, self.lengths, self.returns = np.zeros(n_envs, int), np.zeros(n_envs, int), np.zeros(n_envs)

    def ways_to_explore(self) -> dict[Behavior, float]:
        """Each with its weight among the episodes that explore."""
        return {Behavior.NOVELTY: 1 + _WITH_UNTRIED * self.progress.left_to_try()} if self.has_explorer else {}

    def next_behavior(self, warming_up: bool) -> Behavior:
        return Behavior.TASK if warming_up else self.progress.next_behavior(self.ways_to_explore())

    def begin(self, warming_up: bool) -> None:
        """Give a behaviour to each env whose episode starts."""
        for env in np.flatnonzero(self.lengths == 0):
            self.behaviors[env] = self.next_behavior(warming_up)

    def share_of(self, *behaviors: Behavior) -> float:
        return sum(map(self.behaviors.tolist().count, behaviors)) / len(self.behaviors)

    def update_is_due(self, *behaviors: Behavior) -> bool:
        """Whether the networks that these behaviours share are to learn now."""
        return self.progress.update_is_due(behaviors[0], self.share_of(*behaviors))

    def controls(self) -> tuple[Any, ...]:
        """Further arguments of the policy's ``step``, by which the behaviours steer it."""
        return ()

    def as_stored(self, state: Any) -> tuple[np.ndarray, ...]:
        """The policy's state, as the replay buffer is to hold it."""
        return state

    def step(self, rewards: np.ndarray, dones: np.ndarray, learning_starts: int) -> None:
        """Take in one step, and count the episodes that it ended."""
        self.returns += rewards
        self.lengths += 1
        for env in np.flatnonzero(dones | (self.lengths == _LONGEST_EPISODE)):
            behavior, length = Behavior(self.behaviors[env]), int(self.lengths[env])
            is_warm_up = behavior == Behavior.TASK and self.progress.steps + length / 2 < learning_starts
            self.count(behavior, float(self.returns[env]), length, is_warm_up)
            self.returns[env] = self.lengths[env] = 0

    def count(self, behavior: Behavior, total_reward: float, length: int, is_warm_up: bool = False) -> None:
        self.progress.add(behavior, total_reward, length, is_warm_up)
