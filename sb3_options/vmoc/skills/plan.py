"""How much an agent explores with its options, and how it shares its updates, given what the task has told it so far."""

from dataclasses import dataclass, field

import numpy as np

from sb3_options.replay.events import find_events
from sb3_options.replay.ring import EpisodeBuffer

#: A task has plentiful feedback once this share of the stored steps are events, and at least this many.
_PLENTIFUL = (0.02, 20)
#: The same for the warm-up: what random actions find again and again needs no skills.
_PLENTIFUL_AT_RANDOM = (0.001, 2)
#: After this many episodes with an event, half of the choices explore. The share never falls below the second number.
_HALF_EXPLORING, _LEAST_EXPLORING = 2, 0.05
#: The most events whose episodes are replayed more often.
_KEPT_EVENTS = 1000


@dataclass
class Plan:
    """Saved with models and checkpoints, so its fields are part of the format."""

    #: Whether the options are worth choosing among whatever the task: they were loaded, learnt beforehand, or given.
    has_ready_options: bool = False
    was_loaded: bool = False
    #: Whether the task has given so much feedback that option 0 needs no help. It stays true.
    is_plentiful: bool = False
    #: The (row, env) places of events in the replay buffer, and the number of episodes that they are in.
    events: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), np.int64))
    eventful_episodes: int = 0
    rewards_vary: bool = False
    longest_episode: int = 0
    task_updates: int = 0
    skill_updates: int = 0
    #: The updates that the skills are owed.
    skill_credit: float = 0.0

    def update(self, ring: EpisodeBuffer, use_rewards: bool) -> None:
        steps = ring.episode_steps[: ring.size()]
        is_first = self.longest_episode == 0
        self.longest_episode = max(self.longest_episode, int(steps.max()) + 1)
        self.rewards_vary = use_rewards and (self.rewards_vary or bool(np.ptp(ring.rewards[: ring.size()])))
        rows, envs = np.nonzero(find_events(ring) if use_rewards else np.zeros(steps.shape, bool))
        share, count = _PLENTIFUL_AT_RANDOM if is_first else _PLENTIFUL
        stored = len(np.unique((rows - steps[rows, envs]) * ring.n_envs + envs))
        # One event an episode grows frequent as the skills solve a sparse task. Dropping them then would lose the solution.
        self.is_plentiful |= len(rows) >= max(share * steps.size, count, 0 if is_first else 2 * stored)
        # What the task has told is not unsaid by a buffer that has wrapped round, or that is empty after loading.
        self.eventful_episodes = max(stored, self.eventful_episodes * use_rewards)
        self.events = np.column_stack([rows, envs])[: 0 if self.is_plentiful else None][-_KEPT_EVENTS:]

    def take_over(self, donor: "Plan") -> None:
        """Note that the options have been loaded from the model with that plan."""
        self.was_loaded = True
        # A task with plentiful feedback leaves its skills untrained, and those are no use to the next.
        self.has_ready_options |= donor.has_ready_options or donor.skill_updates > 0
        if self.has_ready_options:
            # It bounds how long an option is held, until this task's own episodes are known.
            self.longest_episode = self.longest_episode or donor.longest_episode

    @property
    def exploring(self) -> float:
        """The share of choices that run a random option."""
        return max(_HALF_EXPLORING / (_HALF_EXPLORING + self.eventful_episodes), _LEAST_EXPLORING)

    def skills_are_due(self) -> bool:
        """Whether the next update is the skills'. They get about as many as they are explored with."""
        # Without an event the task has nothing to teach, unless actions themselves have different costs.
        self.skill_credit += min(self.exploring, 0.5 if self.eventful_episodes else 0.75 if self.rewards_vary else 1.0)
        due = self.skill_credit >= 1
        self.skill_credit -= due
        return due
