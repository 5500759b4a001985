"""The DVRL algorithm."""

from collections.abc import Iterator
from operator import itemgetter
from typing import Annotated, Any

import torch as th
from stable_baselines3.common.type_aliases import GymEnv
from torch import Tensor

from sb3_options.baselines.dvrl.particles import Particles
from sb3_options.baselines.dvrl.policies import ParticlePolicy
from sb3_options.common import settings
from sb3_options.common.on_policy import RolloutAlgorithm, RolloutLength, aliases
from sb3_options.learner.objective import Loss
from sb3_options.losses import policy_gradient
from sb3_options.replay.rollouts import Rollout, as_rows
from sb3_options.support.nesting import map_leaves

#: With ``balance_losses``, the size of the bound's gradient against A2C's, and the updates between two measurements of both.
_BOUND_PULL, _MEASURING_INTERVAL = 0.1, 10


class DVRL(RolloutAlgorithm):
    """A2C on the belief of a particle filter, whose model is learnt (Igl, Zintgraf, Le, Wood and Whiteson, 2018).

    :class:`~sb3_options.common.on_policy.RolloutAlgorithm` documents the other arguments.

    :param bound_coef: The weight of the evidence lower bound. With 0, only A2C's losses train the filter.
    :param balance_losses: Scale the bound down until it pulls on the particles' memory a tenth as hard as A2C's losses do.
        Otherwise, on observations with little noise, it drowns what the task asks the filter to remember.
    :param burn_in: The steps before a rollout through which the filter is run again, so that gradients reach them.
    """

    policy_aliases = aliases(ParticlePolicy)
    policy: ParticlePolicy
    _log_interval = 100

    def __init__(
        self,
        policy: str | type[ParticlePolicy],
        env: GymEnv | str,
        learning_rate: settings.LearningRate = 2e-4,
        n_steps: RolloutLength = 5,
        *,
        ent_coef: settings.Weight = 0.01,
        bound_coef: settings.Weight = 1.0,
        balance_losses: settings.Flag = True,
        burn_in: Annotated[int, settings.burn_in] = 20,
        **kwargs: Any,
    ) -> None:
        self.bound_coef, self.balance_losses, self.burn_in = bound_coef, balance_losses, burn_in
        #: The steps before the present rollout.
        self._earlier: Rollout | None = None
        super().__init__(policy, env, learning_rate, n_steps, ent_coef=ent_coef, **kwargs)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_earlier"]

    def _forget_episodes(self) -> None:
        super()._forget_episodes()
        self._earlier = None

    def _batches(self, rollout: Rollout) -> Iterator[tuple[Rollout, Tensor, bool]]:
        policy, cut = self.policy, rollout.ends.clone()
        cut[-1] = True
        # A step of the filter is dear, so only the next states that a return needs are valued.
        observations, state = map_leaves(itemgetter(cut), (rollout.next_observations, rollout.next_state))
        particles, _ = policy.observe(observations, state, False)
        after = th.zeros_like(rollout.rewards).masked_scatter(
            cut, policy.controller.critic(policy.filter.summarize(particles))
        )
        window = rollout if self._earlier is None else map_leaves(lambda *pair: th.cat(pair), self._earlier, rollout)
        self._earlier = map_leaves(itemgetter(slice(-self.burn_in, None)), window) if self.burn_in else None
        returns = policy_gradient.returns(rollout, after, self.gamma)
        measures = self._n_updates % _MEASURING_INTERVAL == 0 or not policy.gradient_norms.count
        yield window._replace(next_observations=None, next_state=None), returns, self.balance_losses and bool(measures)

    def _unroll(self, window: Rollout) -> list[Particles]:
        """The filter's steps once more, with the draws that acting made."""
        inputs = self.policy.filter_inputs(*as_rows((window.observations, window.state[2])))
        inputs = map_leaves(lambda part: part.unflatten(0, window.ends.shape), inputs)
        histories, unrolled = window.state[0][0], []
        for time, goes_on in enumerate(~window.ends):
            (ancestors, noise), own = map_leaves(itemgetter(time), (window.draws, inputs))
            unrolled.append(self.policy.filter.advance(histories, ancestors, noise, own))
            histories = unrolled[-1].histories * goes_on[:, None, None]
        return unrolled

    def _losses(self, window: Rollout, returns: Tensor, measures_gradients: bool = False) -> Loss:
        policy, new = self.policy, slice(-len(returns), None)
        particles = map_leaves(lambda *steps: th.cat(steps), *self._unroll(window)[new])
        actions, action_masks = as_rows(map_leaves(itemgetter(new), (window.actions, window.action_masks)))
        beliefs, returns = policy.filter.summarize(particles), returns.flatten()
        distribution = policy.head.plain_distribution(policy.controller.action_outputs(beliefs), action_masks)
        values, entropy = policy.controller.critic(beliefs).squeeze(-1), distribution.entropy().mean()
        policy_loss = policy_gradient.score_loss(distribution.log_prob(actions), returns - values)
        value_loss, bound = policy_gradient.value_loss(values, returns), particles.log_evidence().mean()
        metrics = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy, "evidence_bound": bound}
        of_control = policy_loss + self.vf_coef * value_loss - self.ent_coef * entropy
        if measures_gradients:
            self._measure_gradients(of_control, bound)
        weight = self.bound_coef * (self._bound_share() if self.balance_losses else th.ones_like(bound))
        return Loss(of_control - weight * bound, metrics | {"bound_weight": weight})

    def _measure_gradients(self, *losses: Tensor) -> None:
        weights = [weight for weight in self.policy.filter.transition.parameters() if weight.requires_grad]
        if weights:
            gradients = (th.autograd.grad(loss, weights, retain_graph=True, materialize_grads=True) for loss in losses)
            self.policy.gradient_norms.update(th.stack([th.cat([part.flatten() for part in one]).norm() for one in gradients]))

    def _bound_share(self) -> Tensor:
        of_control, of_bound = self.policy.gradient_norms.mean
        return ((_BOUND_PULL * of_control + 1e-12) / (of_bound + 1e-12)).clamp(max=1.0)
