"""Averaged weights, weights that are set, and going on from weights that were saved."""

import copy

import numpy as np
import pytest
import torch as th
from pytest import approx
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

from helpers import AGENTS, BOX, EVERY_AGENT, IMAGE, Counter, Sampled, randomize, small, weights, with_skills
from sb3_options import DRQN, SVQN, VMOC, evaluate_policy
from tasks import Plane

OBSERVATIONS = np.random.default_rng(0).normal(size=(32, 2)).astype(np.float32)


def trained(agent, action_space=BOX, **settings):
    """So long that its average differs from its latest weights."""
    fast = {"learning_rate": 0.01} | ({"train_freq": 1} if agent in AGENTS else {})
    return EVERY_AGENT[agent](Sampled(BOX, action_space), **fast | settings).learn(128)


def predicted(policy, **arguments):
    th.manual_seed(0)
    return policy.predict(OBSERVATIONS, **{"deterministic": True} | arguments)[0]


@th.no_grad()
def latest(policy, deterministic=True):
    th.manual_seed(0)
    return policy.to_env_actions(policy(th.from_numpy(OBSERVATIONS), deterministic).numpy())


def test_the_average_covers_a_twentieth_of_the_updates_and_at_most_a_thousand():
    policy = with_skills(Counter(action_space=BOX), n_options=1).learn(24).policy
    average = policy.average
    pairs = [
        (average.actor.output.bias, policy.actor.output.bias),
        (average.embeddings, policy.embeddings),
        (average.preprocessor.steps[0].center.mean, policy.preprocessor.steps[0].center.mean),
    ]
    for count, moved in [(0, 1.0), (19, 1.0), (199, 0.1), (10**6, 0.001)]:
        average.count.fill_(count)
        for mean, _ in pairs:
            mean.zero_()
        average.take_in()
        assert all(th.allclose(mean, moved * value) for mean, value in pairs)


@pytest.mark.parametrize("agent", AGENTS)
def test_predict_acts_on_the_mean_of_the_recent_weights(agent):
    model = AGENTS[agent](Sampled(BOX, BOX), learning_rate=0.01, train_freq=1).learn(20)
    twin, count = copy.deepcopy(model.policy), 0
    for update in range(120):
        model.train(1)
        if update % 2 == 0:
            count += 1
            for mean, value in zip(twin.state_dict().values(), model.policy.state_dict().values(), strict=True):
                mean.lerp_(value, min(1, 20 / count))
    assert predicted(model) == approx(latest(twin), abs=1e-4) != latest(model.policy)
    assert predicted(model, deterministic=False) == approx(latest(twin, False), abs=1e-4)


@pytest.mark.parametrize("algorithm", [SVQN, DRQN])
def test_a_q_network_predicts_by_its_average_and_trains_by_its_latest_weights(algorithm):
    env, greedy = Counter(), {"exploration_initial_eps": 0.0, "exploration_final_eps": 0.0}
    model = small(algorithm, env, policy_kwargs={"use_novelty": False}, **greedy).learn(24)
    # The first output is the state's value.
    model.policy.critic.output.bias.data[..., 2] = 100.0
    model.policy.upkeep.check_averages()
    model.policy.average.critic.output.bias.data[..., 3] = 200.0
    model.gradient_steps = 0
    assert set(model.learn(8).env.get_attr("actions")[0][-8:]) == {1}
    assert model.q_values(np.ones(2)).argmax() == 2 and set(predicted(model)) == set(
        predicted(model, deterministic=False)
    ) == {2}


@pytest.mark.parametrize("agent", AGENTS)
def test_without_predict_with_target_drawn_actions_are_the_latest_weights(agent):
    model, default = trained(agent, policy_kwargs={"predict_with_target": False}), trained(agent)
    assert np.array_equal(predicted(model, deterministic=False), latest(model.policy, False))
    assert th.equal(weights(model), weights(default)) and np.array_equal(predicted(model), predicted(default))


def test_an_extractor_that_learns_is_averaged_too():
    policy = small(SVQN, Sampled(IMAGE), train_freq=1, sequence_length=2, batch_size=2).learn(50).policy
    assert not th.equal(policy.average.features_extractor.patch.weight, policy.features_extractor.patch.weight)


def by_set_parameters(model):
    parameters = copy.deepcopy(model.get_parameters())
    for name, value in parameters["policy"].items():
        value += name.startswith("controller.actor") and name.endswith("bias")
    model.set_parameters(parameters)


def by_vector(model):
    model.policy.load_from_vector(0.9 * model.policy.parameters_to_vector())


def by_hand(model):
    next(model.policy.actor.parameters()).data *= 2


class Setting(BaseCallback):
    def __init__(self, change):
        super().__init__()
        self.change = change

    def _on_step(self):
        if self.n_calls == 3:
            self.change(self.model)
            assert np.array_equal(predicted(self.model), latest(self.model.policy))
        return True


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("change", [by_set_parameters, by_vector, by_hand])
def test_predict_follows_the_weights_that_were_set(agent, change, tmp_path):
    model = trained(agent)
    before = predicted(model)
    change(model)
    model.save(tmp_path / "model")
    for one in (model, type(model).load(tmp_path / "model")):
        assert np.array_equal(predicted(one), latest(one.policy)) and not np.allclose(predicted(one), before, atol=1e-3)
    if change is not by_hand:
        model.learn(4, Setting(change), reset_num_timesteps=False)


def test_the_same_holds_for_a_skill():
    model = with_skills(Sampled(BOX, BOX), learning_rate=0.01, train_freq=1).learn_options(128)
    before = predicted(model, option=1)
    model.policy.skills.learner.actor.output.bias.data += 1
    assert (predicted(model, option=1) > before).all()


@pytest.mark.parametrize("agent", EVERY_AGENT)
def test_set_parameters_hands_over_all_and_leaves_the_giver_untouched(agent):
    giver, taker = trained(agent), trained(agent, seed=1)
    kept = copy.deepcopy(giver.get_parameters())
    taker.set_parameters(giver.get_parameters())
    assert np.array_equal(predicted(taker), predicted(giver))
    taker.learn(32)
    th.testing.assert_close(giver.get_parameters()["policy"], kept["policy"], rtol=0, atol=0)
    th.testing.assert_close(
        giver.get_parameters()["policy.optimizer"]["state"], kept["policy.optimizer"]["state"], rtol=0, atol=0
    )


@pytest.mark.parametrize("agent", EVERY_AGENT)
def test_set_parameters_behaves_as_sb3_s(agent):
    model = trained(agent)
    original = copy.deepcopy(model.get_parameters())
    for exact_match in (True, False):
        with pytest.raises(ValueError, match="invalid object name"):
            model.set_parameters(original | {"stray": {}}, exact_match)
    with pytest.raises(ValueError, match="do not match"):
        model.set_parameters({"policy": original["policy"]})
    for missing in original["policy"]:
        with pytest.raises(RuntimeError, match="Missing key"):
            model.set_parameters(
                original | {"policy": {name: value for name, value in original["policy"].items() if name != missing}}
            )
    model.set_parameters(
        {"policy": {name: th.rand_like(value) for name, value in original["policy"].items()}}, exact_match=False
    )
    assert [
        name for name, value in model.get_parameters()["policy"].items() if th.allclose(value, original["policy"][name])
    ] == []


@pytest.mark.parametrize("frozen", [[], [1]])
def test_loading_with_other_frozen_skills_freezes_those(frozen, tmp_path):
    with_skills(Sampled(BOX, BOX), freeze_options=[] if frozen else [1]).learn_options(40).save(tmp_path / "model")
    model = VMOC.load(tmp_path / "model", Sampled(BOX, BOX), freeze_options=frozen)
    before = predicted(model, option=1)
    assert np.array_equal(predicted(model.learn_options(40), option=1), before) == bool(frozen)


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("reset_num_timesteps", [False, True])
def test_a_loaded_model_acts_by_its_policy_until_its_buffer_holds_the_warm_up(agent, reset_num_timesteps, tmp_path):
    model = AGENTS[agent](Counter(action_space=BOX)).learn(40)
    randomize(model.policy, 0.01)
    for name, bias in model.policy.actor.named_parameters():
        bias.data += th.tensor([9.0, 9, -9, -9]) if name.endswith("bias") and len(bias) == 4 else 0
    # No episode is to explore.
    model._progress.episodes_owed[:] = -99
    model.save(tmp_path / "model")
    loaded = type(model).load(tmp_path / "model", env := Counter(action_space=BOX))
    assert th.equal(weights(loaded.learn(16, reset_num_timesteps=reset_num_timesteps)), weights(model))
    assert np.min(env.actions) > 2.9 and loaded.learn(8, reset_num_timesteps=False)._n_updates > model._n_updates


def test_a_solved_task_stays_solved_when_a_loaded_model_trains_on(tmp_path):
    def success(model):
        return evaluate_policy(model, make_vec_env(Plane, 10, seed=1), 10)[0]

    VMOC("MlpOptionPolicy", Plane(), seed=0).learn(3000).save(tmp_path / "model")
    model = VMOC.load(tmp_path / "model", Plane())
    assert [success(model.learn(steps, reset_num_timesteps=False)) for steps in (1, 1000, 1, 300)] == [1.0] * 4


@pytest.mark.parametrize(("count", "moved"), [(49, 0.1), (10**6, 0.0005)])
def test_a_q_network_s_average_covers_a_fifth_of_the_updates_and_at_most_two_thousand(count, moved):
    policy = small(SVQN, Counter()).learn(28).policy
    policy.average.count.fill_(count)
    policy.average.critic.output.bias.zero_()
    policy.average.take_in()
    assert policy.critic.output.bias.any() and th.allclose(
        policy.average.critic.output.bias, moved * policy.critic.output.bias
    )
