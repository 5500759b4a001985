"""Soft option policy iteration, and the neural VMOC against it."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

from helpers import with_territories
from sb3_options.vmoc import soft_option_policy_iteration


def random_mdp(seed, states, actions):
    generator = np.random.default_rng(seed)
    # The last outcome ends the episode.
    return generator.dirichlet(np.ones(states + 1) / 2, (states, actions))[..., :-1], generator.random((states, actions))


def soft_value_iteration(transitions, payoffs, gamma, ent_coef, option_ent_coef, switch_cost):
    def soft_max(values, temperature):
        return values.max(-1) if temperature == 0 else temperature * logsumexp(values / temperature, axis=-1)

    values = np.zeros(payoffs.shape[:2])
    for _ in range(150):
        after = soft_max(values[:, None] - switch_cost * (1 - np.eye(values.shape[1])), option_ent_coef)
        values = soft_max(payoffs + gamma * (transitions @ after).swapaxes(1, 2), ent_coef)
    return values


WEIGHTS = st.sampled_from([0.0, 0.05, 1.0])


@given(st.integers(0, 999), st.integers(1, 5), st.integers(1, 3), st.integers(1, 4), WEIGHTS, WEIGHTS, WEIGHTS)
def test_no_sweep_lowers_a_value_and_the_end_is_the_fixed_point(seed, states, actions, options, action, option, cost):
    transitions, rewards = random_mdp(seed, states, actions)
    f = -np.random.default_rng(seed).random((states, options, actions))
    weights = {"gamma": 0.85, "ent_coef": action, "option_ent_coef": option, "switch_cost": cost}
    solution = soft_option_policy_iteration(transitions, rewards, n_options=options, option_rewards=f, seed=seed, **weights)
    assert np.diff(solution.history, axis=0).min() > -1e-9
    expected = soft_value_iteration(transitions, rewards[:, None] + f, **weights)
    np.testing.assert_allclose(solution.option_values, expected, atol=1e-7)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"rewards": np.ones(2)}, "shape"), ({"transitions": np.ones((2, 2, 2))}, "at most 1"), ({"gamma": 1}, "below 1")],
)
def test_a_bad_mdp_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        soft_option_policy_iteration(**dict(zip(("transitions", "rewards"), random_mdp(0, 2, 2), strict=True)) | change)


class Tabular(gym.Env):
    def __init__(self, transitions, rewards):
        self.outcomes, self.rewards = np.dstack([transitions, 1 - transitions.sum(-1)]), rewards
        self.observation_space, self.action_space = map(spaces.Discrete, rewards.shape)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.integers(len(self.rewards))
        return self.state, {}

    def step(self, action):
        reward = self.rewards[self.state, action]
        self.state = self.np_random.choice(len(self.rewards) + 1, p=self.outcomes[self.state, action])
        return self.state % len(self.rewards), reward, self.state == len(self.rewards), False, {}


def test_the_neural_values_come_within_five_percent_of_the_exact_ones():
    transitions, rewards = random_mdp(1, 4, 3)
    objective = {"n_options": 3, "gamma": 0.8, "ent_coef": 0.2, "option_ent_coef": 0.3, "switch_cost": 0.4}
    training = {"learning_starts": 6000, "buffer_size": 9000, "batch_size": 256, "tau": 0.1, "train_freq": 2}
    model = with_territories(
        Tabular(transitions, rewards), mi_coef=0, n_steps=1, learning_rate=lambda left: 0.02 * left, **objective, **training
    )
    exact = soft_option_policy_iteration(transitions, rewards, **objective).option_values
    np.testing.assert_allclose(model.learn(7400).option_values(np.arange(4)), exact, rtol=0.05)
