"""SAC, for any controller with an actor. Values and temperatures are in the critics' unit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch as th
from torch import Tensor

from sb3_options.learner.objective import Loss, Objective, Transitions
from sb3_options.learner.perception import as_steps
from sb3_options.losses.values import categorical_loss, project_onto_atoms, td_targets, twin_loss
from sb3_options.networks.categorical import BOUND
from sb3_options.networks.controllers import ActorCritic
from sb3_options.networks.distributions import Categorical, Draw, pick
from sb3_options.support.averages import masked_mean


@dataclass
class PolicyImprovement(Objective):
    """The actor's loss, and the temperature's."""

    delayed = True

    controller: ActorCritic
    target_entropy: float | str

    def __call__(self, batch: Transitions) -> Loss:
        controller = self.controller
        policy = controller.head.distribution(controller.outputs(batch.actor_features, batch.options), batch.action_masks)
        draw = policy.draw()
        values, _ = controller.soft_values(batch.features, batch.options, policy, draw)
        loss, entropy = -masked_mean(values, batch.mask), draw.entropy.detach()
        tuning = controller.temperature.loss(masked_mean(policy.entropy_surplus(entropy, self.target_entropy), batch.mask))
        metrics = {"actor_loss": loss, "entropy": masked_mean(entropy, batch.mask), "ent_coef": controller.ent_coef()}
        return Loss(loss + tuning, metrics)


@dataclass
class PolicyEvaluation(Objective):
    """The critics' loss: they learn the reward plus the soft value of what the policy would do next.

    :param weigh: Scales a squared error against the other losses that train the same encoder.
    """

    controller: ActorCritic
    weigh: Callable[[Tensor], Tensor] | None = None

    def __call__(self, batch: Transitions) -> Loss:
        controller = self.controller
        if controller.is_categorical and batch.windows is not None:
            batch = as_steps(batch)
        with th.no_grad():
            options, bonus = controller.draw_next_options(batch.next_actor_features, batch.running_options())
            policy = controller.head.distribution(
                controller.outputs(batch.next_actor_features, options), batch.next_action_masks
            )
            # A discrete critic values every action at once, so nothing has to be drawn for it.
            draw = Draw(batch.actions, batch.actions, policy.entropy()) if isinstance(policy, Categorical) else policy.draw()
            bonus = bonus + controller.ent_coef() * draw.entropy
            rewards = td_targets(batch.rewards, batch.discounts, bonus) / controller.value_unit()
        if controller.is_categorical:
            loss = self._cross_entropy(batch, rewards, options, draw.actions)
            return Loss(loss, {"critic_loss": loss})
        loss = self._squared_error(batch, rewards, options, draw.actions, policy)
        return Loss(loss if self.weigh is None else self.weigh(loss), {"critic_loss": loss})

    def _squared_error(self, batch: Transitions, rewards: Tensor, options: Any, next_actions: Tensor, policy: Any) -> Tensor:
        controller, head = self.controller, self.controller.head
        with th.no_grad():
            lowest = controller.critic_target.values(head.critic_inputs(batch.next_features, next_actions), options).amin(0)
            targets = td_targets(rewards, batch.discounts, policy.average(lowest))
        values = controller.critic.values(head.critic_inputs(batch.features, batch.actions), batch.options)
        return twin_loss(head.value_of(values, batch.actions), targets, batch.target_mask())

    def _cross_entropy(self, batch: Transitions, rewards: Tensor, options: Any, next_actions: Tensor) -> Tensor:
        """To the distribution of the next return by the target twin with the lowest mean."""
        critic, head, size = self.controller.critic, self.controller.head, len(rewards)
        next_features = batch.next_features
        if batch.features.requires_grad:
            # Normalisation undoes a shift of all features. A gradient that reached only the present rows would not know that,
            # and would push an encoder on for ever. So what the next rows get through the statistics goes to the present ones.
            next_features = next_features + (batch.features - batch.features.detach())
        # Present and next pairs go through each critic together, so that both are normalised alike.
        inputs = th.cat([head.critic_inputs(batch.features, batch.actions), head.critic_inputs(next_features, next_actions)])
        options = None if batch.options is None else th.cat([batch.options, options])
        with th.no_grad():
            probs = self.controller.critic_target.logits(inputs, options, slice(size, None)).softmax(1)
            lowest = pick(probs.permute(1, 2, 0), critic.mean(probs).argmin(0))
            targets = project_onto_atoms(lowest, td_targets(rewards, batch.discounts, critic.atoms), BOUND)
        return categorical_loss(critic.logits(inputs, options, slice(size)), targets)
