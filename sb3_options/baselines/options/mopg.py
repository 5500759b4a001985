"""MOPG: the Markovian option policy gradient."""

from typing import Any

from torch import Tensor

from sb3_options.baselines.options.base import Steps
from sb3_options.baselines.options.dac import PROBLEMS, evaluate_problem
from sb3_options.baselines.options.policies import EmbeddedOptionPolicy
from sb3_options.baselines.options.proximal import Evaluation, ProximalOptions
from sb3_options.common import settings
from sb3_options.common.on_policy import aliases
from sb3_options.learner.objective import Loss, total
from sb3_options.networks.distributions import pick


class MOPG(ProximalOptions):
    """DAC's two problems, over option embeddings and without terminations (Li, Song and Tao, 2023).

    No code of MOPG is published. This is its forerunner, SA+PPO, with MOPG's entropy and information terms as weights.
    :class:`~sb3_options.baselines.options.proximal.ProximalOptions` documents the other arguments.

    :param option_ent_coef: The weight of the entropy of the next option.
    :param mi_coef: The weight of I(option; action | state, previous option), which makes options act differently.
    """

    policy_aliases = aliases(EmbeddedOptionPolicy)
    _problems = PROBLEMS

    def __init__(
        self, *args: Any, option_ent_coef: settings.Weight = 0.01, mi_coef: settings.Weight = 0.0, **kwargs: Any
    ) -> None:
        self.option_ent_coef, self.mi_coef = option_ent_coef, mi_coef
        super().__init__(*args, **kwargs)

    def _evaluate(self, problem: str, features: Tensor, steps: Steps) -> Evaluation:
        evaluation = evaluate_problem(self, problem, features, steps)
        if problem != "action_policy" or not self.mi_coef:
            return evaluation
        assert steps.option_probs is not None
        log_probs, _ = self.policy.controller.action_log_probs(features, steps.actions, steps.action_masks)
        marginal = (log_probs + steps.option_probs.clamp(min=1e-30).log()).logsumexp(-1)
        information = (pick(log_probs, steps.options) - marginal).mean()
        bonus = Loss(-self.mi_coef * information, {"action_information": information})
        return evaluation._replace(others=total([evaluation.others, bonus]))
