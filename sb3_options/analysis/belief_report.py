"""What SVQN's belief makes of an episode: the observations that it decodes to, and those that it predicts."""

from itertools import islice
from typing import NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from sb3_options.analysis.episodes import play_episode
from sb3_options.support.spaces import parts
from sb3_options.svqn.policies import MlpPolicy


class BeliefTrace(NamedTuple):
    """Part of an episode: per part of the observation, arrays with time first, in the networks' units."""

    observed: dict[str, np.ndarray]
    modelled: dict[str, np.ndarray]
    blanked: np.ndarray


@th.no_grad()
def reconstruct(policy: MlpPolicy, env: VecEnv, steps: int, deterministic: bool, seed: int | None = None) -> BeliefTrace:
    """Play up to ``steps`` steps of an episode in a single env, decoding the belief state at each."""
    observed, reconstructed, blanked = [], [], []
    for step in islice(play_episode(policy, env, seed, deterministic), steps):
        belief = policy.to_tensor(policy.belief_at(step.observation, step.state))
        observed.append(parts(policy.encoder.preprocessor(policy.obs_to_tensor(step.observation)[0])))
        reconstructed.append(policy.belief.model.decode(belief[:, : policy.latent_dim]))
        blanked.append(step.info.get("blanked", False))
    return _as_arrays(observed, reconstructed, blanked)


@th.no_grad()
def foresee(policy: MlpPolicy, env: VecEnv, steps: int, deterministic: bool, seed: int | None = None) -> BeliefTrace:
    """Play as :func:`reconstruct` does, and set what each step brought beside what the belief had expected of it.

    Vectors are given as their change, since a line through the last observation would look as good as any prediction.
    """
    assert policy.predictor is not None
    happened, expected = [], []
    for step in islice(play_episode(policy, env, seed, deterministic), steps):
        belief = policy.to_tensor(policy.belief_at(step.observation, step.state))
        action = policy.head.encode(policy.to_tensor(step.next_state[-1]).reshape(1, -1))
        changes, others, reward = policy.predictor.expect(belief, action, policy.belief.last_changes(belief))
        before, after = (policy.obs_to_tensor(observation)[0] for observation in (step.observation, step.next_observation))
        moved = {key: parts(after)[key].float() - parts(before)[key].float() for key in changes}
        shown = parts(policy.encoder.preprocessor(after))
        happened.append(_named(moved, {key: shown[key] for key in others}, th.tensor(step.reward)))
        expected.append(_named(changes, others, reward))
    return _as_arrays(happened, expected, [False] * len(happened))


def _named(changes: dict[str, Tensor], others: dict[str, Tensor], rewards: Tensor) -> dict[str, Tensor]:
    named = {f"change of {key}": part for key, part in changes.items()} | {f"next {key}": part for key, part in others.items()}
    return named | {"reward": rewards.reshape(1, 1)}


def _as_arrays(observed: list[dict[str, Tensor]], modelled: list[dict[str, Tensor]], blanked: list[bool]) -> BeliefTrace:
    decoded = {key: th.cat([step[key] for step in modelled]).cpu().numpy() for key in observed[0]}
    seen = {key: th.cat([step[key] for step in observed]).cpu().numpy().reshape(decoded[key].shape) for key in decoded}
    return BeliefTrace(seen, decoded, np.array(blanked))
