"""The learner that goes with a controller."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from sb3_options.learner.objective import Loss, Objective, Transitions, total
from sb3_options.learner.q_learning import SoftQLearning, Traces
from sb3_options.learner.sac import PolicyEvaluation, PolicyImprovement
from sb3_options.networks.controllers import QController

FIRST_RATE = 1e-3
#: An actor's rate falls evenly to the first number, over so many updates.
_ACTOR_RATE, _ACTOR_UPDATES = 3e-4, 100_000
#: A Q-network's falls as one over the updates, to half after so many.
_Q_UPDATES = 2000
#: Its floor while the return climbs or an image encoder has to be learnt, and its floor in a stall.
_CLIMBING_RATE, _STALLED_RATE = 5e-4, 1e-4
#: An actor's critics have the first ``tau`` for so many updates, and then the second.
_FIRST_TAU, _LATER_TAU, _QUICK_UPDATES = 0.05, 0.01, 5000


def automatic_rate(controller: Any, n_updates: int, has_images: bool, stall: float) -> float:
    """``learning_rate="auto"``.

    A Q-network acts on gaps between values, which are far smaller than its targets' noise. A low rate resolves them, but
    holds back an agent that still has much to learn.

    :param stall: From 0 while the return climbs to 1 while it does not.
    """
    if isinstance(controller, QController):
        floor = _CLIMBING_RATE if has_images else _CLIMBING_RATE + (_STALLED_RATE - _CLIMBING_RATE) * stall
        return max(FIRST_RATE / (1 + n_updates / _Q_UPDATES), floor)
    return FIRST_RATE + (_ACTOR_RATE - FIRST_RATE) * min(n_updates / _ACTOR_UPDATES, 1.0)


def automatic_tau(n_updates: int) -> float:
    """``tau="auto"``, unless the algorithm has a number for it.

    Values start at 0, and a slow target takes thousands of updates to bring a far reward back to the start. Later, a quick
    one makes a body's gait unsteady.
    """
    return _FIRST_TAU if n_updates < _QUICK_UPDATES else _LATER_TAU


def control_objectives(
    controller: Any, target_entropy: float | str, weigh: Callable[[Tensor], Tensor] | None = None, traces: Traces | None = None
) -> list[Objective]:
    """Soft Q-learning where a Q-network acts, and SAC where an actor does."""
    if isinstance(controller, QController):
        return [SoftQLearning(controller, target_entropy, weigh, traces)]
    return [PolicyEvaluation(controller, weigh), PolicyImprovement(controller, target_entropy)]


def learn_from(batch: Transitions, controller: Any, objectives: list[Objective], with_delayed: bool, prefix: str = "") -> Loss:
    """The sum of the objectives that are due, with ``prefix`` before their metrics' names."""
    controller.reward_scale.update(batch.rewards, batch.mask)
    loss = total(objective(batch) for objective in objectives if with_delayed or not objective.delayed)
    return Loss(loss.value, {prefix + name: value for name, value in loss.metrics.items()})
