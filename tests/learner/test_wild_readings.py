"""A few wild readings of any size change nothing that is learnt."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

from helpers import EVERY_AGENT, weights, with_skills
from sb3_options import VMOC, evaluate_policy
from sb3_options.networks.normalization import Standardize, winsorize


class Walk(gym.Env):
    """A slow walk that no action changes, beside noise. At some steps the first entry reads ``wild``."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (2,), np.float32), spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, wild=None, steps=(3, 100, 101, 400)):
        self.wild, self.steps, self.count = wild, steps, 0

    def observe(self):
        is_wild = self.wild is not None and self.count in self.steps
        return np.float32([self.wild if is_wild else self.place, self.np_random.normal()])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.normal()
        return self.observe(), {}

    def step(self, action):
        self.place, self.count = self.place + 0.02 * self.np_random.normal(), self.count + 1
        return self.observe(), 0.0, False, self.count % 15 == 0, {}


def test_only_the_few_most_extreme_values_are_brought_in():
    assert winsorize(th.arange(100.0)[:, None])[:, 0].tolist() == [8] * 8 + list(range(8, 92)) + [91] * 8


@pytest.mark.parametrize("agent", EVERY_AGENT)
@pytest.mark.parametrize("wild", [300.0, -3e38])
def test_no_statistic_follows_them(agent, wild):
    def scales(env):
        settings = {"n_steps": 300} if agent in ("dac", "oc", "dvrl") else {"learning_starts": 560}
        model = EVERY_AGENT[agent](env, **settings | ({"batch_size": 300} if agent == "dac" else {})).learn(600)
        assert weights(model).isfinite().all()
        steps = [step for step in model.policy.modules() if isinstance(step, Standardize) and step.center.count]
        # An echo keeps a reading for a while, but only after it has been standardised and clipped.
        return th.cat([step.inverse_std for step in steps if len(step.inverse_std) < 100])

    assert th.allclose(scales(Walk(wild)), scales(Walk()), rtol=0.15)


@pytest.mark.parametrize("agent", ["oc", "dvrl"])
def test_nor_with_the_shortest_rollouts(agent):
    clean, spoilt = (EVERY_AGENT[agent](env, n_steps=5).learn(600).policy.preprocessor for env in (Walk(), Walk(1e30)))
    assert th.allclose(spoilt(th.ones(1, 2)), clean(th.ones(1, 2)), atol=0.15)


def test_the_skills_keep_their_slow_feature_and_their_scale():
    clean, spoilt = (
        with_skills(env, learning_starts=560, batch_size=256).learn(600).policy.skills for env in (Walk(), Walk(300.0))
    )
    assert spoilt.space.projection[0].norm().item() == pytest.approx(clean.space.projection[0].norm().item(), rel=0.15)
    assert spoilt.learner.reward_scale() < 2 * clean.learner.reward_scale()


class Glitch(gym.ObservationWrapper):
    steps = 0

    def observation(self, observation):
        self.steps += 1
        return np.float32([*observation[:2], 300]) if self.steps == 100 else observation


def test_vmoc_swings_a_pendulum_up_whose_velocity_once_reads_300():
    flat = {"n_options": 1, "policy_kwargs": {"use_novelty": False}}
    model = VMOC("MlpOptionPolicy", Glitch(gym.make("Pendulum-v1")), seed=0, **flat).learn(5000)
    assert evaluate_policy(model, make_vec_env("Pendulum-v1", 10, seed=1), 10)[0] > -300
