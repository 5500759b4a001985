"""Bad input is refused by name, in the constructor and in load."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

from helpers import BOTH, BOX, IMAGE, Counter, Sampled, small
from sb3_options import DRQN, DSQN, SVQN, VMOC, RecurrentSAC
from sb3_options.support.checks import argument_names
from setting_cases import OWN_REFUSED, SHARED_REFUSED


@pytest.mark.parametrize("algorithm", BOTH)
def test_every_argument_is_checked_in_the_constructor_and_in_load(algorithm, tmp_path):
    cases = SHARED_REFUSED + OWN_REFUSED[algorithm]
    assert set(argument_names(algorithm)) - dict(cases).keys() == {"policy", "env", "policy_kwargs", "_init_setup_model"}
    small(algorithm, Counter()).save(tmp_path / "model")
    for name, value in cases:
        with pytest.raises(ValueError, match=name):
            small(algorithm, Counter(), **{name: value})
        with pytest.raises(ValueError, match=name):
            algorithm.load(tmp_path / "model", **{name: value})


@pytest.mark.parametrize(
    ("algorithm", "settings", "message"),
    [
        (VMOC, {"policy": "MlpOptionsPolicy"}, "Did you mean 'MlpOptionPolicy'"),
        (VMOC, {"policy": "CnnPolicy"}, "needs uint8 images"),
        (VMOC, {"policy_kwargs": {"net_arc": []}}, "Did you mean 'net_arch'"),
        (VMOC, {"policy_kwargs": {"net_arch": {"vf": []}}}, "net_arch key 'vf'"),
        (VMOC, {"policy_kwargs": {"net_arch": [64, 0]}}, r"net_arch\[1\]"),
        (VMOC, {"policy_kwargs": {"net_arch": [10**9]}}, r"net_arch\[0\].* to [\d,]+"),
        (VMOC, {"policy_kwargs": {"embedding_dim": 10**9}}, r"embedding_dim.* to [\d,]+"),
        (SVQN, {"policy_kwargs": {"hidden_size": 10**9}}, r"hidden_size.* to [\d,]+"),
        (VMOC, {"policy_kwargs": {"n_options": 2}}, "does not belong in policy_kwargs"),
        (VMOC, {"policy_kwargs": {"activation_fn": "relu"}}, "activation_fn"),
        (VMOC, {"policy_kwargs": {"critic_type": "categorical"}}, "needs Box actions"),
        (VMOC, {"switch_cost": 0.1, "target_duration": 5}, "target_duration=5.0 has no effect"),
        (SVQN, {"ent_coef": 0.1, "target_entropy": 0.5}, "target_entropy=0.5 has no effect"),
        (SVQN, {"policy_kwargs": {"rnn_type": "rnn"}}, "'gru' or 'lstm'"),
        (SVQN, {"policy_kwargs": {"net_arch": {"pi": [8]}}}, "'qf'"),
        (SVQN, {"burn_in": 80, "sequence_length": 40, "buffer_size": 100}, "at least 121"),
        (DSQN, {"burn_in": 2}, "no effect without memory"),
        (DSQN, {"policy_kwargs": {"rnn_type": "gru"}}, "defined by rnn_type=None"),
        (VMOC, {"mi_coef": 1, "n_options": 1}, "mi_coef has no effect"),
        (DRQN, {"ent_coef": "auto"}, "defined by ent_coef=0"),
        (RecurrentSAC, {}, "needs Box actions"),
    ],
)
def test_misspellings_and_combinations(algorithm, settings, message):
    with pytest.raises(ValueError, match=message):
        small(algorithm, Counter(), **settings)


@pytest.mark.parametrize("algorithm", BOTH)
@pytest.mark.parametrize(
    ("observations", "actions", "advice"),
    [
        (spaces.Dict({"a": spaces.Dict({"b": BOX})}), None, "FlattenNestedObservation"),
        (spaces.Text(4), None, "TransformObservation"),
        (BOX, spaces.Tuple([BOX, BOX]), "TransformAction"),
        (BOX, spaces.Box(np.finfo("f").min, np.finfo("f").max, (1,)), r"bounds -3.4\d*e\+38 to .*TransformAction"),
        (BOX, spaces.Box(-np.inf, np.inf, (1,)), "TransformAction"),
    ],
)
def test_an_unsupported_space_names_the_wrapper_that_helps(algorithm, observations, actions, advice):
    with pytest.raises(ValueError, match=advice):
        small(algorithm, Sampled(observations, actions))


def test_episodic_training_needs_one_env_and_dicts_need_their_policy():
    with pytest.raises(ValueError, match="single env"):
        small(VMOC, make_vec_env(Counter, 2), train_freq=(1, "episode"))
    with pytest.raises(ValueError, match="MultiInputOptionPolicy"):
        VMOC("MlpOptionPolicy", Sampled(spaces.Dict({"a": BOX})))


def test_load_applies_settings_and_refuses_unknown_or_structural_ones(tmp_path):
    small(VMOC, Counter()).learn(28).save(tmp_path / "model")
    model = VMOC.load(tmp_path / "model", Counter(), ent_coef=0.25, n_steps=2, learning_rate=0.0, buffer_size=1e2).learn(28)
    assert model.logger.name_to_value["train/ent_coef"] == 0.25
    assert (model.replay_buffer.n_steps, model.replay_buffer.buffer_size) == (2, 100)
    with pytest.raises(ValueError, match="Did you mean 'gamma'"):
        VMOC.load(tmp_path / "model", gama=0.9)
    with pytest.raises(ValueError, match="saved with n_options=4"):
        VMOC.load(tmp_path / "model", n_options=2)
    with pytest.raises(ValueError, match="no env"):
        VMOC.load(tmp_path / "model").learn(1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"option": 4}, "from 0 to 3"),
        ({"option": 1.5}, "integers"),
        ({"option": np.array([0, 1])}, "one per env"),
        ({"state": (np.array([0, 0]),)}, "state has the shapes"),
        ({"episode_start": np.ones(2)}, "one per env"),
        ({"action_masks": [True, False]}, "one flag per env and action"),
        ({"action_masks": [False] * 3}, "allows no action"),
        ({"observation": np.zeros(3)}, "Unexpected shape"),
        ({"observation": (np.zeros(2), {})}, "reset"),
    ],
)
def test_predict_explains_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        small(VMOC, Counter()).predict(**({"observation": np.zeros(2)} | arguments))


def test_a_buffer_that_cannot_fit_is_reported_with_its_size_before_any_step():
    model = small(SVQN, Sampled(IMAGE), buffer_size=10**11)
    with pytest.raises(ValueError, match=r"takes 13\d,\d00.0 GB.*Lower buffer_size"):
        model.learn(10**11)
    assert model.num_timesteps == 0


@pytest.mark.parametrize(
    ("membership", "folder", "limit", "used"),
    [
        ("0::/job/step", "job", "memory.max", "anon"),
        ("7:memory:/job/step", "memory/job", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_a_buffer_that_does_not_fit_the_job_s_cgroup_is_refused(membership, folder, limit, used, tmp_path, monkeypatch):
    (tmp_path / folder / "step").mkdir(parents=True)
    (tmp_path / folder / "step" / "memory.max").write_text("max\n")
    (tmp_path / folder / limit).write_text("500000000\n")
    (tmp_path / folder / "memory.stat").write_text(f"file 100000000\n{used} 400000000\n")
    (tmp_path / "memberships").write_text(f"3:cpu,cpuacct:/job\n{membership}\n")
    monkeypatch.setattr("sb3_options.replay.ram_check._MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr("sb3_options.replay.ram_check._CGROUPS", tmp_path)
    with pytest.raises(ValueError, match=r"takes 0.3 GB before compression, and 0.1 GB are available"):
        small(SVQN, Sampled(IMAGE), buffer_size=200_000).learn(200_000)


@pytest.mark.parametrize("algorithm", BOTH)
def test_a_default_dtype_of_float64_is_refused_by_name(algorithm):
    th.set_default_dtype(th.float64)
    try:
        with pytest.raises(ValueError, match=r"default dtype is torch.float64"):
            small(algorithm, Counter())
    finally:
        th.set_default_dtype(th.float32)


def test_a_refusal_names_the_wrapper_that_caused_it():
    nested = gym.wrappers.TimeAwareObservation(gym.wrappers.TimeLimit(Sampled(spaces.Tuple([BOX])), 9), flatten=False)
    as_text = gym.wrappers.TransformObservation(nested, str, spaces.Text(4))
    with pytest.raises(ValueError, match="wrappers: TransformObservation, TimeAwareObservation"):
        small(VMOC, as_text)
    undeclared = VecFrameStack(make_vec_env(Counter), 2)
    undeclared.observation_space = Counter().observation_space
    with pytest.raises(ValueError, match=r"Unexpected shape.*VecFrameStack"):
        small(VMOC, undeclared).learn(1)
