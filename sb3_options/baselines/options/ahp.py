"""AHP: the augmented hierarchical policy."""

import torch as th
from torch import Tensor
from torch.nn import functional as F

from sb3_options.baselines.options.base import Steps, action_terms
from sb3_options.baselines.options.policies import AugmentedOptionPolicy
from sb3_options.baselines.options.proximal import Evaluation, ProximalOptions
from sb3_options.common.on_policy import aliases
from sb3_options.learner.objective import Loss
from sb3_options.networks.distributions import pick


class AHP(ProximalOptions):
    """One PPO over whether to stop, which option to choose and what to do (Levy and Shimkin, 2011).

    :class:`~sb3_options.baselines.options.proximal.ProximalOptions` documents the arguments.
    """

    policy_aliases = aliases(AugmentedOptionPolicy)

    def _values_after(self, features: Tensor, options: Tensor) -> Tensor:
        return pick(self.policy.controller.values(features), options % (self.n_options + 1))

    def _evaluate(self, problem: str, features: Tensor, steps: Steps) -> Evaluation:
        # The option that may stop is the previous one. At an episode's start, stopping is certain.
        logits = pick(self.policy.controller.stop_logits(features), steps.previous_options.clamp(min=0))
        of_stopping = -F.softplus(th.where(steps.stops, -logits, logits)) * (steps.previous_options >= 0)
        of_choice = pick(self.policy.controller.choice(features), steps.options).clamp(min=1e-30).log() * steps.stops
        of_action, entropy = action_terms(self.policy.controller, features, steps)
        values = self._values_after(features, steps.previous_options)
        return Evaluation(of_stopping + of_choice + of_action, values, Loss(-self.ent_coef * entropy, {"entropy": entropy}))
