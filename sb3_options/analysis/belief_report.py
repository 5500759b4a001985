"""What SVQN's belief makes of an episode: the observations that it decodes to, and those that it predicts."""

from itertools import islice
from typing import NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor
from torch.nn import functional as F

from sb3_options.analysis.episodes import play_episode
from sb3_options.support.spaces import parts
from sb3_options.svqn.policies import MlpPolicy


class BeliefTrace(NamedTuple):
    """Part of an episode: per part of the observation, arrays with time first, in the networks' units."""

    observed: dict[str, np.ndarray]
    modelled: dict[str, np.ndarray]
    blanked: np.ndarray


@th.no_grad()
def trace(
    policy: MlpPolicy, env: VecEnv, steps: int, deterministic: bool, seed: int | None, reconstructs: bool
) -> BeliefTrace:
    """Play up to ``steps`` steps of an episode in a single env, and set what each brought beside what the model decodes.

    Vectors are given as their change, since a line through the last observation would look as good as any prediction.

    :param reconstructs: Decode the posterior after the step, and not the prior before it.
    """
    model, happened, decoded = policy.predictor, [], []
    played = list(islice(play_episode(policy, env, seed, deterministic), steps + 1))
    for step in played[:steps]:
        belief = policy.to_tensor(policy.belief_at(step.observation, step.state))
        hidden = model(belief, policy.head.encode(policy.to_tensor(step.next_state[-1]).reshape(1, -1)))
        if reconstructs:
            later = policy.to_tensor(policy.belief_at(step.next_observation, step.next_state)).view(1, -1)
            features = model.with_latents(hidden, later[:, : policy.latent_dim])
        else:
            features = model.expected_features(hidden)
        changes, others, reward = model.read(features, policy.belief.last_changes(belief))
        before, after = (policy.obs_to_tensor(observation)[0] for observation in (step.observation, step.next_observation))
        moved = {key: parts(after)[key].float() - parts(before)[key].float() for key in changes}
        shown = parts(policy.encoder.preprocessor(after))
        # An image is decoded as the sum of two values in each patch.
        others |= {key: F.interpolate(others[key] / 2, shown[key].shape[2:]) for key in model.image_keys}
        happened.append(_named(moved, {key: shown[key] for key in others}, th.tensor(step.reward)))
        decoded.append(_named(changes, others, reward))
    blanked = [step.info.get("blanked", False) for step in played[1:]]
    return _as_arrays(happened, decoded, [*blanked, False][: len(happened)])


def _named(changes: dict[str, Tensor], others: dict[str, Tensor], rewards: Tensor) -> dict[str, Tensor]:
    named = {f"change of {key}": part for key, part in changes.items()} | {f"next {key}": part for key, part in others.items()}
    return named | {"reward": rewards.reshape(1, 1)}


def _as_arrays(observed: list[dict[str, Tensor]], modelled: list[dict[str, Tensor]], blanked: list[bool]) -> BeliefTrace:
    decoded = {key: th.cat([step[key] for step in modelled]).cpu().numpy() for key in observed[0]}
    seen = {key: th.cat([step[key] for step in observed]).cpu().numpy().reshape(decoded[key].shape) for key in decoded}
    return BeliefTrace(seen, decoded, np.array(blanked))
