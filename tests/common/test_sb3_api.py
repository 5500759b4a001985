"""The algorithms behave like SB3's own."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, NatureCNN
from stable_baselines3.common.vec_env import SubprocVecEnv
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from helpers import ACTIONS, AGENTS, BOTH, BOX, OBSERVATIONS, Counter, Masked, Sampled, randomize, small, weights
from sb3_options import ADRQN, DRQN, DSQN, SVQN, VMOC, RecurrentSAC
from setting_cases import OWN_CHANGES, SHARED_CHANGES


@pytest.mark.parametrize("algorithm", BOTH)
@pytest.mark.parametrize("observations", OBSERVATIONS)
@pytest.mark.parametrize("actions", ACTIONS)
def test_any_ordinary_space_trains_predicts_and_reloads(algorithm, observations, actions, tmp_path):
    def make():
        return Sampled(OBSERVATIONS[observations], ACTIONS[actions])

    model = small(algorithm, make_vec_env(make, 2), n_steps=2)
    before = model.policy.parameters_to_vector()
    model.learn(32).save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    assert not np.array_equal(model.policy.parameters_to_vector(), before)
    loaded = algorithm.load(tmp_path / "model", make_vec_env(make, 2))
    loaded.load_replay_buffer(tmp_path / "buffer")
    observation = OBSERVATIONS[observations].sample()
    action, state = loaded.predict(observation, deterministic=True)
    assert ACTIONS[actions].contains(action) and all(len(part) == 1 for part in state)
    np.testing.assert_array_equal(action, model.predict(observation, deterministic=True)[0])
    assert evaluate_policy(loaded.learn(8, reset_num_timesteps=False), make(), 1, warn=False)[0] == 28


def test_discrete_observations_get_distinct_codes_wherever_they_start():
    policy = small(VMOC, Sampled(spaces.MultiDiscrete([2, 3], start=[-1, 5]))).policy
    assert policy.preprocessor(th.tensor([[-1, 7], [0, 5]])).tolist() == [[1, 0, 0, 0, 1], [0, 1, 1, 0, 0]]


@pytest.mark.parametrize(("algorithm", "policy"), [(VMOC, "MlpOptionPolicy"), (SVQN, "MlpPolicy")])
def test_the_defaults_train_from_an_id_for_a_float_number_of_steps(algorithm, policy):
    model = algorithm(policy, "Pendulum-v1").learn(1.008e3, progress_bar=True)
    assert model.num_timesteps == 1008 and model._n_updates > 0


@pytest.mark.parametrize("algorithm", BOTH)
def test_subprocess_envs_with_noise_a_schedule_and_tensorboard(algorithm, tmp_path):
    env = make_vec_env("Pendulum-v1", 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"})
    noise = OrnsteinUhlenbeckActionNoise(np.zeros(1), np.ones(1))
    settings = {"action_noise": noise, "learning_rate": lambda left: 0.01 * left, "train_freq": 50}
    small(algorithm, env, tensorboard_log=str(tmp_path), **settings).learn(500, log_interval=1)
    env.close()
    events = EventAccumulator(str(tmp_path / f"{algorithm.__name__}_1")).Reload()
    assert events.Scalars("train/learning_rate")[0].value == pytest.approx(0.004)
    own = "options/mean_duration" if algorithm is VMOC else "train/prediction_loss"
    assert {"train/critic_loss", "rollout/ep_rew_mean", own} <= set(events.Tags()["scalars"])


@pytest.mark.parametrize("algorithm", BOTH)
def test_action_noise_reaches_the_env(algorithm):
    model = small(algorithm, Counter(action_space=BOX), action_noise=NormalActionNoise(np.array([9, -9]), np.zeros(2))).learn(
        28
    )
    assert np.unique(model.env.get_attr("actions")[0], axis=0).tolist() == [[3, -2]]


@pytest.mark.parametrize("algorithm", BOTH)
def test_a_seed_fixes_the_weights_whether_or_not_there_is_evaluation(algorithm):
    def train(seed, callback=None):
        return weights(small(algorithm, "CartPole-v1", seed=seed).learn(60, callback))

    assert th.equal(train(1), train(1, EvalCallback(make_vec_env("CartPole-v1"), eval_freq=25, verbose=0)))
    assert not th.equal(train(1), train(2))


@pytest.mark.parametrize("algorithm", BOTH)
@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1"])
def test_a_saved_policy_predicts_as_its_model_does_and_predict_changes_nothing(algorithm, env_id, tmp_path):
    model = small(algorithm, env_id, ent_coef=0.2).learn(40)
    model.policy.save(tmp_path / "policy")
    before, results = weights(model), []
    for predictor in (model, model.policy, type(model.policy).load(tmp_path / "policy")):
        th.manual_seed(0)
        results.append(evaluate_policy(predictor, make_vec_env(env_id, 2, seed=0), 2, deterministic=False))
    assert results[0] == results[1] == results[2] and th.equal(weights(model), before)


@pytest.mark.parametrize("agent", ["territories", "memory", "svqn"])
def test_episode_start_resets_only_its_env_and_leaves_the_caller_s_state_alone(agent):
    model = AGENTS[agent](Counter())
    randomize(model.policy, 1.0)
    observations = np.random.default_rng(0).random((20, 2), dtype=np.float32)
    state = model.predict(5 * observations[::-1])[1]
    copies, starts = [part.copy() for part in state], np.arange(20) % 2 == 0
    fresh, carried, mixed = (
        model.predict(observations, *args, deterministic=True)[1][0] for args in ((), (state,), (state, starts))
    )
    assert np.array_equal(mixed[starts], fresh[starts]) and np.array_equal(mixed[~starts], carried[~starts])
    assert not np.array_equal(fresh, carried) and all(map(np.array_equal, state, copies))


def test_an_option_can_be_forced_and_valued():
    model, observations = small(VMOC, Counter(action_space=BOX)), np.ones((4, 2), np.float32)
    actions, (options,) = model.predict(observations, deterministic=True, option=np.arange(4))
    assert options.tolist() == [0, 1, 2, 3] and len(np.unique(actions, axis=0)) == 4
    np.testing.assert_allclose(model.predict(observations[0], deterministic=True, option=2)[0], actions[2], atol=1e-6)
    assert model.option_values(observations[0]).shape == (4,) and model.option_values(observations[:3]).shape == (3, 4)


class Normed(BaseFeaturesExtractor):
    def __init__(self, space, features_dim):
        super().__init__(space, features_dim)
        self.layers = th.nn.Sequential(th.nn.Linear(2, features_dim), th.nn.BatchNorm1d(features_dim))

    def forward(self, observations):
        return self.layers(observations)


@pytest.mark.parametrize(("algorithm", "extra"), [(VMOC, {}), (VMOC, {"share_features_extractor": True}), (SVQN, {})])
def test_a_custom_extractor_is_trained_and_its_statistics_reach_the_target(algorithm, extra):
    custom = {"features_extractor_class": Normed, "features_extractor_kwargs": {"features_dim": 5}}
    model = small(algorithm, Counter(), policy_kwargs=custom | extra)
    linear, norm = model.policy.features_extractor.layers
    before = linear.weight.clone()
    model.learn(40)
    assert not th.equal(linear.weight, before) and norm.running_mean.any()
    if algorithm is VMOC:
        online, target = model.policy.critic_extractor, model.policy.critic_extractor_target
        assert th.equal(target.layers[1].running_mean, online.layers[1].running_mean)


class Viewing(NatureCNN):
    def forward(self, observations):
        return self.linear(self.cnn[:-1](observations).view(len(observations), -1))


@pytest.mark.parametrize("algorithm", BOTH)
@pytest.mark.parametrize("channels", [1, 3])
def test_the_nature_cnn_learns_the_same_in_its_quicker_layout_which_no_custom_extractor_gets(algorithm, channels):
    layouts, results = [], []
    for extractor in (NatureCNN, Viewing):
        env = Sampled(spaces.Box(0, 255, (44, 44, channels), np.uint8))
        model = small(algorithm, env, "CnnPolicy", {"features_extractor_class": extractor})
        randomize(model.policy, 0.05)
        model.policy.optimizer.param_groups[0]["eps"] = 1e-4
        results.append(weights(model.learn(32)))
        layouts.append(model.policy.preprocessor(th.zeros(2, channels, 44, 44, dtype=th.uint8)).stride(1))
    assert layouts == [1, 44 * 44] and th.allclose(*results, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("algorithm", BOTH)
@pytest.mark.parametrize("net_arch", [[], [5, 6], {"pi": [5], "qf": []}])
def test_net_arch_takes_sb3_s_forms(algorithm, net_arch):
    policy = small(algorithm, Counter(action_space=BOX), policy_kwargs={"net_arch": net_arch}).learn(28).policy
    layers = policy.critic.hidden
    widths = [layer.weight.shape[1] for layer in layers]
    assert widths == (net_arch["qf"] if isinstance(net_arch, dict) else net_arch)


def test_a_policy_subclass_that_fixes_its_sizes_saves_and_loads(tmp_path):
    class Narrow(VMOC.policy_aliases["MlpPolicy"]):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs, net_arch=[3])

    VMOC(Narrow, Counter()).save(tmp_path / "model")
    assert VMOC.load(tmp_path / "model").policy.net_arch["pi"] == [3]


@pytest.mark.parametrize("agent", OWN_CHANGES)
def test_every_setting_changes_what_is_learnt(agent):
    def train(**setting):
        return weights(AGENTS[agent](Counter(truncate=True), **setting).learn(48))

    default = train()
    assert [
        name for name, value in (SHARED_CHANGES | OWN_CHANGES[agent]).items() if th.equal(train(**{name: value}), default)
    ] == []


@pytest.mark.parametrize("n_options", [1, 2, 32])
@pytest.mark.parametrize("action_space", [None, BOX])
@pytest.mark.parametrize(
    ("agent", "paper"),
    [("skills", {}), ("territories", {}), ("territories", {"mi_form": "posterior", "option_target": "replayed"})],
)
def test_any_number_of_options_trains(n_options, action_space, agent, paper):
    model = AGENTS[agent](Counter(action_space=action_space), n_options=n_options, **paper).learn(40)
    assert weights(model).isfinite().all() and model.option_values(np.zeros(2)).shape == (n_options,)


@pytest.mark.parametrize(
    ("algorithm", "state_size", "sees_action"),
    [(DSQN, 0, False), (DRQN, 16, False), (ADRQN, 16, True), (RecurrentSAC, 16, True)],
)
def test_each_baseline_has_its_own_parts(algorithm, state_size, sees_action, tmp_path):
    small(
        algorithm,
        Counter(action_space=BOX if algorithm is RecurrentSAC else None),
        policy_kwargs={"use_changes": False, "echo": False},
    ).learn(40).save(tmp_path / "model")
    model, observation = algorithm.load(tmp_path / "model"), np.ones(2, np.float32)
    memory, action = model.policy.initial_state(1)
    assert memory.shape == (1, state_size) and not hasattr(model.policy, "predictor")
    first, second = (model.predict(observation, (memory, previous))[1][0] for previous in (action, action + 1))
    assert np.array_equal(first, second) != sees_action


def test_drqn_is_greedy_but_for_its_exploration_rate():
    model = small(DRQN, Counter(), exploration_fraction=0.5, exploration_final_eps=0.3).learn(40)
    observations = np.ones((6000, 2), np.float32)
    best = model.q_values(observations[0]).argmax()
    assert np.mean(model.predict(observations)[0] != best) == pytest.approx(0.3 * 2 / 3, abs=0.02)


@pytest.mark.parametrize("algorithm", BOTH)
@pytest.mark.parametrize("make_env", [Masked, lambda: Sampled(OBSERVATIONS["dict"], BOX)], ids=["masks", "dict"])
def test_an_update_stays_on_its_device_and_a_buffer_file_has_none(algorithm, make_env, tmp_path):
    """Torch's meta device holds no numbers: reading one back, or mixing in a CPU tensor, raises."""
    model = small(algorithm, make_env(), **({"burn_in": 2} if algorithm is SVQN else {})).learn(20)
    # A survey of the buffer does read from the device, once in a hundred updates.
    model.train(1)
    model.policy.to("meta").upkeep.network_parameters = list(model.policy.parameters())
    model.replay_buffer.device = th.device("meta")
    loss, metrics = model._losses(*model._prepare_update(8))
    loss.backward()
    assert all(value.is_meta for value in metrics.values())
    model.save_replay_buffer(tmp_path / "buffer")
    on_cpu = small(algorithm, make_env())
    on_cpu.load_replay_buffer(tmp_path / "buffer")
    assert on_cpu.learn(24)._n_updates == 1 and on_cpu.replay_buffer.size() == 44


def test_importing_the_package_loads_no_zoo_engine_or_plotting():
    # SB3 itself loads some of these where they are installed.
    script = "import sys, stable_baselines3; before = set(sys.modules); import sb3_options; print(*set(sys.modules) - before)"
    loaded = {name.partition(".")[0] for name in subprocess.check_output([sys.executable, "-c", script], text=True).split()}
    assert not loaded & {"rl_zoo3", "ale_py", "vizdoom", "mujoco", "matplotlib", "seaborn", "optuna", "submitit", "cv2"}
    assert "sb3_options" in loaded and "FlickeringPong-v0" in gym.registry
