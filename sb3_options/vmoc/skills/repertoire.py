"""The networks that skills add to a policy: the skills themselves, and the chooser among all options."""

import copy
import math
from typing import Any

import torch as th
from torch import Tensor, nn

from sb3_options.learner.averaging import AveragedWeights
from sb3_options.networks.controllers import Layers
from sb3_options.networks.distributions import pick
from sb3_options.networks.layers import target_of
from sb3_options.networks.option_heads import NO_OPTION, OptionCritic
from sb3_options.support.spaces import TensorObservation
from sb3_options.vmoc.controller import OptionActorCritic
from sb3_options.vmoc.skills.space import SkillSpace

#: By how much, in units of the largest return, another option must be better for the running one to stop.
_SWITCH_MARGIN = 0.01


class Skills(nn.Module):
    """Options 1 and up. Each one's embedding is a direction in the skill space, and one learner serves them all.

    :param learner: A controller with one option, whose features are the space's inputs followed by an embedding.
    """

    embeddings: Tensor
    #: For each option, 1 if it is frozen while other skills learn, and so acts through ``kept``.
    is_kept: Tensor
    kept_embeddings: Tensor

    def __init__(self, space: SkillSpace, learner: OptionActorCritic, n_options: int) -> None:
        super().__init__()
        self.space, self.learner = space, learner
        angles = 2 * math.pi * th.arange(-1, n_options - 1) / max(n_options - 1, 1)
        # The first row stands for option 0, so that an option's number is its row.
        self.register_buffer("embeddings", th.stack([angles.cos(), angles.sin()], dim=1), persistent=False)
        self.register_buffer("is_kept", th.zeros(n_options))
        self.kept = copy.deepcopy(learner.actor).requires_grad_(False)
        self.register_buffer("kept_embeddings", learner.embeddings[:-1].detach().clone())
        self.keeps_some = False
        self.average = AveragedWeights(self, [f"learner.{name}" for name in learner.acting_networks()])
        self.register_load_state_dict_post_hook(Skills._notice_kept)

    def _notice_kept(self, *_: Any) -> None:
        self.keeps_some = bool((self.is_kept == 1).any())

    def keep(self, options: list[int]) -> None:
        """Let these skills go on acting as they do now, whatever the shared network learns."""
        if not self.is_kept[options].all():
            source = self.average.acting_for(self).learner
            weights = source.actor.state_dict()
            if self.is_kept.any() and not all(th.equal(value, weights[name]) for name, value in self.kept.named_parameters()):
                earlier = self.is_kept.nonzero().flatten().tolist()
                raise ValueError(
                    f"freeze_options cannot add to the skills {earlier}, which were frozen while the others learnt on: one "
                    "copy holds all frozen skills. Freeze those or fewer, or set freeze_options=False first."
                )
            self.kept.load_state_dict(weights)
            self.kept_embeddings.copy_(source.embeddings[:-1].detach())
        self.is_kept.zero_()[options] = 1
        self.keeps_some = bool(options)

    def features(self, inputs: Tensor, options: Tensor) -> Tensor:
        return th.cat([self.space.for_skills(inputs), self.embeddings[options]], dim=1)

    def action_outputs(self, observations: TensorObservation, options: Tensor) -> Tensor:
        """The action head's inputs under each row's skill."""
        features = self.features(self.space(observations), options)
        outputs = self.learner.action_outputs(features)[:, 0]
        if not self.keeps_some:
            return outputs
        return th.where(self.is_kept[options][:, None] == 1, self.kept(features, self.kept_embeddings)[:, 0], outputs)


class Chooser(nn.Module):
    """Says what option 0, each skill and each fixed option are worth to the task, and chooses among them."""

    #: The largest size of a return that has been seen lately, or 0.
    largest_return: Tensor
    #: 1 while its episodes return more than the task's options do. It then chooses in ``predict``.
    is_active: Tensor

    def __init__(self, n_features: int, n_options: int, layers: Layers) -> None:
        super().__init__()
        hidden = (layers.net_arch["option_qf"], layers.activation_fn, layers.layer_norm)
        self.critic = OptionCritic(layers.n_critics, n_features, n_options, 1, *hidden)
        self.critic_target = target_of(self.critic)
        self.register_buffer("largest_return", th.zeros(()))
        self.register_buffer("is_active", th.zeros(()))

    def value_unit(self) -> Tensor:
        return nn.functional.threshold(self.largest_return, 1e-30, 1.0)

    def values(self, features: Tensor, target: bool = False) -> Tensor:
        """(twins, batch, options), in units of the largest return."""
        return (self.critic_target if target else self.critic)(features).squeeze(2)

    def forward(self, features: Tensor, previous_options: Tensor) -> Tensor:
        """The best option, unless the previous one is nearly as good: a gait that keeps being cut short gets nowhere."""
        values = self.values(features).mean(0)
        behind = values.amax(-1) - pick(values, previous_options.clamp(min=0))
        stays = (previous_options != NO_OPTION) & (behind < _SWITCH_MARGIN)
        return th.where(stays, previous_options, values.argmax(-1))
