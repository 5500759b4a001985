"""How VMOC's action critic learns. Values and coefficients are in the critics' unit."""

from collections.abc import Callable
from dataclasses import dataclass

import torch as th
from torch import Tensor

from sb3_options.networks.distributions import choose, pick
from sb3_options.networks.option_controller import OptionController
from sb3_options.networks.option_heads import log_softmax, of_option
from sb3_options.objectives.base import Loss, Objective, Transitions
from sb3_options.objectives.distributional import categorical_backup
from sb3_options.objectives.losses import td_targets, twin_loss
from sb3_options.vmoc import losses


def _costs_in_values(controller: OptionController, unit: Tensor) -> Tensor | None:
    """A fixed switch cost counts in the values, and a tuned one does not.

    A tuned cost only paces the option policy. It has no size in the task's own terms, and in the values it can outweigh
    a distant reward: the agent then stays in one option's territory instead of going there.
    """
    cost = controller.switch_weight
    return None if cost.tuned else losses.switch_costs(controller.n_options, cost(unit) / unit)


@dataclass
class OptionValueBackup(Objective):
    """The action critic regresses on the reward plus the target option critic's soft value (Eq. 9, discounted)."""

    controller: OptionController
    merge_twins: Callable[[Tensor], Tensor]

    def __call__(self, batch: Transitions) -> Loss:
        with th.no_grad():
            log_probs = log_softmax(self.controller.option_logits(batch.next_actor_features))
            option_values = self.merge_twins(self.controller.option_values(batch.next_features, target=True))
        return self.given(batch, log_probs, option_values)

    def given(self, batch: Transitions, next_log_probs: Tensor, next_option_values: Tensor) -> Loss:
        """The loss, from the option policy and the target option values at the next states."""
        controller, head, unit = self.controller, self.controller.head, self.controller.value_unit()
        temperature, costs = (
            controller.option_temperature(controller.reward_scale()) / unit,
            _costs_in_values(controller, unit),
        )
        next_values = losses.soft_state_values(next_log_probs, next_option_values, temperature, costs)[:, :-1]
        inputs, rewards = head.critic_inputs(batch.features, batch.actions), batch.rewards / unit
        if batch.last_options is None:
            # One step's reward and next state do not depend on the option that chose the action, so it teaches all options.
            values = head.value_of(controller.action_critic(inputs).movedim(-1, 1), batch.actions).mT
            targets = td_targets(rewards[:, None], batch.discounts[:, None], next_values)
        else:
            # Later steps' rewards were earned by the options that ran, so they teach the replayed option alone.
            assert batch.options is not None
            values = head.value_of(controller.action_critic.values(inputs, batch.options), batch.actions)
            targets = td_targets(rewards, batch.discounts, pick(next_values, batch.last_options))
        loss = twin_loss(values, targets, batch.target_mask())
        return Loss(loss, {"critic_loss": loss})


@dataclass
class CategoricalBackup(Objective):
    """The action critic learns the distribution of the reward plus the next return, at an option and action drawn there."""

    controller: OptionController

    def __call__(self, batch: Transitions) -> Loss:
        controller, head = self.controller, self.controller.head
        assert batch.options is not None
        with th.no_grad():
            next_options, bonus = self._draw_next_options(batch)
            draw = head.distribution(of_option(controller.action_outputs(batch.next_actor_features), next_options)).draw()
            bonus = bonus + controller.temperature(controller.reward_scale()) * draw.entropy
        critics = (controller.action_critic, controller.action_critic_target)
        return categorical_backup(controller, critics, batch, draw.actions, bonus, th.cat([batch.options, next_options]))

    def _draw_next_options(self, batch: Transitions) -> tuple[Tensor, Tensor | float]:
        """An option for each next state, and what choosing it adds to the return, in units of reward."""
        controller, scale = self.controller, self.controller.reward_scale()
        running = batch.options if batch.last_options is None else batch.last_options
        assert running is not None
        if controller.n_options == 1:
            return running, 0.0
        log_probs = of_option(controller.option_logits(batch.next_actor_features), running).log_softmax(-1)
        options = choose(log_probs)
        bonus = -controller.option_temperature(scale) * pick(log_probs, options)
        costs = _costs_in_values(controller, th.ones_like(scale))
        return options, bonus if costs is None else bonus - costs[running, options]
