"""The learner that goes with a controller."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from sb3_options.learner.objective import Loss, Objective, Transitions, total
from sb3_options.learner.q_learning import SoftQLearning
from sb3_options.learner.sac import PolicyEvaluation, PolicyImprovement
from sb3_options.networks.controllers import QController


def control_objectives(
    controller: Any, target_entropy: float | str, weigh: Callable[[Tensor], Tensor] | None = None, trace_decay: float = 0.0
) -> list[Objective]:
    """Soft Q-learning where a Q-network acts, and SAC where an actor does."""
    if isinstance(controller, QController):
        return [SoftQLearning(controller, target_entropy, weigh, trace_decay)]
    return [PolicyEvaluation(controller, weigh), PolicyImprovement(controller, target_entropy)]


def learn_from(batch: Transitions, controller: Any, objectives: list[Objective], with_delayed: bool, prefix: str = "") -> Loss:
    """The sum of the objectives that are due, with ``prefix`` before their metrics' names."""
    controller.reward_scale.update(batch.rewards, batch.mask)
    loss = total(objective(batch) for objective in objectives if with_delayed or not objective.delayed)
    return Loss(loss.value, {prefix + name: value for name, value in loss.metrics.items()})
