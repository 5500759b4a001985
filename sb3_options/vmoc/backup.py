"""How a scalar action critic learns in the paper. Values and coefficients are in the critics' unit."""

from dataclasses import dataclass

import torch as th

from sb3_options.learner.objective import Loss, Objective, Transitions
from sb3_options.losses import options as losses
from sb3_options.losses.values import td_targets, twin_loss
from sb3_options.networks.distributions import pick
from sb3_options.networks.option_heads import log_softmax
from sb3_options.vmoc.controller import OptionController


@dataclass
class OptionValueBackup(Objective):
    """The action critic regresses on the reward plus the target option critic's soft value (Eq. 9, discounted)."""

    controller: OptionController

    def __call__(self, batch: Transitions) -> Loss:
        with th.no_grad():
            next_log_probs = log_softmax(self.controller.option_logits(batch.next_actor_features))
            next_option_values = self.controller.option_values(batch.next_features, target=True).amin(0)
        controller, head, unit = self.controller, self.controller.head, self.controller.value_unit()
        temperature, costs = controller.option_temperature(controller.reward_scale()) / unit, controller.costs_in_values(unit)
        next_values = losses.soft_state_values(next_log_probs, next_option_values, temperature, costs)[:, :-1]
        inputs, rewards = head.critic_inputs(batch.features, batch.actions), batch.rewards / unit
        if batch.last_options is None:
            # One step's reward and next state do not depend on the option that chose the action, so it teaches all options.
            values = head.value_of(controller.critic(inputs).movedim(-1, 1), batch.actions).mT
            targets = td_targets(rewards[:, None], batch.discounts[:, None], next_values)
        else:
            # Later steps' rewards were earned by the options that ran, so they teach the replayed option alone.
            assert batch.options is not None
            values = head.value_of(controller.critic.values(inputs, batch.options), batch.actions)
            targets = td_targets(rewards, batch.discounts, pick(next_values, batch.last_options))
        loss = twin_loss(values, targets, batch.target_mask())
        return Loss(loss, {"critic_loss": loss})
