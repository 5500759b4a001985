"""The training episodes that explore with skills: random ones that are each held for a while, or the chooser's."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sb3_options.learner.episodes import OpenEpisodes
from sb3_options.learner.progress import Behavior, Progress
from sb3_options.networks.option_heads import NO_OPTION
from sb3_options.vmoc.policies import MlpOptionPolicy
from sb3_options.vmoc.skills.plan import Plan

WITH_SKILLS = (Behavior.RANDOM_SKILLS, Behavior.CHOSEN_SKILLS)
#: The weights of these ways to explore, beside the explorer's of 1. The last is for while skills lead the task.
_RANDOM_SKILLS, _CHOSEN_SKILLS = 2.0, (0.3, 2.0)
#: The fewest steps for which options are held, and the fewest for which that pace is kept.
_SHORTEST_HOLD, _PHASE = 10, 250
#: The chooser takes over ``predict`` with a lead of so many standard errors, and keeps it with any lead.
_CLEAR_LEAD = 2.0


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


class SkillEpisodes(OpenEpisodes):
    """:param ignores_rewards: Run random skills in every episode, and leave the returns uncounted."""

    def __init__(self, n_envs: int, progress: Progress, policy: MlpOptionPolicy, plan: Plan, ignores_rewards: bool) -> None:
        super().__init__(n_envs, progress, policy.explorer is not None)
        assert policy.chooser is not None
        self.policy, self.chooser, self.plan, self.ignores_rewards = policy, policy.chooser, plan, ignores_rewards
        self._random_options = [RandomOptions() for _ in range(n_envs)]

    def ways_to_explore(self) -> dict[Behavior, float]:
        chosen = _CHOSEN_SKILLS[bool(self.chooser.is_active) or self.progress.leads(Behavior.RANDOM_SKILLS)]
        return super().ways_to_explore() | {Behavior.RANDOM_SKILLS: _RANDOM_SKILLS, Behavior.CHOSEN_SKILLS: chosen}

    def next_behavior(self, warming_up: bool) -> Behavior:
        # Ready skills explore better than random actions, and would unlearn their gaits from a buffer that held none.
        are_ready = self.plan.has_ready_options and self.plan.longest_episode
        at_random = are_ready if warming_up else self.ignores_rewards
        return Behavior.RANDOM_SKILLS if at_random else super().next_behavior(warming_up)

    def controls(self) -> tuple[Any, ...]:
        """For each env, a random skill that is being held, and whether the chooser runs."""
        if not self.share_of(*WITH_SKILLS):
            return None, False
        options, choices = np.full(len(self.behaviors), NO_OPTION), range(1, self.policy.n_choices)
        for env in np.flatnonzero(self.behaviors == Behavior.RANDOM_SKILLS):
            options[env] = self._random_options[env].next_option(choices, self.plan.longest_episode, self.lengths[env] == 0)
        return self.policy.to_tensor(options), self.policy.to_tensor(self.behaviors == Behavior.CHOSEN_SKILLS)

    def as_stored(self, state: Any) -> tuple[np.ndarray, ...]:
        is_skill = (self.behaviors >= Behavior.RANDOM_SKILLS) & (state[0] > 0)
        return state[0] + is_skill * (self.policy.task_options - 1), *state[1:]

    def count(self, behavior: Behavior, total_reward: float, length: int, is_warm_up: bool = False) -> None:
        self.plan.longest_episode = max(self.plan.longest_episode, length)
        if self.ignores_rewards:
            return
        super().count(behavior, total_reward, length, is_warm_up)
        if tried := [way for way in WITH_SKILLS if self.progress.has_run(way)]:
            # Returns decide this, since the error of a learnt value is larger than the gaps between options. They are the
            # chooser's own once it has any: a random skill's lucky arrival does not show that it has learnt the way.
            self.chooser.is_active.fill_(self.progress.leads(tried[-1], 0.0 if self.chooser.is_active else _CLEAR_LEAD))
