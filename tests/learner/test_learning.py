"""Each algorithm learns a task with a known answer, and fails to once the part under test is switched off."""

from functools import partial

import gymnasium as gym
import numpy as np
import popgym  # noqa: F401
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

from cue_recall import CueRecall
from helpers import BOTH, Chain, small, with_territories
from sb3_options import DSQN, SVQN, VMOC, evaluate_policy
from tasks import LongCue


def score(model, make_env, episodes):
    return evaluate_policy(model, make_vec_env(make_env, 10, seed=100), episodes)[0]


class Point(gym.Env):
    """Steer to 0 and stay there, with controls that a visible flag may mirror.

    Only the state is rewarded, so an action's worth must come through the critic's targets.
    """

    observation_space = spaces.Box(-4, 4, (2,), np.float32)

    def __init__(self, discrete):
        self.action_space = spaces.Discrete(3, start=-1) if discrete else spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.place, self.mirror), self.time = self.np_random.choice([-1.0, 1.0], 2), 0
        return np.array([self.place, self.mirror], np.float32), {}

    def step(self, action):
        reward = -abs(self.place)
        self.place, self.time = np.clip(self.place + 0.5 * self.mirror * action.item(), -4, 4), self.time + 1
        return np.array([self.place, self.mirror], np.float32), reward, False, self.time == 10, {}


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize("policy_learns", [True, False])
def test_vmoc_steers_a_point_if_its_policy_is_updated(discrete, policy_learns):
    settings = {"learning_starts": 300, "batch_size": 64, "train_freq": 1, "learning_rate": 3e-3, "gamma": 0.8, "tau": 0.05}
    model = small(VMOC, Point(discrete), policy_kwargs={"net_arch": [32, 32]}, **settings)
    # So short a run would spend most of its episodes on exploring.
    model._progress.episodes_owed[:] = -999
    for network in (model.policy.actor, model.policy.embeddings):
        network.requires_grad_(policy_learns)
    # The best return is -1.5, and standing still gives -10.
    assert (score(model.learn(900 if discrete else 1200), lambda: Point(discrete), 20) > -2.5) == policy_learns


@pytest.mark.parametrize("rnn_type", ["gru", None])
def test_svqn_repeats_an_earlier_card_if_it_has_memory(rnn_type):
    env_id = "popgym-RepeatPreviousEasy-v0"
    model = SVQN("MlpPolicy", env_id, policy_kwargs={"rnn_type": rnn_type}, seed=0).learn(3000)
    result = score(model, lambda: gym.make(env_id), 20)
    assert result > 0.9 if rnn_type else result < -0.3


def test_the_defaults_recall_a_cue_from_far_beyond_a_window():
    assert score(SVQN("MlpPolicy", LongCue(50), seed=0).learn(3000), lambda: LongCue(50), 40) > 0.9


@pytest.mark.parametrize("algorithm", [SVQN, DSQN])
def test_a_cue_in_pixels_is_recalled_only_with_memory(algorithm):
    model = algorithm(
        "CnnPolicy", make_vec_env(lambda: CueRecall(delay=2), 8), sequence_length=3, batch_size=32, seed=0
    ).learn(16_000)
    result = score(model, lambda: CueRecall(delay=2), 200)
    assert (result >= 0.95) if algorithm is SVQN else (result < 0.4), result


@pytest.mark.parametrize("algorithm", BOTH)
@pytest.mark.parametrize("scale", [0.01, 100.0])
def test_values_come_out_in_units_of_return_at_any_reward_scale(algorithm, scale):
    settings = {"gamma": 0.5, "tau": 0.1, "train_freq": 1, "batch_size": 32, "learning_rate": lambda left: 3e-3 * left}
    if algorithm is VMOC:
        settings |= {"option_ent_coef": 0.1 * scale, "switch_cost": 0, "mi_coef": 0}
    make = with_territories if algorithm is VMOC else partial(small, SVQN)
    model = make(Chain(spaces.Discrete(2), scale), ent_coef=0.2 * scale, **settings).learn(400)
    if algorithm is SVQN:
        values, expected = model.q_values(0), 4 / 3
    else:
        # Each step adds the action entropy's bonus, and each later step the option entropy's too.
        values, expected = model.option_values(0), 4 / 3 + 2 * 0.2 * np.log(2) + 0.1 * np.log(4)
    assert values / scale == pytest.approx(expected, rel=0.05)
