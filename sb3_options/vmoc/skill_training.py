"""VMOC's training where its options are skills: which option runs, and which learner an update is for."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch as th

from sb3_options.networks.option_heads import NO_OPTION
from sb3_options.objectives.base import Loss, total
from sb3_options.objectives.perception import perceive_steps
from sb3_options.replay import samplers
from sb3_options.replay.transfer import send
from sb3_options.replay.views import OptionSamples, read_spans, read_steps, read_stretches, steps_under
from sb3_options.skills.exploration import Spell
from sb3_options.skills.objectives import ChooserBackup, SkillSteps, as_skill_transitions
from sb3_options.vmoc.assembly import single_option_objectives

if TYPE_CHECKING:
    from sb3_options.vmoc.algorithm import VMOC

#: The most steps of one option that the chooser's targets sum.
_STRETCH = 10
#: The same for a skill's targets. Where another option ran, they sum one step.
_SKILL_STRETCH = 3
#: The skill space is fitted to about this many numbers, from so many steps at least and at most.
_FITTED_ENTRIES, _FITTED_STEPS = 1 << 23, (512, 4096)
#: The batches that a fit counts for in the space's statistics.
_FIT_WEIGHT = 100


class ChooserSteps(NamedTuple):
    """A batch for the chooser, and one for option 0 unless that is frozen."""

    stretches: OptionSamples
    task: OptionSamples | None


class SkillTraining:
    """It holds no state: that is in the model's ``_plan`` and ``_spells``."""

    def __init__(self, model: "VMOC") -> None:
        assert model.policy.skills is not None and model.policy.chooser is not None
        self.model, self.skills, self.chooser = model, model.policy.skills, model.policy.chooser
        frozen = model._frozen_options()
        self.task_learns = 0 not in frozen
        self.learning_skills = np.setdiff1d(np.arange(1, model.n_options), frozen)
        self.space_learns = len(self.learning_skills) == model.n_options - 1
        self.skill_objectives = single_option_objectives(self.skills.learner, model.target_entropy, model._delay())
        self.chooser_backup = ChooserBackup(self.chooser)

    @property
    def uses_options(self) -> bool:
        """False where option 0 alone runs and learns, which is the agent that ``n_options=1`` gives."""
        plan = self.model._plan
        return not plan.is_plentiful or plan.has_ready_options or not self.task_learns or self.model._ignores_rewards

    def controls(self, warming_up: bool) -> tuple[Any, ...]:
        """The last arguments of the policy's ``step``: for each env a random option that is being held, or the chooser's."""
        model = self.model
        assert model._last_state is not None
        if not (warming_up or model._plan.longest_episode or model._plan.is_plentiful) and model.replay_buffer.size():
            self.survey()
        if warming_up or not self.uses_options:
            return None, True
        starts = model._last_state[0] == NO_OPTION
        if len(model._spells) != len(starts):
            model._spells = [Spell() for _ in starts]
        pairs = zip(model._spells, starts, strict=True)
        options = [spell.next_option(model._plan, model.policy.n_choices, start) for spell, start in pairs]
        return (model.policy.to_tensor(np.array(options)),)

    def survey(self) -> None:
        """Bring the plan, the chooser's unit and the skill space up to date with the replay buffer."""
        model, plan, buffer = self.model, self.model._plan, self.model.replay_buffer
        # Relabelled goals are feedback enough.
        plan.is_plentiful |= buffer.hindsight is not None
        if self.uses_options:
            plan.survey(buffer, not model._ignores_rewards)
        self.chooser.is_active.fill_(self.uses_options and plan.eventful_episodes > 0)
        if not self.uses_options:
            return
        model._follow_returns(self.chooser.largest_return)
        if self.space_learns and len(self.learning_skills):
            entries = max(self.skills.space.size, buffer.row_bytes // buffer.n_envs)
            steps = self._single_steps(int(np.clip(_FITTED_ENTRIES // entries, *_FITTED_STEPS)))
            self.skills.space.fit(steps.observations, steps.next_observations, _FIT_WEIGHT)

    def _single_steps(self, batch_size: int) -> OptionSamples:
        buffer = self.model.replay_buffer
        rows = np.random.randint(buffer.size(), size=batch_size)
        steps = read_steps(buffer, rows, samplers.random_envs(buffer, rows), self.model._replay_normalizer, n_steps=1)
        return send(steps, buffer.device)

    def _skill_steps(self, batch_size: int) -> SkillSteps:
        """Every other row teaches the skill that ran there, if it learns, and the rest a random one."""
        buffer = self.model.replay_buffer
        rows = samplers.rows_favouring_new(buffer, batch_size)
        envs = samplers.random_envs(buffer, rows)
        ran, drawn = buffer.options[rows, envs], np.random.choice(self.learning_skills, batch_size)
        options = np.where(np.isin(ran, self.learning_skills) & (np.arange(batch_size) % 2 == 0), ran, drawn)
        lengths = np.maximum(steps_under(buffer, rows, envs, options, _SKILL_STRETCH), 1)
        steps = read_spans(buffer, rows, envs, lengths, _SKILL_STRETCH, self.model._replay_normalizer)
        batch = SkillSteps(steps._replace(options=th.from_numpy(options)), th.from_numpy(lengths.astype(np.float32)))
        return send(batch, buffer.device)

    def prepare_update(self, batch_size: int) -> tuple[Any, int]:
        """A batch, and how many updates its learner has had."""
        model, plan, buffer = self.model, self.model._plan, self.model.replay_buffer
        if len(self.learning_skills) and (model._ignores_rewards or plan.skills_are_due()):
            plan.skill_updates += 1
            return self._skill_steps(batch_size), plan.skill_updates - 1
        plan.task_updates += 1
        places = samplers.half_leading_to(buffer, plan.events, batch_size)
        task, normalizer = None, model._replay_normalizer
        if self.task_learns:
            task = read_steps(buffer, *places, normalizer) if len(plan.events) else buffer.sample(batch_size, normalizer)
        batch = send(ChooserSteps(read_stretches(buffer, *places, normalizer, _STRETCH), task), buffer.device)
        if batch.task is not None:
            model._update_observation_statistics(batch.task, plan.task_updates - 1)
        return batch, plan.task_updates - 1

    def skill_losses(self, samples: SkillSteps, with_delayed: bool) -> Loss:
        batch = as_skill_transitions(self.skills, samples)
        self.skills.learner.reward_scale.update(batch.rewards)
        loss = total(objective(batch) for objective in self.skill_objectives if with_delayed or not objective.delayed)
        return Loss(loss.value, {f"skill_{name}": value for name, value in loss.metrics.items()})

    def chooser_loss(self, samples: ChooserSteps) -> Loss:
        with th.no_grad():
            batch = perceive_steps(self.model.policy.encoder, samples.stretches)
        return self.chooser_backup(batch)
