"""MOPG: the Markovian option policy gradient."""

from typing import Any

from torch import Tensor

from sb3_options.baselines.options.base import Steps
from sb3_options.baselines.options.dac import DAC
from sb3_options.baselines.options.policies import EmbeddedOptionPolicy
from sb3_options.baselines.options.proximal import Evaluation
from sb3_options.common import settings
from sb3_options.common.on_policy import aliases
from sb3_options.networks.distributions import pick
from sb3_options.objectives.base import Loss, total


class MOPG(DAC):
    """DAC's two problems, over option embeddings and without terminations (Li, Song and Tao, 2023).

    No code of MOPG is published. This is its forerunner, SA+PPO, with MOPG's entropy and information terms as weights.
    :class:`DAC` documents the other arguments.

    :param mi_coef: The weight of I(option; action | state, previous option), which makes options act differently.
    """

    policy_aliases = aliases(EmbeddedOptionPolicy)

    def __init__(self, *args: Any, n_epochs: settings.Count = 10, mi_coef: settings.Weight = 0.0, **kwargs: Any) -> None:
        self.mi_coef = mi_coef
        super().__init__(*args, n_epochs=n_epochs, **kwargs)

    def _evaluate(self, problem: str, features: Tensor, steps: Steps) -> Evaluation:
        evaluation = super()._evaluate(problem, features, steps)
        if problem != "action_policy" or not self.mi_coef:
            return evaluation
        assert steps.option_probs is not None
        log_probs, _ = self._heads.action_log_probs(features, steps.actions, steps.action_masks)
        marginal = (log_probs + steps.option_probs.clamp(min=1e-30).log()).logsumexp(-1)
        information = (pick(log_probs, steps.options) - marginal).mean()
        bonus = Loss(-self.mi_coef * information, {"action_information": information})
        return evaluation._replace(others=total([evaluation.others, bonus]))
