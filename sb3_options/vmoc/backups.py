"""How VMOC's action critic learns. Values and coefficients are in the critics' unit."""

from collections.abc import Callable
from dataclasses import dataclass

import torch as th
from torch import Tensor

from sb3_options.networks.distributions import pick
from sb3_options.networks.option_controller import OptionController
from sb3_options.objectives.base import Loss, Objective, Transitions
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
        controller, head, unit = self.controller, self.controller.head, self.controller.value_unit()
        with th.no_grad():
            next_values = losses.soft_state_values(
                controller.option_logits(batch.next_actor_features).log_softmax(-1),
                self.merge_twins(controller.option_values(batch.next_features, target=True)),
                controller.option_temperature(controller.reward_scale()) / unit,
                _costs_in_values(controller, unit),
            )[:, :-1]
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
