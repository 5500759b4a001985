"""What the skills are paid, and how the chooser learns."""

from typing import NamedTuple

import torch as th
from torch import Tensor

from sb3_options.learner.objective import Loss, Transitions
from sb3_options.losses.values import td_targets, twin_loss
from sb3_options.networks.distributions import pick
from sb3_options.networks.encoder import Encoder
from sb3_options.replay.views import OptionSamples
from sb3_options.vmoc.skills.repertoire import Chooser, Skills

#: A skill looks about 50 steps ahead, whatever the task's discount. With fewer a leap is worth a fall, and with more a swing
#: averages out and is worth nothing.
DISCOUNT = 0.98
#: The largest return that the skills' critic is scaled for. A step's movement has a variance of 1.
LARGEST_RETURN = 1.5 / (1 - DISCOUNT)
#: A step counts for at most this much, or the leap to a wild reading would set the scale of all rewards.
_LARGEST_MOVE = 10.0


class SkillSteps(NamedTuple):
    """Spans of so many steps, whose ``options`` are the skills that they are to teach."""

    steps: OptionSamples
    lengths: Tensor


def as_skill_transitions(skills: Skills, samples: SkillSteps) -> Transitions:
    """Each span is paid for how far it moved along the direction of its skill.

    The reward is worked out at replay, so any step can teach any skill. A skill's return runs on through the task's end,
    or it would learn to stop short of a goal.
    """
    steps, lengths = samples
    inputs, next_inputs = skills.space(steps.observations), skills.space(steps.next_observations)
    features, next_features = skills.features(inputs, steps.options), skills.features(next_inputs, steps.options)
    rewards = (skills.space.movement(inputs, next_inputs) * skills.embeddings[steps.options]).sum(-1)
    rewards = rewards.clamp(-_LARGEST_MOVE * lengths, _LARGEST_MOVE * lengths)
    only_option = th.zeros_like(steps.options)
    return Transitions(
        features=features,
        next_features=next_features,
        actor_features=features,
        next_actor_features=next_features,
        actions=steps.actions,
        rewards=rewards,
        discounts=DISCOUNT**lengths,
        action_masks=steps.action_masks,
        next_action_masks=steps.next_action_masks,
        options=only_option,
        previous_options=only_option,
    )


def chooser_loss(chooser: Chooser, encoder: Encoder, stretches: OptionSamples) -> Loss:
    """Double Q-learning over stretches of steps in which one option ran."""
    with th.no_grad():
        features, next_features = encoder(stretches.observations), encoder(stretches.next_observations)
        best = chooser.values(next_features).mean(0).argmax(-1)
        next_values = pick(chooser.values(next_features, target=True).amin(0), best)
        discounts = (stretches.discounts * (1 - stretches.dones)).flatten()
        targets = td_targets(stretches.rewards.flatten() / chooser.value_unit(), discounts, next_values)
    loss = twin_loss(pick(chooser.values(features), stretches.options), targets)
    return Loss(loss, {"chooser_loss": loss})
