"""Soft Q-learning and SAC. Values and temperatures are in the critics' unit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch as th
from torch import Tensor

from sb3_options.networks.controllers import ActorCriticController, QController, softmax_policy
from sb3_options.networks.layers import Ensemble
from sb3_options.objectives.base import Loss, Objective, Transitions
from sb3_options.objectives.losses import soft_q_value, td_targets, twin_loss
from sb3_options.support.averages import masked_mean


@dataclass
class SoftQLearning(Objective):
    """Double soft Q-learning: the online critics give the policy, and the target critics its value.

    :param weigh: Scales the critics' loss against the other losses that train the same encoder.
    """

    controller: QController
    target_entropy: float | str
    weigh: Callable[[Tensor], Tensor]

    def __call__(self, batch: Transitions) -> Loss:
        controller, unit = self.controller, self.controller.value_unit()
        ent_coef = controller.temperature(controller.reward_scale())
        temperature = ent_coef / unit

        with th.no_grad():
            next_policy = softmax_policy(
                controller.head, controller.critic(batch.next_features).mean(0), temperature, batch.next_action_masks
            )
            next_values = soft_q_value(next_policy, controller.critic_target(batch.next_features).amin(0), temperature)
            targets = td_targets(batch.rewards / unit, batch.discounts, next_values)
        q_values = controller.critic(batch.features)
        critic_loss = twin_loss(controller.head.value_of(q_values, batch.actions), targets, batch.target_mask())

        policy = softmax_policy(controller.head, q_values.detach().mean(0), temperature, batch.action_masks)
        entropy = policy.entropy()
        surplus = masked_mean(policy.entropy_surplus(entropy, self.target_entropy), batch.mask)
        metrics = {"critic_loss": critic_loss, "entropy": masked_mean(entropy, batch.mask), "ent_coef": ent_coef}
        return Loss(self.weigh(critic_loss) + controller.temperature.loss(surplus), metrics)


@dataclass
class SoftActorCritic(Objective):
    """SAC, with the arguments of :class:`SoftQLearning`."""

    controller: ActorCriticController
    target_entropy: float | str
    weigh: Callable[[Tensor], Tensor]

    def __call__(self, batch: Transitions) -> Loss:
        controller, head, unit = self.controller, self.controller.head, self.controller.value_unit()
        ent_coef = controller.temperature(controller.reward_scale())
        temperature = ent_coef / unit

        with th.no_grad():
            policy = head.distribution(controller.actor(batch.next_actor_features), batch.next_action_masks)
            next_values, _ = self._soft_values(controller.critic_target, batch.next_features, policy, temperature)
            targets = td_targets(batch.rewards / unit, batch.discounts, next_values)
        q_values = head.value_of(controller.critic(head.critic_inputs(batch.features, batch.actions)), batch.actions)
        critic_loss = twin_loss(q_values, targets, batch.target_mask())

        policy = head.distribution(controller.actor(batch.actor_features), batch.action_masks)
        soft_values, entropies = self._soft_values(controller.critic, batch.features.detach(), policy, temperature)
        actor_loss = -masked_mean(soft_values, batch.mask)

        entropy = masked_mean(entropies.detach(), batch.mask)
        temperature_loss = controller.temperature.loss(
            masked_mean(policy.entropy_surplus(entropies, self.target_entropy), batch.mask)
        )
        metrics = {"critic_loss": critic_loss, "actor_loss": actor_loss, "entropy": entropy, "ent_coef": ent_coef}
        return Loss(self.weigh(critic_loss) + actor_loss + temperature_loss, metrics)

    def _soft_values(self, critic: Ensemble, features: Tensor, policy: Any, temperature: Tensor) -> tuple[Tensor, Tensor]:
        """The policy's value by the lowest twin, with its entropy bonus, and that entropy."""
        draw = policy.draw()
        lowest = critic(self.controller.head.critic_inputs(features, draw.actions), frozen=True).amin(0)
        return policy.average(lowest) + temperature * draw.entropy, draw.entropy
