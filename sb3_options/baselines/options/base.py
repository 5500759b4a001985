"""What the six on-policy option methods share."""

from typing import Annotated, Any, NamedTuple

import numpy as np
from torch import Tensor

from sb3_options.baselines.options.policies import OptionPolicy
from sb3_options.common import settings
from sb3_options.common.forcing import AlgorithmWithOptions
from sb3_options.common.on_policy import RolloutAlgorithm, aliases
from sb3_options.replay.rollouts import Rollout, as_rows
from sb3_options.support import checks
from sb3_options.support.spaces import TensorObservation


class Steps(NamedTuple):
    """A rollout's steps as rows."""

    observations: TensorObservation
    action_masks: Tensor | None
    actions: Tensor
    previous_options: Tensor
    options: Tensor
    #: Whether the option was chosen anew, even if it is the same one.
    stops: Tensor
    #: For DAC and MOPG: the options' probabilities when the step was taken.
    option_probs: Tensor | None = None


def steps_of(rollout: Rollout) -> Steps:
    options = (rollout.state[0], rollout.next_state[0], rollout.draws[0])
    return as_rows(Steps(rollout.observations, rollout.action_masks, rollout.actions, *options))


class OptionAlgorithm(AlgorithmWithOptions, RolloutAlgorithm):
    """:class:`~sb3_options.common.on_policy.RolloutAlgorithm` documents the other arguments.

    :param n_options: The number of options.
    """

    policy_aliases = aliases(OptionPolicy)
    policy: OptionPolicy

    def __init__(
        self,
        *args: Any,
        n_options: Annotated[int, checks.whole(1, 256), settings.FIXED, settings.FOR_POLICY] = 4,
        **kwargs: Any,
    ) -> None:
        self.n_options = n_options
        super().__init__(*args, **kwargs)

    @property
    def _heads(self) -> Any:
        return self.policy.controller

    def _action_terms(self, features: Tensor, steps: Steps) -> tuple[Tensor, Tensor]:
        """The actions' log-probabilities under their options, and those policies' mean entropy."""
        policy = self.policy.head.plain_distribution(self._heads.outputs_under(features, steps.options), steps.action_masks)
        return policy.log_prob(steps.actions), policy.entropy().mean()

    def dump_logs(self, iteration: int = 0) -> None:
        if steps := self.rollout_buffer.steps:
            previous, options = np.hstack([(step.state[0], step.next_state[0]) for step in steps])
            for option, count in enumerate(np.bincount(options, minlength=self.n_options)):
                self.logger.record(f"options/usage_{option}", count / len(options))
            self.logger.record("options/switch_rate", np.mean((options != previous) & (previous >= 0)))
        super().dump_logs(iteration)
