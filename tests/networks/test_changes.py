"""A belief that is given the observation's change."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv

from helpers import BOX, IMAGE, Counter, Sampled, collected, randomize, round_trip, small, take_statistics, window
from sb3_options import DRQN, DSQN, SVQN, evaluate_policy
from sb3_options.analysis.belief_report import trace

CHANGES = {"use_changes": True}


@pytest.mark.parametrize(("algorithm", "rnn_type"), [(SVQN, "gru"), (DRQN, "lstm")])
@pytest.mark.parametrize(
    ("row", "burn_in", "tolerance"),
    [(7, 0, 1e-5), (7, 2, 1e-5), (9, 5, 1e-5), (9, 2, 1e-5), (9, 0, 5e-3), (11, 2, 5e-3)],
    ids=["from the start", "nothing to burn in", "short burn-in", "whole burn-in", "float16 state", "both"],
)
def test_training_sees_the_beliefs_that_acting_had(algorithm, rnn_type, row, burn_in, tolerance):
    space = spaces.Dict(place=BOX, word=spaces.Discrete(3), grid=spaces.Box(-1, 1, (2, 2)))
    settings = {"sequence_length": 7, "burn_in": burn_in, "policy_kwargs": CHANGES | {"rnn_type": rnn_type}}
    model = small(algorithm, Sampled(space), learning_starts=999, train_freq=1, **settings)
    randomize(model.policy, 0.2)
    model.policy.belief.changes.update(*({key: th.randn(9, *space[key].shape) for key in space} for _ in "ab"))
    buffer, state, acted = model.learn(14).replay_buffer, None, []
    for step in range(7, 14):
        observation = {key: part[step, 0].reshape(space[key].shape) for key, part in buffer.observations.items()}
        acted.append(model.belief(observation, state))
        state = (model.predict(observation, state)[1][0], buffer.actions[step, 0])
    trained = model._perceive(window(model, row)).features[: 14 - row].detach()
    assert np.ptp(acted, axis=0)[-6:].min() > 0.1
    np.testing.assert_allclose(trained, acted[row - 7 :], atol=tolerance)


def test_the_belief_ends_with_the_standardised_change():
    model = take_statistics(collected(env=Sampled(BOX), steps=4, policy_kwargs=CHANGES))
    changes = np.diff(window(model, 0).observations[:, 0], axis=0)
    observations, state = np.float32([[2, -1], [2.5, 1], [0, 0]]), None
    for observation, start, change in zip(observations, [True, False, True], [[0, 0], [0.5, 2], [0, 0]], strict=True):
        expected = [*observation, *(change - changes.mean(0)) / changes.std(0)]
        np.testing.assert_allclose(model.belief(observation, state, start)[-4:], expected, atol=1e-5)
        state = model.predict(observation, state, start)[1]


def test_the_predictor_learns_how_the_next_change_differs_from_the_last():
    model = take_statistics(collected(env=Sampled(BOX), steps=4, prediction_coef=1.0, policy_kwargs=CHANGES))
    predictor, batch = model.policy.predictor, window(model, 0)
    loss = model._losses(batch)[1]["prediction_loss"]
    places = batch.observations[:, 0]
    differences = th.cat([places[:1], places]).diff(n=2, dim=0)
    features = predictor.expected_features(predictor(model._perceive(batch).features, th.eye(3)[batch.actions[:, 0, 0]]))
    errors = predictor.numbers(features)[:, :2] - (differences - differences.mean(0)) / differences.std(0, correction=0)
    assert loss.item() == pytest.approx(errors.square().mean().item(), rel=1e-4)


def test_inspect_adds_the_last_change_to_the_predicted_difference():
    model = take_statistics(collected(env=Sampled(BOX), steps=7, sequence_length=7, policy_kwargs=CHANGES))
    predictor = model.policy.predictor
    for weight in (*predictor.numbers.parameters(), predictor.scale.center.mean):
        weight.data.zero_()
    happened, expected = (part["change of observation"] for part in trace(model.policy, model.env, 5, True, None, False)[:2])
    np.testing.assert_allclose(expected, [[0, 0], *happened[:-1]], atol=1e-5)


def test_an_entry_that_never_changes_in_replay_is_not_blown_up():
    model = small(SVQN, Counter(), policy_kwargs=CHANGES).learn(40)
    state = model.predict(np.float32([1, 0]))[1]
    assert model.belief(np.float32([1.001, 1]), state)[-2] == 0


class Creep(gym.Env):
    """Shows a position that moves by a thousandth of its spread in a step, and pays for naming the direction."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,), np.float32), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.rising, self.time = self.np_random.normal(), self.np_random.integers(2), 0
        return np.float32([self.position]), {}

    def step(self, action):
        reward = float(action == self.rising and self.time > 0)
        self.position, self.time = self.position + (2 * self.rising - 1) / 1000, self.time + 1
        return np.float32([self.position]), reward, self.time == 5, False, {}


def test_a_slow_movement_is_seen_with_changes_and_not_without():
    def score(**policy_kwargs):
        settings = {"learning_starts": 150, "train_freq": 1, "learning_rate": 1e-2, "gamma": 0.0}
        env = DummyVecEnv([Creep])
        env.seed(1)
        model = small(SVQN, Creep(), policy_kwargs=policy_kwargs, **settings).learn(350)
        return evaluate_policy(model, env, 50, warn=False)[0]

    assert score() > 3.9 and score(use_changes=False) < 2.8


def test_a_run_saves_and_resumes_and_its_buffer_suits_a_model_without_changes(tmp_path):
    def make(**policy_kwargs):
        return small(SVQN, Counter(action_space=BOX), burn_in=2, kl_coef=0.1, policy_kwargs=CHANGES | policy_kwargs)

    round_trip(make().learn(32), make, tmp_path)
    plain = make(use_changes=False)
    plain.load_replay_buffer(tmp_path / "buffer")
    assert plain.replay_buffer.size() == 32 and plain.replay_buffer.sample(4).previous_frame is None


@pytest.mark.parametrize(
    ("algorithm", "space", "policy_kwargs", "message"),
    [
        (SVQN, IMAGE, {}, "not an image"),
        (SVQN, spaces.Discrete(3), {}, "needs a Box"),
        (SVQN, BOX, {"q_input": "latent"}, "q_input='latent'"),
        (DSQN, BOX, {}, "no memory"),
    ],
)
def test_what_cannot_work_is_refused(algorithm, space, policy_kwargs, message):
    with pytest.raises(ValueError, match=message):
        small(algorithm, Sampled(space), policy_kwargs=CHANGES | policy_kwargs)
