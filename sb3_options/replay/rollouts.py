"""The steps that an on-policy algorithm has collected since its last update."""

from typing import Any, NamedTuple

import numpy as np

from sb3_options.support.nesting import map_leaves


def as_rows(values: Any) -> Any:
    """(time, env, ...) to (time * env, ...), for each tensor."""
    return map_leaves(lambda part: part.flatten(0, 1), values)


class Rollout(NamedTuple):
    """One step of every env, as arrays with the env first; or several, as tensors of shape (time, env, ...)."""

    observations: Any
    action_masks: Any
    #: The policy's state before the step.
    state: Any
    #: The actions as they were drawn, before any clipping, and whatever else the policy drew on the way to them.
    actions: Any
    draws: Any
    rewards: Any
    #: What the step led to, also where that is an episode's last observation.
    next_observations: Any
    next_state: Any
    #: Whether the task ended, and whether the episode did for any reason.
    terminated: Any
    ends: Any


class RolloutBuffer:
    """A list of steps."""

    def __init__(self) -> None:
        self.steps: list[Rollout] = []

    def reset(self) -> None:
        self.steps = []

    def add(self, step: Rollout) -> None:
        self.steps.append(step)

    def cut_episodes(self) -> None:
        """End the open episodes as a time limit would."""
        if self.steps:
            self.steps[-1].ends.fill(True)

    def stack(self) -> Rollout:
        """All steps, as arrays of shape (time, env, ...)."""
        return map_leaves(lambda *leaves: np.stack(leaves), *self.steps)
