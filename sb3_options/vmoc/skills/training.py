"""VMOC's training where its options are skills: which learner an update is for, and on which steps."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.vec_env import VecNormalize

from sb3_options.learner import replay_statistics
from sb3_options.learner.assembly import control_objectives, learn_from
from sb3_options.learner.objective import Loss
from sb3_options.learner.perception import perceive_steps
from sb3_options.networks.encoder import Encoder
from sb3_options.replay import samplers
from sb3_options.replay.carried import WithOptions
from sb3_options.replay.ring import EpisodeBuffer
from sb3_options.replay.transfer import send
from sb3_options.replay.views import DistinctSteps, OptionSamples, read_spans, read_steps, read_stretches, steps_under
from sb3_options.vmoc.skills.objectives import ChooserBackup, SkillSteps, as_skill_transitions
from sb3_options.vmoc.skills.plan import Plan
from sb3_options.vmoc.skills.repertoire import Chooser, Skills

#: The most steps of one option that the chooser's targets sum.
_STRETCH = 10
#: The same for a skill's targets. Where another option ran, they sum one step.
_SKILL_STRETCH = 3


class ChooserSteps(NamedTuple):
    """A batch for the chooser, and one for option 0 unless that is frozen."""

    stretches: OptionSamples
    task: OptionSamples | None


@dataclass
class SkillTraining:
    """It is made anew when a setting changes. What lasts is in the plan and in each env's exploration phase.

    :param ignores_rewards: Train the skills alone.
    """

    skills: Skills
    chooser: Chooser
    plan: Plan
    frozen_options: list[int]
    target_entropy: float | str
    ignores_rewards: bool

    def __post_init__(self) -> None:
        self.task_learns = 0 not in self.frozen_options
        self.learning_skills = np.setdiff1d(np.arange(1, len(self.skills.embeddings)), self.frozen_options)
        self.skill_objectives = control_objectives(self.skills.learner, self.target_entropy)
        self.chooser_backup = ChooserBackup(self.chooser)

    @property
    def uses_options(self) -> bool:
        """False where option 0 alone runs and learns, which is the agent that ``n_options=1`` gives."""
        return not self.plan.is_plentiful or self.plan.has_ready_options or not self.task_learns or self.ignores_rewards

    def update_plan(self, buffer: EpisodeBuffer) -> None:
        # Relabelled goals are feedback enough.
        self.plan.is_plentiful |= buffer.hindsight is not None
        if self.uses_options:
            self.plan.update(buffer, not self.ignores_rewards)
        self.chooser.is_active.fill_(self.uses_options and self.plan.eventful_episodes > 0)

    def update_statistics(
        self, buffer: EpisodeBuffer, normalizer: VecNormalize | None, steps: DistinctSteps, weight: int
    ) -> None:
        """Bring the plan, the chooser's unit and the skill space up to date with the replay buffer."""
        self.update_plan(buffer)
        if self.uses_options:
            largest = replay_statistics.largest_return(buffer, normalizer, steps)
            replay_statistics.follow_largest(self.chooser.largest_return, largest)
            if len(self.learning_skills) == len(self.skills.embeddings) - 1 > 0:
                self.skills.space.fit(steps.observations, steps.next_observations, weight)

    def skill_steps(self, buffer: WithOptions, normalizer: VecNormalize | None, batch_size: int) -> SkillSteps:
        """Every other row teaches the skill that ran there, if it learns, and the rest a random one."""
        rows = samplers.rows_favouring_new(buffer, batch_size)
        envs = samplers.random_envs(buffer, rows)
        ran, drawn = buffer.options[rows, envs], np.random.choice(self.learning_skills, batch_size)
        options = np.where(np.isin(ran, self.learning_skills) & (np.arange(batch_size) % 2 == 0), ran, drawn)
        lengths = np.maximum(steps_under(buffer, rows, envs, options, _SKILL_STRETCH), 1)
        steps = read_spans(buffer, rows, envs, lengths, _SKILL_STRETCH, normalizer)
        batch = SkillSteps(steps._replace(options=th.from_numpy(options)), th.from_numpy(lengths.astype(np.float32)))
        return send(batch, buffer.device)

    def prepare_update(self, buffer: WithOptions, normalizer: VecNormalize | None, batch_size: int) -> tuple[Any, int]:
        """A batch, and how many updates its learner has had."""
        plan = self.plan
        if len(self.learning_skills) and (self.ignores_rewards or plan.skills_are_due()):
            plan.skill_updates += 1
            return self.skill_steps(buffer, normalizer, batch_size), plan.skill_updates - 1
        plan.task_updates += 1
        places, task = samplers.half_leading_to(buffer, plan.events, batch_size), None
        if self.task_learns:
            task = read_steps(buffer, *places, normalizer) if len(plan.events) else buffer.sample(batch_size, normalizer)
        batch = ChooserSteps(read_stretches(buffer, *places, normalizer, _STRETCH), task)
        return send(batch, buffer.device), plan.task_updates - 1

    def skill_losses(self, samples: SkillSteps, with_delayed: bool) -> Loss:
        batch = as_skill_transitions(self.skills, samples)
        return learn_from(batch, self.skills.learner, self.skill_objectives, with_delayed, "skill_")

    def chooser_loss(self, encoder: Encoder, samples: ChooserSteps) -> Loss:
        with th.no_grad():
            batch = perceive_steps(encoder, samples.stretches)
        return self.chooser_backup(batch)
