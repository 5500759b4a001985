"""Events: the stored steps in which a task tells the agent something about where it is."""

import numpy as np
from gymnasium import spaces

from sb3_options.replay.ring import EpisodeBuffer
from sb3_options.support.spaces import choice_sizes

#: The most steps that the cost of actions is fitted to.
_FITTED_STEPS = 2048


def _action_terms(actions: np.ndarray, space: spaces.Space) -> np.ndarray:
    """What a cost of time or of effort is a weighted sum of."""
    if sizes := choice_sizes(space):
        return np.hstack([actions[:, [index]] == np.arange(size) for index, size in enumerate(sizes)]).astype(np.float32)
    return np.hstack([np.ones_like(actions[:, :1]), actions, actions**2, abs(actions)])


def find_events(ring: EpisodeBuffer) -> np.ndarray:
    """For each row and env, whether the task ended there, or paid a reward that the action alone does not explain.

    So a cost for each step or for effort is no event, a goal is one, and a dense reward makes nearly every step one.
    """
    filled = slice(ring.size())
    rewards, actions = ring.rewards[filled].ravel(), ring.actions[filled].reshape(-1, ring.action_dim)
    fitted = np.arange(0, len(rewards), 1 + len(rewards) // _FITTED_STEPS)
    # Goals would bend the fit, so it is repeated without the steps that it explains worst.
    for _ in range(3):
        terms = _action_terms(actions[fitted], ring.action_space).astype(float)
        weights = np.linalg.lstsq(terms, rewards[fitted], rcond=1e-6)[0]
        errors = abs(terms @ weights - rewards[fitted])
        tolerance = 1e-3 * abs(rewards[fitted]).max()
        fitted = fitted[errors <= max(np.quantile(errors, 0.9), 1e-3 * tolerance)]
    pieces = np.array_split(actions, 1 + len(actions) // _FITTED_STEPS)
    costs = np.concatenate([_action_terms(piece, ring.action_space) @ weights for piece in pieces])
    return (abs(rewards - costs) > tolerance).reshape(-1, ring.n_envs) | ring.terminations()
