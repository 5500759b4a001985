"""PPOC: the proximal policy option-critic."""

from typing import Any

from torch import Tensor

from sb3_options.baselines.options.base import Steps, action_terms
from sb3_options.baselines.options.proximal import Evaluation, ProximalOptions
from sb3_options.common import settings
from sb3_options.learner.objective import Loss
from sb3_options.losses.policy_gradient import entropy_of, termination_loss
from sb3_options.networks.distributions import pick


class PPOC(ProximalOptions):
    """The option-critic, with PPO for the actions and a learnt master policy (Klissarov, Bacon, Harb and Precup, 2017).

    :class:`~sb3_options.baselines.options.proximal.ProximalOptions` documents the other arguments.

    :param option_ent_coef: The weight of the master policy's entropy.
    :param termination_margin: By how much, in units of return, an option may be worse than a new choice and go on.
    """

    def __init__(
        self, *args: Any, option_ent_coef: settings.Weight = 0.01, termination_margin: settings.Weight = 0.01, **kwargs: Any
    ) -> None:
        self.option_ent_coef, self.termination_margin = option_ent_coef, termination_margin
        super().__init__(*args, **kwargs)

    def _evaluate(self, problem: str, features: Tensor, steps: Steps) -> Evaluation:
        option_values, choice = self.policy.controller.values(features), self.policy.controller.choice(features)
        log_probs, entropy = action_terms(self.policy.controller, features, steps)
        stop_probs, option_entropy = self.policy.controller.stop_probs(features, steps.previous_options), entropy_of(choice)
        stopping = termination_loss(stop_probs, option_values, choice, steps.previous_options, self.termination_margin)
        others = Loss(
            stopping - self.ent_coef * entropy - self.option_ent_coef * option_entropy,
            {"termination_loss": stopping, "entropy": entropy, "option_entropy": option_entropy},
        )
        of_choice = pick(choice, steps.options).clamp(min=1e-30).log()
        return Evaluation(log_probs, pick(option_values, steps.options), others, unclipped_log_probs=of_choice)
