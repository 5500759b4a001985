"""OC: the option-critic."""

from collections.abc import Iterator
from typing import Annotated, Any

import torch as th
from stable_baselines3.common.type_aliases import GymEnv
from torch import Tensor

from sb3_options.baselines.options.base import OptionCount, Steps, action_terms, steps_of
from sb3_options.baselines.options.policies import GreedyOptionPolicy
from sb3_options.common import settings
from sb3_options.common.on_policy import RolloutAlgorithm, RolloutLength, aliases
from sb3_options.learner.objective import Loss
from sb3_options.losses import policy_gradient
from sb3_options.networks.distributions import pick
from sb3_options.replay.rollouts import Rollout, as_rows


class OC(RolloutAlgorithm):
    """Policy gradients for the options' actions and terminations, and Q-learning over options (Bacon, Harb and Precup, 2017).

    :class:`~sb3_options.common.on_policy.RolloutAlgorithm` documents the other arguments.

    :param n_options: The number of options.
    :param option_epsilon: The chance that a new option is chosen at random.
    :param termination_margin: By how much, in units of return, an option may be worse than a new choice and go on.
    :param target_update_interval: Copy the critic to its target every so many gradient steps, of which a rollout has one.
    """

    policy_aliases = aliases(GreedyOptionPolicy)
    policy: Any
    _log_interval = 100

    def __init__(
        self,
        policy: str | type[GreedyOptionPolicy],
        env: GymEnv | str,
        learning_rate: settings.LearningRate = 3e-4,
        n_steps: RolloutLength = 5,
        *,
        n_options: OptionCount = 4,
        ent_coef: settings.Weight = 0.01,
        option_epsilon: Annotated[settings.Fraction, settings.FOR_POLICY] = 0.1,
        termination_margin: settings.Weight = 0.01,
        target_update_interval: settings.Count = 200,
        **kwargs: Any,
    ) -> None:
        self.option_epsilon, self.termination_margin = option_epsilon, termination_margin
        self.n_options, self.target_update_interval = n_options, target_update_interval
        super().__init__(policy, env, learning_rate, n_steps, ent_coef=ent_coef, **kwargs)

    def _apply_setting(self, name: str, before: Any) -> None:
        super()._apply_setting(name, before)
        vars(self.policy)["option_epsilon"] = self.option_epsilon
        self.policy.controller.epsilon.fill_(self.option_epsilon)

    def _batches(self, rollout: Rollout) -> Iterator[tuple[Steps, Tensor]]:
        if self._n_updates % self.target_update_interval == 0:
            self.policy.upkeep.update_targets(1.0)
        steps, features = steps_of(rollout), self.policy.encoder(as_rows(rollout.next_observations))
        values = self.policy.controller.critic_target(features).squeeze(0)
        after = th.lerp(
            pick(values, steps.options), values.amax(-1), self.policy.controller.stop_probs(features, steps.options)
        )
        yield steps, policy_gradient.returns(rollout, after.reshape(rollout.rewards.shape), self.gamma).flatten()

    def _losses(self, steps: Steps, returns: Tensor) -> Loss:
        features = self.policy.encoder(steps.observations)
        option_values, (log_probs, entropy) = (
            self.policy.controller.values(features),
            action_terms(self.policy.controller, features, steps),
        )
        values, previous = pick(option_values, steps.options), steps.previous_options
        policy_loss = policy_gradient.score_loss(log_probs, returns - values)
        value_loss = policy_gradient.value_loss(values, returns)
        stop_probs, choice = self.policy.controller.stop_probs(features, previous), self.policy.controller.choice(features)
        stopping = policy_gradient.termination_loss(stop_probs, option_values, choice, previous, self.termination_margin)
        metrics = {"policy_loss": policy_loss, "value_loss": value_loss, "termination_loss": stopping, "entropy": entropy}
        return Loss(policy_loss + self.vf_coef * value_loss + stopping - self.ent_coef * entropy, metrics)
