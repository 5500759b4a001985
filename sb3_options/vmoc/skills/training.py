"""The update of the skills and of their chooser, and the steps that it is made on."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.vec_env import VecNormalize

from sb3_options.learner import replay_statistics
from sb3_options.learner.assembly import control_objectives, learn_from
from sb3_options.learner.objective import Loss, total
from sb3_options.networks.encoder import Encoder
from sb3_options.replay import samplers
from sb3_options.replay.transfer import send
from sb3_options.replay.views import DistinctSteps, OptionSamples, read_spans, read_stretches, steps_under
from sb3_options.vmoc.buffer import OptionReplayBuffer
from sb3_options.vmoc.skills.objectives import SkillSteps, as_skill_transitions, chooser_loss
from sb3_options.vmoc.skills.repertoire import Chooser, Skills

#: The most steps of one option that the chooser's targets sum.
_STRETCH = 10
#: The same for a skill's targets. Where another option ran, they sum one step.
_SKILL_STRETCH = 3
#: The share of the chooser's batch that comes from the best episodes.
_BEST_SHARE = 0.5


class SkillBatch(NamedTuple):
    """Steps for the skills unless all are frozen, and for the chooser unless rewards are ignored."""

    steps: SkillSteps | None
    stretches: OptionSamples | None


@dataclass
class SkillTraining:
    """It is made anew when a setting changes, so it holds no state.

    :param offset: What the replay buffer adds to a skill's number.
    :param ignores_rewards: Train the skills alone.
    """

    skills: Skills
    chooser: Chooser
    offset: int
    frozen_options: list[int]
    target_entropy: float | str
    ignores_rewards: bool

    def __post_init__(self) -> None:
        self.learning_skills = np.setdiff1d(np.arange(1, len(self.skills.embeddings)), self.frozen_options)
        self.objectives = control_objectives(self.skills.learner, self.target_entropy)

    def update_statistics(
        self, buffer: OptionReplayBuffer, normalizer: VecNormalize | None, steps: DistinctSteps, weight: int
    ) -> None:
        """Bring the chooser's unit and the skill space up to date with the replay buffer."""
        largest = replay_statistics.largest_return(buffer, normalizer, steps)
        replay_statistics.follow_largest(self.chooser.largest_return, largest)
        if len(self.learning_skills) == len(self.skills.embeddings) - 1 > 0:
            self.skills.space.fit(steps.observations, steps.next_observations, weight)

    def skill_steps(self, buffer: OptionReplayBuffer, normalizer: VecNormalize | None, batch_size: int) -> SkillSteps:
        """Every other row teaches the skill that ran there, if it learns, and the rest a random one."""
        rows = samplers.rows_favouring_new(buffer, batch_size)
        envs = samplers.random_envs(buffer, rows)
        ran, drawn = buffer.options[rows, envs] - self.offset, np.random.choice(self.learning_skills, batch_size)
        options = np.where(np.isin(ran, self.learning_skills) & (np.arange(batch_size) % 2 == 0), ran, drawn)
        lengths = np.maximum(steps_under(buffer, rows, envs, options + self.offset, _SKILL_STRETCH), 1)
        steps = read_spans(buffer, rows, envs, lengths, _SKILL_STRETCH, normalizer)
        return SkillSteps(steps._replace(options=th.from_numpy(options)), th.from_numpy(lengths.astype(np.float32)))

    def stretches(self, buffer: OptionReplayBuffer, normalizer: VecNormalize | None, batch_size: int) -> OptionSamples:
        """To the chooser, all of the task's options are option 0."""
        rows = np.random.randint(buffer.size(), size=batch_size)
        places = samplers.with_best(buffer, rows, samplers.random_envs(buffer, rows), _BEST_SHARE)
        stretches = read_stretches(buffer, *places, normalizer, _STRETCH)
        return stretches._replace(options=(stretches.options - self.offset).clamp(min=0))

    def sample(self, buffer: OptionReplayBuffer, normalizer: VecNormalize | None, batch_size: int) -> SkillBatch:
        steps = self.skill_steps(buffer, normalizer, batch_size) if len(self.learning_skills) else None
        stretches = None if self.ignores_rewards else self.stretches(buffer, normalizer, batch_size)
        return send(SkillBatch(steps, stretches), buffer.device)

    def losses(self, encoder: Encoder, batch: SkillBatch, with_delayed: bool) -> Loss:
        losses = [] if batch.stretches is None else [chooser_loss(self.chooser, encoder, batch.stretches)]
        if batch.steps is not None:
            transitions = as_skill_transitions(self.skills, batch.steps)
            losses.append(learn_from(transitions, self.skills.learner, self.objectives, with_delayed, "skill_"))
        return total(losses)
