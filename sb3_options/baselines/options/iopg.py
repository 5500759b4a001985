"""IOPG: the inferred option policy gradient."""

from collections.abc import Iterator
from operator import itemgetter
from typing import Any

import torch as th
from stable_baselines3.common.type_aliases import GymEnv
from torch import Tensor

from sb3_options.baselines.options.base import OptionCount, Steps, steps_of
from sb3_options.baselines.options.policies import LatentOptionPolicy
from sb3_options.common import settings
from sb3_options.common.on_policy import RolloutAlgorithm, RolloutLength, aliases
from sb3_options.learner.objective import Loss
from sb3_options.losses import policy_gradient
from sb3_options.replay.rollouts import Rollout
from sb3_options.support.nesting import map_leaves

#: An episode that goes on for this many steps is trained on in pieces, so that a task without an end is learnt too.
_LONGEST_PIECE = 10_000


class IOPG(RolloutAlgorithm):
    """A policy gradient with the options summed out, so that each step teaches all of them (Smith, van Hoof and Pineau, 2018).

    Each episode gives one gradient step, after the rollout of ``n_steps`` in which it ends.
    :class:`~sb3_options.common.on_policy.RolloutAlgorithm` documents the other arguments.

    :param n_options: The number of options.
    """

    policy_aliases = aliases(LatentOptionPolicy)
    policy: Any
    _log_interval = 100

    def __init__(
        self,
        policy: str | type[LatentOptionPolicy],
        env: GymEnv | str,
        learning_rate: settings.LearningRate = 3e-4,
        n_steps: RolloutLength = 20,
        *,
        n_options: OptionCount = 4,
        **kwargs: Any,
    ) -> None:
        self.n_options = n_options
        #: For each env, the pieces of its open episode.
        self._open_episodes: dict[int, list[Rollout]] = {}
        super().__init__(policy, env, learning_rate, n_steps, **kwargs)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_open_episodes"]

    def _forget_episodes(self) -> None:
        super()._forget_episodes()
        self._open_episodes = {}

    def _finished_episodes(self, rollout: Rollout) -> Iterator[Rollout]:
        """Each as a rollout of one env."""
        for env, ends in enumerate(rollout.ends.T.tolist()):
            pieces, start = self._open_episodes.setdefault(env, []), 0
            for stop in (time + 1 for time, is_end in enumerate(ends) if is_end or time + 1 == len(ends)):
                pieces.append(map_leaves(itemgetter((slice(start, stop), slice(env, env + 1))), rollout))
                start = stop
                if ends[stop - 1] or sum(len(piece.ends) for piece in pieces) >= _LONGEST_PIECE:
                    yield map_leaves(lambda *leaves: th.cat(leaves), *pieces)
                    pieces.clear()

    def _batches(self, rollout: Rollout) -> Iterator[tuple[Steps, Tensor]]:
        for episode in self._finished_episodes(rollout):
            last = self.policy.controller.values(self.policy.encoder(map_leaves(itemgetter(-1), episode.next_observations)))
            yield steps_of(episode), policy_gradient.returns(episode, last.expand_as(episode.rewards), self.gamma).flatten()

    def _losses(self, steps: Steps, returns: Tensor) -> Loss:
        heads, features = self.policy.controller, self.policy.encoder(steps.observations)
        stop_probs, staying = heads.stop_logits(features[1:]).sigmoid()[:, :, None], th.eye(self.n_options, device=self.device)
        kernels = stop_probs * heads.choice(features[1:])[:, None] + (1 - stop_probs) * staying
        first_choice = heads.option_probs(features[:1], steps.previous_options[:1])[0]
        action_log_probs, entropies = heads.action_log_probs(features, steps.actions, steps.action_masks)
        log_likelihoods = policy_gradient.marginal_log_likelihoods(first_choice, kernels, action_log_probs)
        values, entropy = heads.values(features).squeeze(-1), entropies.mean()
        policy_loss = policy_gradient.score_loss(log_likelihoods, returns - values)
        value_loss = policy_gradient.value_loss(values, returns)
        metrics = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}
        return Loss(policy_loss + self.vf_coef * value_loss - self.ent_coef * entropy, metrics)
