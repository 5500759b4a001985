"""What the six on-policy option methods share."""

from typing import Annotated, NamedTuple

from torch import Tensor

from sb3_options.baselines.options.networks import OptionHeads
from sb3_options.common import settings
from sb3_options.replay.rollouts import Rollout, as_rows
from sb3_options.support import checks
from sb3_options.support.spaces import TensorObservation

OptionCount = Annotated[int, checks.whole(1, 256), settings.FIXED, settings.FOR_POLICY]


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


def action_terms(heads: OptionHeads, features: Tensor, steps: Steps) -> tuple[Tensor, Tensor]:
    """The actions' log-probabilities under their options, and those policies' mean entropy."""
    policy = heads.head.plain_distribution(heads.outputs_under(features, steps.options), steps.action_masks)
    return policy.log_prob(steps.actions), policy.entropy().mean()
