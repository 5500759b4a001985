"""PPO over options: a rollout serves one or two problems, each with its own policy, values and advantages."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.utils import FloatSchedule
from torch import Tensor

from sb3_options.baselines.options.base import OptionCount, Steps, steps_of
from sb3_options.baselines.options.policies import OptionPolicy
from sb3_options.common import settings
from sb3_options.common.on_policy import RolloutAlgorithm, aliases
from sb3_options.learner.objective import Loss
from sb3_options.losses import policy_gradient
from sb3_options.replay.rollouts import Rollout, as_rows
from sb3_options.support.nesting import map_leaves


class Evaluation(NamedTuple):
    """A problem's view of some steps, under the present weights."""

    #: The log-probability of what the problem's policy did, and its critic's value: two (batch,).
    log_probs: Tensor
    values: Tensor
    #: The problem's other terms, such as entropies.
    others: Loss
    #: Of a choice that follows the same advantages without clipping.
    unclipped_log_probs: Tensor | None = None


class Targets(NamedTuple):
    old_log_probs: Tensor
    advantages: Tensor
    returns: Tensor


class ProximalOptions(RolloutAlgorithm):
    """:class:`~sb3_options.common.on_policy.RolloutAlgorithm` documents the other arguments.

    :param n_options: The number of options.
    :param batch_size: The steps in a minibatch.
    :param n_epochs: The passes over a rollout, for each problem.
    :param gae_lambda: The trade of bias against variance in the advantages.
    :param clip_range: PPO's clipping range, or a function of the progress remaining (1 to 0).
    """

    policy_aliases = aliases(OptionPolicy)
    policy: Any
    #: The problems' names, as the log has them. They take their turns in a random order.
    _problems: ClassVar[tuple[str, ...]] = ("policy",)

    def __init__(
        self,
        *args: Any,
        n_options: OptionCount = 4,
        batch_size: settings.BatchSize = 64,
        n_epochs: settings.Count = 10,
        gae_lambda: settings.Fraction = 0.95,
        clip_range: settings.LearningRate = 0.2,
        **kwargs: Any,
    ) -> None:
        self.batch_size, self.n_epochs, self.gae_lambda, self.clip_range = batch_size, n_epochs, gae_lambda, clip_range
        self.n_options = n_options
        super().__init__(*args, **kwargs)

    @abstractmethod
    def _evaluate(self, problem: str, features: Tensor, steps: Steps) -> Evaluation:
        """What sets a method apart."""

    def _values_after(self, features: Tensor, options: Tensor) -> Tensor:
        """What it is worth to arrive in states with these options running."""
        return (self.policy.controller.option_probs(features, options) * self.policy.controller.values(features)).sum(-1)

    def _targets(self, rollout: Rollout) -> tuple[Steps, dict[str, Targets]]:
        steps, shape = steps_of(rollout), rollout.rewards.shape
        features = self.policy.encoder(steps.observations)
        steps = steps._replace(option_probs=self.policy.controller.option_probs(features, steps.previous_options))
        after = self._values_after(self.policy.encoder(as_rows(rollout.next_observations)), steps.options).reshape(shape)
        returns, targets = policy_gradient.returns(rollout, after, self.gamma).flatten(), {}
        for problem in self._problems:
            old = self._evaluate(problem, features, steps)
            advantages = policy_gradient.advantages(rollout, old.values.reshape(shape), after, self.gamma, self.gae_lambda)
            targets[problem] = Targets(old.log_probs, policy_gradient.standardize(advantages.flatten()), returns)
        return steps, targets

    def _batches(self, rollout: Rollout) -> Iterator[tuple[Any, ...]]:
        steps, targets = self._targets(rollout)
        clip_range = th.tensor(FloatSchedule(self.clip_range)(self._current_progress_remaining), device=self.device)
        for problem in np.random.permutation(self._problems).tolist():
            for _ in range(self.n_epochs):
                for rows in th.randperm(len(steps.options), device=self.device).split(self.batch_size):
                    yield (
                        problem,
                        *map_leaves(partial(th.index_select, dim=0, index=rows), (steps, targets[problem])),
                        clip_range,
                    )

    def _losses(self, problem: str, steps: Steps, targets: Targets, clip_range: Tensor) -> Loss:
        new = self._evaluate(problem, self.policy.encoder(steps.observations), steps)
        policy_loss = policy_gradient.clipped_surrogate(new.log_probs - targets.old_log_probs, targets.advantages, clip_range)
        if new.unclipped_log_probs is not None:
            policy_loss = policy_loss + policy_gradient.score_loss(new.unclipped_log_probs, targets.advantages)
        value_loss = policy_gradient.value_loss(new.values, targets.returns)
        metrics = {f"{problem}_loss": policy_loss, "value_loss": value_loss, **new.others.metrics}
        return Loss(policy_loss + self.vf_coef * value_loss + new.others.value, metrics)
