"""Soft Q-learning. Values and temperatures are in the critics' unit."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import torch as th
from torch import Tensor

from sb3_options.learner.objective import Loss, Objective, Transitions
from sb3_options.losses.values import soft_q_value, td_targets, traced_targets, twin_loss
from sb3_options.networks.controllers import QController
from sb3_options.support.averages import masked_mean

#: The weight of the next step's error in a target that has traces.
_TRACE_DECAY = 0.9


class Traces(Enum):
    """How a target takes in the later errors of its window."""

    #: As far as the policy agrees with the actions that were taken.
    TREE_BACKUP = auto()
    #: Whatever they were, as in Peng's Q(λ). The values lean toward the replayed behaviour's, but news travels further.
    UNCUT = auto()


@dataclass
class SoftQLearning(Objective):
    """Double soft Q-learning: the online critics give the policy, and the target critics its value.

    :param weigh: Scales the critics' loss against the other losses that train the same encoder.
    :param traces: With these, a window's rows have to be single steps.
    """

    controller: QController
    target_entropy: float | str
    weigh: Callable[[Tensor], Tensor] | None = None
    traces: Traces | None = None

    def __call__(self, batch: Transitions) -> Loss:
        controller, head, unit = self.controller, self.controller.head, self.controller.value_unit()
        temperature = controller.ent_coef() / unit
        with th.no_grad():
            next_policy = head.softmax(controller.critic(batch.next_features).mean(0), temperature, batch.next_action_masks)
            next_values = controller.critic_target(batch.next_features).amin(0)
            soft_values = self._soft_value(next_policy, next_values, temperature)
            targets = td_targets(batch.rewards / unit, batch.discounts, soft_values)
            if self.traces is not None:
                targets = self._along_windows(batch, targets, next_policy, next_values, soft_values)
        q_values = controller.critic(batch.features)
        loss = twin_loss(head.value_of(q_values, batch.actions), targets, batch.target_mask())

        policy = head.softmax(q_values.detach().mean(0), temperature, batch.action_masks)
        entropy = policy.entropy()
        tuning = controller.temperature.loss(masked_mean(policy.entropy_surplus(entropy, self.target_entropy), batch.mask))
        metrics = {"critic_loss": loss, "entropy": masked_mean(entropy, batch.mask), "ent_coef": controller.ent_coef()}
        return Loss((loss if self.weigh is None else self.weigh(loss)) + tuning, metrics)

    def _soft_value(self, policy: Any, q_values: Tensor, temperature: Tensor) -> Tensor:
        # A tuned temperature is as large as the gaps between actions. Under a uniform prior every step would cost about
        # as much, and the agent would hurry to end its episode. Counted from its target, entropy is free on average.
        is_tuned = self.controller.temperature.tuned
        return soft_q_value(
            policy, q_values, temperature, policy.target_entropy(self.target_entropy) if is_tuned else policy.largest_entropy()
        )

    def _along_windows(self, batch: Transitions, targets: Tensor, policy: Any, q_values: Tensor, values: Tensor) -> Tensor:
        """From one-step targets, and the policy, the actions' values and the soft values at the next states."""
        assert batch.windows is not None
        shape, known = batch.windows.mask.shape, batch.target_mask()
        traces = _TRACE_DECAY * batch.discounts * known.roll(-shape[1])  # type: ignore[union-attr]
        if self.traces is Traces.TREE_BACKUP:
            actions = batch.actions.roll(-shape[1], 0)
            traces, values = traces * policy.stored_log_prob(actions).exp(), self.controller.head.value_of(q_values, actions)
        return traced_targets(targets.view(shape), values.view(shape), traces.view(shape)).flatten()
