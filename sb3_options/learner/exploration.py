"""Exploring with a second controller, which is paid for novelty. It runs some episodes, and the task's learns from all."""

from dataclasses import dataclass

import torch as th
from torch import Tensor, nn

from sb3_options.learner.assembly import control_objectives, learn_from
from sb3_options.learner.objective import Loss, Objective, Transitions
from sb3_options.networks.controllers import ActorCritic, Layers, QController
from sb3_options.networks.heads import ActionHead, DiscreteHead
from sb3_options.networks.layers import random_mixing
from sb3_options.networks.normalization import RunningMean
from sb3_options.support.averages import masked_mean
from sb3_options.support.spaces import TensorObservation, parts

#: Novelty is the mean distance to the nearest few of so many stored observations, each mixed down to at most so many numbers.
_NEIGHBOURS, _KNOWN, _WIDTH = 3, 512, 32
#: The explorer looks about 50 steps ahead, whatever the task's discount.
_DISCOUNT = 0.98
#: It is paid this share of the task's reward too, or it would fill the buffer with disasters, whose errors drown all others.
#: A step pays at most the second number, so that it does not settle on the first goal that it finds.
_TASK_WEIGHT, _LARGEST_PAY = 0.7, 1.0


class Explorer(nn.Module):
    """:param n_inputs: The size of a preprocessed observation."""

    mixing: Tensor
    known: Tensor

    def __init__(self, n_features: int, n_inputs: int, head: ActionHead, layers: Layers) -> None:
        super().__init__()
        layers = layers._replace(n_privileged=0, categorical=False)
        self.controller = (QController if isinstance(head, DiscreteHead) else ActorCritic)(n_features, head, layers, "auto")
        self.register_buffer("mixing", random_mixing(n_inputs, _WIDTH))
        self.register_buffer("known", th.zeros(_KNOWN, self.mixing.shape[1]))
        self.mean_distance = RunningMean(window=50)

    def _mixed(self, inputs: TensorObservation) -> Tensor:
        return th.cat([part.flatten(1) for part in parts(inputs).values()], dim=1) @ self.mixing

    def remember(self, inputs: TensorObservation) -> None:
        """Measure novelty against some of these preprocessed observations from now on."""
        mixed = self._mixed(inputs)
        self.known.copy_(mixed[th.randint(len(mixed), (_KNOWN,))])

    def rewards(self, inputs: TensorObservation, mask: Tensor | None) -> Tensor:
        """Each row's novelty over the running mean of it, less 1."""
        mixed = self._mixed(inputs)
        squares = th.addmm(self.known.square().sum(1), mixed, self.known.T, alpha=-2).topk(_NEIGHBOURS, largest=False).values
        distances = (squares + mixed.square().sum(1, keepdim=True)).clamp(min=0).sqrt().mean(1)
        return distances / (self.mean_distance.update(masked_mean(distances, mask)) + 1e-6) - 1


@dataclass
class Exploration(Objective):
    """The explorer's losses, by the task's learner. They train neither the encoder nor a belief.

    The reward is worked out at replay, so it fades as a place becomes known. An episode's end does not stop the return.
    """

    explorer: Explorer
    trace_decay: float
    #: The root mean square of the task's rewards.
    reward_scale: Tensor

    def __call__(self, batch: Transitions) -> Loss:
        batch = batch.padded or batch
        assert batch.next_inputs is not None
        with th.no_grad():
            rewards = self.explorer.rewards(batch.next_inputs(), batch.mask)
            rewards = rewards + (_TASK_WEIGHT * batch.rewards / self.reward_scale).clamp(max=_LARGEST_PAY)
        features, next_features = batch.actor_features.detach(), batch.next_actor_features
        own = batch._replace(features=features, actor_features=features, next_features=next_features)
        own = own._replace(rewards=rewards, discounts=th.full_like(rewards, _DISCOUNT))
        objectives = control_objectives(self.explorer.controller, "auto", trace_decay=self.trace_decay)
        return learn_from(own, self.explorer.controller, objectives, True, "explorer_")
