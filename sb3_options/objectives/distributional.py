"""SAC with categorical critics."""

from dataclasses import dataclass

import torch as th
from torch import Tensor

from sb3_options.networks.categorical import BOUND, CategoricalCritic
from sb3_options.networks.controllers import CategoricalActorCritic, SoftController
from sb3_options.networks.distributions import pick
from sb3_options.objectives.base import Loss, Objective, Transitions
from sb3_options.objectives.losses import categorical_loss, project_onto_atoms, td_targets
from sb3_options.objectives.perception import as_steps
from sb3_options.support.averages import masked_mean


def categorical_backup(
    controller: SoftController,
    critics: tuple[CategoricalCritic, CategoricalCritic],
    batch: Transitions,
    next_actions: Tensor,
    bonus: Tensor,
    options: Tensor | None = None,
) -> Loss:
    """The cross-entropy to the distribution of the reward plus the next return, by the target twin with the lowest mean.

    :param critics: The critic and its target.
    :param bonus: What entropies add to the next return, in units of reward.
    :param options: Those of the rows, followed by those of their next states.
    """
    (critic, target), head, size = critics, controller.head, len(batch.rewards)
    next_features = batch.next_features
    if batch.features.requires_grad:
        # Normalisation undoes a shift of all features. A gradient that reached only the present rows would not know that,
        # and would push an encoder on for ever. So what the next rows get through the statistics goes to the present ones.
        next_features = next_features + (batch.features - batch.features.detach())
    # Present and next pairs go through each critic together, so that both are normalised alike.
    inputs = th.cat([head.critic_inputs(batch.features, batch.actions), head.critic_inputs(next_features, next_actions)])
    with th.no_grad():
        probs = target.logits(inputs, options, slice(size, None)).softmax(1)
        lowest = pick(probs.permute(1, 2, 0), critic.mean(probs).argmin(0))
        rewards = td_targets(batch.rewards, batch.discounts, bonus) / controller.value_unit()
        targets = project_onto_atoms(lowest, td_targets(rewards, batch.discounts, critic.atoms), BOUND)
    loss = categorical_loss(critic.logits(inputs, options, slice(size)), targets)
    return Loss(loss, {"critic_loss": loss})


@dataclass
class WindowBackup(Objective):
    """The critics' loss on windows."""

    controller: CategoricalActorCritic

    def __call__(self, batch: Transitions) -> Loss:
        controller, steps = self.controller, as_steps(batch)
        with th.no_grad():
            draw = controller.head.distribution(controller.actor(steps.next_actor_features)).draw()
            bonus = controller.temperature(controller.reward_scale()) * draw.entropy
        return categorical_backup(controller, (controller.critic, controller.critic_target), steps, draw.actions, bonus)


@dataclass
class WindowActor(Objective):
    """The actor's loss and the temperature's, on windows."""

    delayed = True

    controller: CategoricalActorCritic
    target_entropy: float | str

    def __call__(self, batch: Transitions) -> Loss:
        controller, head = self.controller, self.controller.head
        ent_coef = controller.temperature(controller.reward_scale())
        draw = head.distribution(controller.actor(batch.actor_features)).draw()
        values = controller.critic.values(head.critic_inputs(batch.features.detach(), draw.actions)).squeeze(-1).amin(0)
        entropy = masked_mean(draw.entropy, batch.mask)
        loss = -masked_mean(values, batch.mask) - ent_coef / controller.value_unit() * entropy
        tuning = controller.temperature.loss(entropy - controller.entropy_target(self.target_entropy))
        return Loss(loss + tuning, {"actor_loss": loss, "entropy": entropy, "ent_coef": ent_coef})
