"""Exploring with a second controller, which is paid for novelty. It runs some episodes, and the task's learns from all."""

from dataclasses import dataclass

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from torch import Tensor, nn

from sb3_options.learner.assembly import control_objectives, learn_from
from sb3_options.learner.counts import ActionCounts
from sb3_options.learner.objective import Loss, Objective, Transitions
from sb3_options.learner.q_learning import Traces
from sb3_options.networks.controllers import ActorCritic, Layers, QController
from sb3_options.networks.heads import ActionHead, DiscreteHead
from sb3_options.networks.layers import random_mixing
from sb3_options.networks.normalization import RunningMean
from sb3_options.support.spaces import ObservationLayout, TensorObservation, parts

#: Novelty is the mean distance to the nearest few of so many stored observations, each mixed down to at most so many numbers.
_NEIGHBOURS, _KNOWN, _WIDTH = 3, 512, 32
#: The explorer looks about 50 steps ahead, whatever the task's discount.
_DISCOUNT = 0.98
#: It is paid this share of the task's reward too, or it would fill the buffer with disasters, whose errors drown all others.
#: A step pays at most the second number, so that it does not settle on the first goal that it finds.
_TASK_WEIGHT, _LARGEST_PAY = 0.7, 1.0
#: What an untried discrete action gains in value when the explorer chooses, in its critic's unit, without and with a memory.
_OPTIMISM, _OPTIMISM_WITH_MEMORY = 3.0, 0.3
#: With a memory, it pays this for a step that changes nothing or goes back. More optimism would have it try all such steps.
_REVISIT_COST = 2.0


class Explorer(nn.Module):
    """Seeks observations far from the stored ones and, if they and the actions are discrete, actions seldom taken there."""

    controller: QController | ActorCritic
    mixing: Tensor
    known: Tensor

    def __init__(self, n_features: int, layout: ObservationLayout, head: ActionHead, layers: Layers, has_memory: bool) -> None:
        super().__init__()
        self.has_memory = has_memory
        layers = layers._replace(n_privileged=0, categorical=False)
        self.counts: ActionCounts | None = None
        if isinstance(head, DiscreteHead):
            self.controller = QController(n_features, head, layers, "auto")
            # Distances say little among codes. Among quantities they do, and counting each value apart would waste steps.
            if not any(isinstance(part, spaces.Box) for part in layout.parts.values()):
                self.counts = ActionCounts(layout, head)
        else:
            self.controller = ActorCritic(n_features, head, layers, "auto")
        n_inputs = sum(int(get_flattened_obs_dim(part)) for part in parts(layout.extractor_space()).values())
        self.register_buffer("mixing", random_mixing(n_inputs, _WIDTH))
        self.register_buffer("known", th.zeros(_KNOWN, self.mixing.shape[1]))
        self.mean_distance = RunningMean(window=50)

    def act(self, features: Tensor, observations: TensorObservation, action_masks: Tensor | None) -> Tensor:
        """A network takes an action that is bad in most states to be bad in all, so counts lend it optimism, as in OPIQ."""
        optimism = _OPTIMISM_WITH_MEMORY if self.has_memory else _OPTIMISM
        bonus = {} if self.counts is None else {"bonus": optimism / (1 + self.counts.of_all(observations)).square()}
        return self.controller.act(features, (), False, action_masks, **bonus)[0]

    def count(self, observations: TensorObservation, actions: np.ndarray) -> np.ndarray | None:
        """If actions are counted: count each env's, and say whether it was new at an observation that was not."""
        if self.counts is None:
            return None
        taken = th.as_tensor(actions.reshape(len(actions), -1), device=self.mixing.device)
        return self.counts.add(observations, taken).cpu().numpy()

    def _mixed(self, inputs: TensorObservation) -> Tensor:
        return th.cat([part.flatten(1) for part in parts(inputs).values()], dim=1) @ self.mixing

    def remember(self, inputs: TensorObservation) -> None:
        """Measure novelty against some of these preprocessed observations from now on."""
        mixed = self._mixed(inputs)
        self.known.copy_(mixed[th.randint(len(mixed), (_KNOWN,))])

    def novelty(self, inputs: TensorObservation, mask: Tensor | None) -> Tensor:
        """Each row's novelty over the running mean of it, less 1."""
        mixed = self._mixed(inputs)
        squares = th.addmm(self.known.square().sum(1), mixed, self.known.T, alpha=-2).topk(_NEIGHBOURS, largest=False).values
        distances = (squares + mixed.square().sum(1, keepdim=True)).clamp(min=0).sqrt().mean(1)
        return self.mean_distance.excess(distances, mask)


@dataclass
class Exploration(Objective):
    """The explorer's losses, by the task's learner. They train neither the encoder nor a belief.

    The reward is worked out at replay, so it fades as a place becomes known. An episode's end does not stop the return.
    """

    explorer: Explorer
    traces: Traces | None
    #: The root mean square of the task's rewards.
    reward_scale: Tensor

    def __call__(self, batch: Transitions) -> Loss:
        batch = batch.padded or batch
        assert batch.observations is not None and batch.next_inputs is not None
        with th.no_grad():
            rewards = self.explorer.novelty(batch.next_inputs(), batch.mask)
            if (counts := self.explorer.counts) is not None:
                rewards = rewards + counts.rarity(batch.observations, batch.actions, batch.mask)
                if self.explorer.has_memory and batch.windows is not None:
                    rewards = rewards - _REVISIT_COST * counts.revisits(batch.windows)
            rewards = rewards + (_TASK_WEIGHT * batch.rewards / self.reward_scale).clamp(max=_LARGEST_PAY)
        features, next_features = batch.actor_features.detach(), batch.next_actor_features
        own = batch._replace(features=features, actor_features=features, next_features=next_features)
        own = own._replace(rewards=rewards, discounts=th.full_like(rewards, _DISCOUNT))
        objectives = control_objectives(self.explorer.controller, "auto", traces=self.traces)
        return learn_from(own, self.explorer.controller, objectives, True, "explorer_")
