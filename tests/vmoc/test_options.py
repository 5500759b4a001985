"""Seeing and reusing options."""

import os
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium.utils.env_checker import check_env
from PIL import Image
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch.nn.utils import parameters_to_vector

from helpers import AGENTS, BOX, Counter, Masked, small, with_territories
from sb3_options import VMOC
from sb3_options.analysis import option_report
from zoo_plugin import cli


class Normed(BaseFeaturesExtractor):
    """It has running statistics as well as weights."""

    def __init__(self, space, features_dim):
        super().__init__(space, features_dim)
        self.layers = th.nn.Sequential(th.nn.Linear(2, features_dim), th.nn.BatchNorm1d(features_dim))

    def forward(self, observations):
        return self.layers(observations)


EXTRACTOR = {"features_extractor_class": Normed, "features_extractor_kwargs": {"features_dim": 5}}
OBSERVATIONS = np.random.default_rng(0).random((8, 2), dtype=np.float32)


def behaviour(model):
    return np.array([model.predict(OBSERVATIONS, deterministic=True, option=option)[0] for option in range(4)])


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("agent", ["skills", "territories"])
def test_a_new_model_starts_from_saved_options_and_can_keep_them(agent, freeze, shared, tmp_path):
    def make(length, **settings):
        kwargs = EXTRACTOR | {"share_features_extractor": shared}
        return AGENTS[agent](Counter(length, action_space=BOX), policy_kwargs=kwargs, **settings)

    donor = make(5).learn(40)
    donor.save(tmp_path / "donor")
    model = make(9, seed=1, freeze_options=freeze)
    generator, critic = th.get_rng_state(), parameters_to_vector(model.policy.critic.parameters()).clone()
    model.load_options(tmp_path / "donor")
    assert np.array_equal(behaviour(model), behaviour(donor)) and th.equal(th.get_rng_state(), generator)
    assert th.equal(parameters_to_vector(model.policy.critic.parameters()), critic)
    values = model.option_values(OBSERVATIONS)
    model.learn(40).save(tmp_path / "model")
    model = VMOC.load(tmp_path / "model", model.env).learn(40)
    assert np.array_equal(behaviour(model), behaviour(donor)) == freeze
    assert not np.allclose(model.option_values(OBSERVATIONS), values)


@pytest.mark.parametrize(
    ("settings", "message"), [({"n_options": 2}, "n_options=4"), ({"policy_kwargs": {"embedding_dim": 3}}, "embedding_dim=4")]
)
def test_options_that_do_not_fit_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        small(VMOC, Counter(), **settings).load_options(small(VMOC, Counter()))


def test_the_logged_statistics_follow_the_options_that_ran():
    model = with_territories(Counter(50), {"use_novelty": False}, learning_starts=0, gradient_steps=0, buffer_size=3000)
    model.policy.option_actor.network.output.bias.data += th.tensor([0.5, 0, 0, 0, 0.5])
    model.learn(2000, log_interval=None)
    options, previous = model.replay_buffer.options[1000:2000, 0], model.replay_buffer.previous_options[1000:2000, 0]
    assert model._option_usage == pytest.approx(np.bincount(options, minlength=4) / 1000, abs=0.06)
    assert model._switch_rate == pytest.approx(np.mean((options != previous)[previous >= 0]), abs=0.04)


class Paid(Counter):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(action == (self.time > 4)), *rest


def test_the_report_of_a_model_whose_options_are_known():
    """Option k takes action k. Option 0 runs for four steps and option 1 for two, which is what pays."""
    arch = dict.fromkeys(["pi", "qf", "option_pi", "option_qf"], ())
    model = with_territories(Paid(6), n_options=3, policy_kwargs={"net_arch": arch, "embedding_dim": 3})
    for parameter in model.policy.parameters():
        parameter.data.zero_()
    model.policy.embeddings.data[:3] = model.policy.actor.modulation.weight.data[2:] = th.eye(3)
    chooser = model.policy.option_actor.network.output
    chooser.weight.data[1, 1], chooser.bias.data[1] = 1, -3.5
    report = option_report(model, Paid(6), n_episodes=10)
    assert report.timelines[0].tolist() == [0, 0, 0, 0, 1, 1] and report.usage == pytest.approx([2 / 3, 1 / 3, 0])
    assert report.transitions.tolist() == [[30, 10, 0], [0, 10, 0], [0, 0, 0]] and report.mean_duration == 3
    assert report.mean_actions.tolist() == np.eye(3).tolist() and report.action_spread == pytest.approx(1 / 3)
    assert report.forced_returns.mean(1).tolist() == [4, 2, 0] and report.random_returns.mean() < report.returns.mean() == 6


def test_the_report_obeys_masks():
    assert len(option_report(small(VMOC, Masked()), Masked(), n_episodes=2).timelines) == 2


def test_four_rooms():
    env = gym.make("FourRooms-v0", goal=(1, 3), render_mode="rgb_array").unwrapped
    check_env(env)
    assert env.observation_space.n == 104
    env._cell = (1, 1)
    assert [env.step(action)[:3] for action in (0, 1, 1)] == [(0, 0, False), (1, 0, False), (2, 1, True)]
    with pytest.raises(ValueError, match="free cell"):
        gym.make("FourRooms-v0", goal=(0, 0))


@pytest.mark.parametrize(("env", "n_options"), [("FourRooms-v0", 5), ("Pendulum-v1", 1), ("CartPole-v1", 11)])
def test_inspect_draws_a_run_s_options(env, n_options, zoo):
    zoo("train", f"--algo vmoc --env {env} -n 10 --eval-freq -1 -params n_options:{n_options}")
    clip = env != "Pendulum-v1"
    cli.main(["inspect", f"logs/vmoc/{env}_1", "-o", "out", "--episodes", "1", *["--clip"] * clip])
    clips = ["clip.gif", *(f"option_{option}.gif" for option in range(n_options))] * clip
    assert set(os.listdir("out")) == {
        "options.png",
        "paths.png",
        "paths.csv",
        *clips,
        *["four_rooms.png"] * (env == "FourRooms-v0"),
    }
    assert all(Image.open(path).width > 100 for path in Path("out").iterdir() if path.suffix != ".csv")
    assert set(np.loadtxt("out/paths.csv", delimiter=",", skiprows=1)[:, 0]) == set(range(n_options))
    with pytest.raises(SystemExit, match="Choose entries from 0 to"):
        cli.main(["inspect", f"logs/vmoc/{env}_1", "--entries", "0", "9"])
    with pytest.raises(SystemExit, match="--steps does not apply"):
        cli.main(["inspect", f"logs/vmoc/{env}_1", "--steps", "3"])
