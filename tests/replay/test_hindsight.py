"""Relabelled goals, against what the episodes really reached."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.evaluation import evaluate_policy

from helpers import AGENTS, BOX, Counter, round_trip, small, with_skills
from sb3_options import SVQN, VMOC


class Goals(Counter):
    """It has achieved 100 * episode + step. The real goal is -1, and a goal pays minus its distance, plus the info's bonus."""

    def __init__(self, action_space=None):
        super().__init__(6, True, action_space)
        self.observation_space = spaces.Dict(dict.fromkeys(["achieved_goal", "desired_goal"], spaces.Box(-1, 1e6, (1,))))

    def observe(self):
        return {"achieved_goal": np.float32([100 * self.episode + self.time]), "desired_goal": np.float32([-1])}

    def step(self, action):
        observation, _, *ends, _ = super().step(action)
        info = {"bonus": np.array([0.5 * self.time])}
        return observation, float(self.compute_reward(observation["achieved_goal"][None], -1, [{}])[0]), *ends, info

    def compute_reward(self, achieved, desired, infos):
        return -abs(achieved - desired)[:, 0] + [info.get("bonus", [0])[0] for info in infos]


def her(**arguments):
    return {"replay_buffer_class": HerReplayBuffer, "replay_buffer_kwargs": arguments}


@pytest.mark.parametrize("strategy", ["future", "final", "episode"])
@pytest.mark.parametrize("with_infos", [False, True])
def test_steps_get_a_goal_that_their_episode_reached_and_its_rewards(strategy, with_infos):
    settings = her(goal_selection_strategy=strategy, n_sampled_goal=3, copy_info_dict=with_infos)
    model = small(VMOC, make_vec_env(Goals, 2), n_steps=2, gamma=0.5, learning_starts=999, buffer_size=40, **settings).learn(
        56
    )
    batch = model.replay_buffer.sample(4000)
    now, later = (part["achieved_goal"][:, 0].numpy() for part in (batch.observations, batch.next_observations))
    goals = batch.observations["desired_goal"][:, 0].numpy()
    new = goals >= 0
    assert (
        new.mean() == pytest.approx(0.75, abs=0.03)
        and batch.next_observations["desired_goal"][:, 0].tolist() == goals.tolist()
    )
    # The ring has lost the first two steps of episode 2, and episode 5 has had four.
    steps = [
        100 * episode + time
        for episode, times in {2: range(2, 6), 3: range(6), 4: range(6), 5: range(4)}.items()
        for time in times
    ]
    pairs = {(step, other + 1) for step in steps for other in steps if step // 100 == other // 100}
    allowed = {
        "episode": pairs,
        "future": {(a, b) for a, b in pairs if b > a},
        "final": {(a, b) for a, b in pairs if b not in steps},
    }
    assert set(zip(now[new], goals[new], strict=True)) == allowed[strategy]
    first, second = (-abs(now + step - goals) + with_infos * new * 0.5 * (now % 100 + step) for step in (1, 2))
    np.testing.assert_allclose(batch.rewards[:, 0], first + 0.5 * second * (later == now + 2))


def test_a_window_is_relabelled_as_a_whole():
    model = small(SVQN, Goals(), burn_in=2, learning_starts=999, **her()).learn(24)
    batch = model.replay_buffer.sample(200)
    goals, reached = batch.observations["desired_goal"][..., 0], batch.observations["achieved_goal"][1:, :, 0]
    assert (goals == goals[0]).all() and (batch.burn_in.observations["desired_goal"][..., 0] == goals[0]).all()
    assert (
        0.7 < (goals[0] > 0).float().mean() < 0.9
        and (batch.rewards * batch.mask == -abs(reached - goals[0]) * batch.mask).all()
    )


@pytest.mark.parametrize("agent", AGENTS)
def test_a_model_with_hindsight_saves_and_resumes(agent, tmp_path):
    def make():
        return AGENTS[agent](Goals(BOX), **her(copy_info_dict=True))

    assert round_trip(make().learn(32), make, tmp_path).replay_buffer.columns["infos"][0, 0] == b'{"bonus":[0.5]}'


@pytest.mark.parametrize("form", ["discrete_obs_space", "image_obs_space"])
def test_goals_reach_compute_reward_in_sb3_s_shapes(form):
    batch = small(VMOC, BitFlippingEnv(4, **{form: True}), **her()).learn(24).replay_buffer.sample(50)
    reached = (batch.next_observations["achieved_goal"] == batch.observations["desired_goal"]).reshape(50, -1).all(1)
    assert reached.any() and batch.rewards[:, 0].tolist() == (reached.int() - 1).tolist()


def test_hindsight_solves_bit_flipping_where_plain_replay_does_not():
    def success(**settings):
        quick = {"learning_starts": 300, "batch_size": 128, "train_freq": 2, "learning_rate": 3e-3, "gamma": 0.9, "tau": 0.1}
        model = with_skills(
            BitFlippingEnv(12), {"net_arch": [64], "use_novelty": False}, n_options=1, buffer_size=9999, **quick, **settings
        ).learn(8000)
        env = make_vec_env(BitFlippingEnv, 10, seed=1, env_kwargs={"n_bits": 12})
        return np.mean(np.array(evaluate_policy(model, env, 50, return_episode_rewards=True)[1]) < 12)

    assert success(**her()) > 0.8 > 0.3 > success()


@pytest.mark.parametrize(
    ("make_env", "settings", "message"),
    [
        (Counter, her(), "'achieved_goal' and 'desired_goal'"),
        (Goals, her(n_sample_goal=2), "Did you mean 'n_sampled_goal'"),
        (Goals, her(goal_selection_strategy="past"), "goal_selection_strategy"),
        (Goals, {"replay_buffer_class": type("Mine", (HerReplayBuffer,), {})}, "HerReplayBuffer or a subclass of"),
        (lambda: gym.wrappers.TransformObservation(Counter(), dict, Goals().observation_space), her(), "compute_reward"),
    ],
)
def test_what_hindsight_cannot_serve_is_refused(make_env, settings, message):
    with pytest.raises(ValueError, match=message):
        small(VMOC, make_env(), **settings)


@pytest.mark.parametrize(
    "paid", [lambda goals: -1.0, lambda goals: None, lambda goals: np.tile(goals, 2), lambda goals: goals * np.nan]
)
def test_rewards_in_another_form_are_named(paid):
    model = small(VMOC, env := Goals(), learning_starts=99, **her()).learn(12)
    env.compute_reward = lambda achieved, desired, infos: paid(achieved)
    with pytest.raises(ValueError, match=r"(?s)compute_reward got \d+ goals at once.*array of shape"):
        model.train(1)


def test_demonstrations_bring_the_infos_that_relabelling_needs():
    source = small(VMOC, Goals(), learning_starts=99, **her(copy_info_dict=True)).learn(12).replay_buffer
    model = small(VMOC, Goals(), **her(copy_info_dict=True))
    assert np.array_equal(model.add_demonstrations(source).replay_buffer.columns["infos"], source.columns["infos"])
    with pytest.raises(ValueError, match="needs its infos"):
        model.add_demonstrations(small(VMOC, Goals(), learning_starts=99).learn(12).replay_buffer)
