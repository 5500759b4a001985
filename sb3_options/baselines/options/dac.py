"""DAC: the double actor-critic."""

from typing import Any

from torch import Tensor

from sb3_options.baselines.options.base import Steps, action_terms
from sb3_options.baselines.options.proximal import Evaluation, ProximalOptions
from sb3_options.common import settings
from sb3_options.learner.objective import Loss
from sb3_options.losses.policy_gradient import entropy_of
from sb3_options.networks.distributions import pick

#: Which option runs next, and what it does.
PROBLEMS = ("option_policy", "action_policy")


def evaluate_problem(model: Any, problem: str, features: Tensor, steps: Steps) -> Evaluation:
    heads = model.policy.controller
    option_values = heads.values(features)
    if problem == "action_policy":
        log_probs, entropy = action_terms(heads, features, steps)
        return Evaluation(log_probs, pick(option_values, steps.options), Loss(-model.ent_coef * entropy, {"entropy": entropy}))
    probs = heads.option_probs(features, steps.previous_options)
    entropy = entropy_of(probs)
    # With the present probabilities, the critic's loss would train the option policy too.
    values = (steps.option_probs * option_values).sum(-1)
    bonus = Loss(-model.option_ent_coef * entropy, {"option_entropy": entropy})
    return Evaluation(pick(probs, steps.options).clamp(min=1e-30).log(), values, bonus)


class DAC(ProximalOptions):
    """Two PPO problems with one critic: which option runs next, and what it does (Zhang and Whiteson, 2019).

    :class:`~sb3_options.baselines.options.proximal.ProximalOptions` documents the other arguments.

    :param option_ent_coef: The weight of the entropy of the next option.
    """

    _problems = PROBLEMS

    def __init__(
        self, *args: Any, n_epochs: settings.Count = 5, option_ent_coef: settings.Weight = 0.01, **kwargs: Any
    ) -> None:
        self.option_ent_coef = option_ent_coef
        super().__init__(*args, n_epochs=n_epochs, **kwargs)

    def _evaluate(self, problem: str, features: Tensor, steps: Steps) -> Evaluation:
        return evaluate_problem(self, problem, features, steps)
