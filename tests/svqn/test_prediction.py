"""The belief's predictions, whole-episode windows, hidden frames, and SVQN's categorical critic."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from pytest import approx
from stable_baselines3.common.vec_env import DummyVecEnv

from helpers import (
    BOX,
    IMAGE,
    VERSION_1,
    Chain,
    Counter,
    Masked,
    Sampled,
    beliefs_of,
    collected,
    small,
    window,
    with_memory,
)
from sb3_options import DRQN, DSQN, SVQN
from sb3_options.analysis.belief_report import trace
from sb3_options.learner.progress import Behavior, Progress
from sb3_options.support.spaces import as_rows
from sb3_options.svqn.dropout import FrameDropout, droppable_keys


def test_the_prediction_loss_equals_a_plain_loop():
    space = spaces.Dict(place=BOX, word=spaces.Discrete(3))
    model = collected(env=Sampled(space), n_steps=2, prediction_coef=0.7, kl_coef=0, reconstruction_coef=0)
    policy, batch = model.policy, window(model, 4)
    transitions = model._perceive(batch)
    places, words = batch.observations["place"][:4, 0], th.eye(3)[batch.observations["word"][1:4, 0]]
    # The episode's last three steps pay 5, 6 and 7, and the window's fourth is padding.
    outcomes = th.cat([places.diff(dim=0), th.tensor([[5.0], [6.0], [7.0]])], dim=1)
    policy.predictor.scale.update(outcomes)
    hidden = policy.predictor.trunk(th.cat([transitions.features[:3], th.eye(3)[batch.actions[:3, 0, 0]]], dim=1))
    hidden = (hidden + policy.predictor.from_latent(policy.predictor.prior(hidden).mean)).relu()
    errors = (policy.predictor.numbers(hidden) - (outcomes - outcomes.mean(0)) / outcomes.std(0, correction=0)).square()
    of_words = (policy.predictor.decoders[0](hidden) - words).square().mean() / words.var(0, correction=0).mean()
    expected = 0.7 * ((errors[:, :2].mean() + of_words.clamp(max=1)) / 2 + errors[:, 2].mean())
    assert model._objectives[-1](transitions).value.item() == approx(expected.item(), rel=1e-4)


class Drift(gym.Env):
    """Shows only a position. Its velocity, which is the reward, is drawn for each episode."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,), np.float32), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.position, self.velocity), self.time = self.np_random.uniform(-1, 1, 2), 0
        return np.float32([self.position]), {}

    def step(self, action):
        self.position, self.time = self.position + self.velocity, self.time + 1
        return np.float32([self.position]), 10 * self.velocity, False, self.time == 6, {}


def test_a_belief_learns_to_predict_what_no_single_observation_shows():
    settings = {"batch_size": 32, "sequence_length": "episode", "learning_starts": 300, "train_freq": 1, "learning_rate": 1e-2}
    model = small(SVQN, Drift(), policy_kwargs={"hidden_size": 16}, **settings).learn(800)
    env = DummyVecEnv([Drift])
    env.seed(1)
    episodes = [trace(model.policy, env, 6, True, None, False) for _ in range(10)]
    for key in ("change of observation", "reward"):
        happened, expected = (np.hstack([episode[index][key] for episode in episodes]) for index in (0, 1))
        errors = np.square(happened - expected).mean(1) / happened.var()
        assert errors[0] > 0.5 and errors[2:].max() < 0.1


def test_options_with_memory_predict_too():
    with_it, without = (
        with_memory(Counter(), **settings).learn(40).logger.name_to_value for settings in ({}, {"prediction_coef": 0})
    )
    assert "train/prediction_loss" in with_it and "train/prediction_loss" not in without


def test_a_model_of_format_1_keeps_its_weights_of_the_losses_and_can_learn_to_predict():
    model = SVQN.load(VERSION_1 / "svqn" / "model.zip", Masked())
    assert (model.prediction_coef, model.kl_coef) == (0, 0.01)
    model.prediction_coef = 1.0
    assert model.learn(28).logger.name_to_value["train/prediction_loss"] > 0


@pytest.mark.parametrize("algorithm", [SVQN, DRQN])
def test_belief_returns_what_the_agent_acts_on(algorithm):
    model, state = collected(algorithm, sequence_length=6), None
    trained = beliefs_of(model, window(model, 0))[:, 0].detach()
    for time in range(3):
        observation = np.float32([1, time])
        np.testing.assert_allclose(model.belief(observation, state), trained[time], atol=1e-5)
        state = (model.predict(observation, state)[1][0], model.replay_buffer.actions[time, 0])
    np.testing.assert_allclose(model.belief(np.float32([[1, 0]]), state, np.ones(1, bool)), trained[:1], atol=1e-5)


def test_windows_can_be_whole_episodes_and_grow_with_them(tmp_path):
    env = Counter(5)
    model = small(SVQN, env, sequence_length="episode", learning_starts=12).learn(20)
    batch = model.replay_buffer.sample(20)
    assert batch.mask.shape == (8, 20) and (batch.mask.sum(0) == 5).all() and not batch.observations[0, :, 1].any()
    env.length = 20
    model.learn(40, reset_num_timesteps=False).save(tmp_path / "model")
    assert model.learn(4, reset_num_timesteps=False).replay_buffer.sample(50).mask.sum(0).max() == 20
    model.sequence_length = 2
    assert model.learn(4).replay_buffer.sample(50).observations[0, :, 1].any()
    assert SVQN.load(tmp_path / "model", Counter()).learn(20).sequence_length == "episode"


def dropped(images, sparing):
    """What a belief sees of windows of these images, raw and preprocessed, beside the preprocessor."""
    model = small(SVQN, Sampled(spaces.Dict(image=IMAGE, health=BOX))).learn(30)
    preprocessor, health = model.policy.preprocessor, th.ones(*images.shape[:2], *BOX.shape)
    windows = model.replay_buffer.sample(1)._replace(observations={"image": images, "health": health})
    dropout = FrameDropout(preprocessor, droppable_keys(model.policy.acting_layout), 0.8, sparing)
    shown, inputs = dropout(windows, preprocessor(as_rows(windows.observations)))
    th.testing.assert_close(inputs, preprocessor(as_rows(shown.observations)))
    assert shown.observations["health"].all()
    return shown.observations["image"].flatten(2)


def test_dropout_blanks_whole_images_at_each_window_s_own_rate():
    images = th.ones(150, 100, *sorted(IMAGE.shape), dtype=th.uint8)
    shown = dropped(images, sparing=False)
    assert th.equal(shown.amin(2), shown.amax(2)) and images.all()
    shares = 1 - shown.amax(2).float().mean(0)
    assert shares.quantile(th.tensor([0.0, 0.5, 1.0])).tolist() == approx([0.0, 0.4, 0.8], abs=0.1)


def test_automatic_dropout_spares_half_of_the_windows_and_all_that_flicker_already():
    images = th.ones(50, 420, *sorted(IMAGE.shape), dtype=th.uint8)
    images[7, :20] = 0
    counts = dropped(images, sparing=True).amax(2).sum(0).float()
    assert (counts[:20] == 49).all()
    assert (1 - counts[20:] / 50).quantile(th.tensor([0.4, 0.75, 0.97])).tolist() == approx([0.0, 0.4, 0.75], abs=0.12)


@pytest.mark.parametrize(
    ("algorithm", "space", "hides"), [(SVQN, IMAGE, True), (DRQN, IMAGE, True), (DSQN, IMAGE, False), (SVQN, BOX, False)]
)
def test_by_default_images_are_hidden_from_a_memory(algorithm, space, hides):
    model = small(algorithm, Sampled(space)).learn(30)
    batch = model.replay_buffer.sample(8)
    by_default, model.frame_dropout = model._perceive(batch), 0.0
    plain = model._perceive(batch)
    assert th.equal(by_default.features, plain.features) != hides
    th.testing.assert_close(by_default.next_inputs(), plain.next_inputs())


def test_dropout_hides_frames_from_the_belief_and_not_from_the_losses():
    model = collected(sequence_length=6)
    batch = model.replay_buffer.sample(8)
    plain, model.frame_dropout = model._perceive(batch), 1.0
    hidden = model._perceive(batch)
    assert hidden.windows is batch and not th.equal(plain.features, hidden.features)
    with pytest.raises(ValueError, match="frame_dropout needs images or Box"):
        small(SVQN, Chain(BOX, 1.0), frame_dropout=0.5)


def test_the_categorical_critic_learns_known_values_from_windows():
    settings = {"gamma": 0.5, "ent_coef": 0.0, "batch_size": 16, "train_freq": 1, "learning_rate": 5e-3, "tau": 0.2}
    model = small(SVQN, Chain(BOX, 30.0), **settings).learn(400)
    batch = model._perceive(window(model, 0))
    values = model.policy.critic.values(th.cat([batch.features, batch.actions], 1)) * model.policy.controller.value_unit()
    assert values.mean(0).flatten().tolist() == approx([40, 20, 40, 20], abs=3)


@pytest.mark.parametrize(("action_space", "slope", "share"), [(BOX, -1, 0.5), (None, -1, 0.25), (None, 1, 0.5)])
def test_new_windows_are_favoured_for_box_actions_or_while_the_return_climbs(action_space, slope, share):
    model = collected(env=Counter(100, action_space=action_space), steps=400)
    model._progress = Progress()
    for episode in range(1000):
        model._progress.add(Behavior.TASK, slope * episode, 100)
    model.replay_buffer.rewards[:400, 0] = np.arange(400) >= 300
    assert float(model._prepare_update(10_000)[0].rewards[0].mean()) == approx(share, abs=0.03)


def test_actions_are_not_drowned_in_a_wide_belief():
    policy = SVQN("MlpPolicy", "Pendulum-v1").policy
    for critic in (policy.critic, policy.critic_target):
        assert critic.gains.tolist() == [1.0] * (32 + 64 + 64 + 2 * 3) + [5.0]


def test_a_normalised_critic_does_not_push_all_beliefs_one_way():
    """It cannot see a shift that all rows share, so the gradient must not ask for one."""
    model = collected(env=Sampled(BOX, BOX), steps=40)
    model.policy.controller.largest_return.fill_(30.0)
    batch = model._perceive(model.replay_buffer.sample(8))
    (gradient,) = th.autograd.grad(model._objectives[0](batch).value, batch.features)
    assert gradient.sum(0).abs().max() < 1e-4 * gradient.abs().sum(0).max()


def test_core_rate_scales_the_core_s_steps_alone():
    def moves(rate):
        model = collected(core_rate=rate)
        pairs = [
            (weight, weight.clone()) for weight in (model.policy.memory.core.weight_hh_l0, model.policy.embedding[0].weight)
        ]
        model.train(1)
        return [(after - before).abs().mean().item() for after, before in pairs]

    (core, other), (slow_core, same) = moves(1.0), moves(0.25)
    assert (slow_core, same) == approx((core / 4, other), rel=1e-2) and core > 0


def test_no_other_argument_selects_the_scalar_critic():
    for given in ({"balance_losses": False}, {"policy_kwargs": {"layer_norm": False}}):
        with pytest.raises(ValueError, match="critic_type='scalar'"):
            small(SVQN, Counter(action_space=BOX), **given)
    with pytest.raises(ValueError, match="needs critic_type='scalar'"):
        small(SVQN, Counter(action_space=BOX)).balance_losses = False
