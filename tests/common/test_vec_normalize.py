"""A policy that was trained under a VecNormalize sees its inputs as it did there, wherever it is used."""

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from pytest import approx
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from helpers import BOX, EVERY_AGENT, FIXTURES, Sampled, randomize, with_skills, with_territories
from sb3_options import DAC, SVQN, VMOC, ResumableCheckpoint
from sb3_options.analysis import export_onnx
from zoo_plugin.runs import open_saved

FAR = spaces.Box(np.float32([100, -0.01]), np.float32([140, 0.01]))
RAW = np.float32([[105, 0.005], [120, -0.008], [133, 0.0]])
FORMAT_2 = FIXTURES / "v2" / "vec-normalize"


def far_env(normalized=True):
    env = make_vec_env(lambda: Sampled(FAR, BOX))
    return VecNormalize(env) if normalized else env


def actions(model, **arguments):
    """On the raw observations, through the model's own env."""
    normalizer = model.get_vec_normalize_env()
    return model.predict(RAW if normalizer is None else normalizer.normalize_obs(RAW), deterministic=True, **arguments)[0]


@pytest.mark.parametrize("host", ["the same", "another", "none"])
@pytest.mark.parametrize("expert", ["sac", "ours", "ours loaded", "sac without"])
def test_a_fixed_option_acts_as_its_model_did(expert, host, tmp_path):
    env = far_env(expert != "sac without")
    model = SAC("MlpPolicy", env, buffer_size=99, learning_starts=99, seed=0) if "sac" in expert else with_skills(env)
    expected = actions(model.learn(40))
    if expert == "ours loaded":
        model.save(tmp_path / "expert")
        model = VMOC.load(tmp_path / "expert")
    user = with_skills(env if host == "the same" else far_env(host == "another"), fixed_options=[model]).learn(60)
    user.save(tmp_path / "model")
    for one in (user, VMOC.load(tmp_path / "model", user.env)):
        assert actions(one, option=4) == approx(expected, abs=1e-4)


def test_one_of_sb3_s_models_that_may_have_lost_its_statistics_is_refused(tmp_path):
    SAC("MlpPolicy", far_env(), buffer_size=99, learning_starts=99).learn(9).save(tmp_path / "model")
    with pytest.raises(ValueError, match=r"whether fixed_options\[0\] was trained under one"):
        with_skills(far_env(), fixed_options=[SAC.load(tmp_path / "model")])


@pytest.mark.parametrize("make", [with_skills, with_territories])
@pytest.mark.parametrize(("donor_has", "heir_has"), [(True, False), (True, True), (False, True)])
def test_loaded_options_act_as_they_did_however_the_statistics_drift(make, donor_has, heir_has, tmp_path):
    def behaviour(model):
        return np.array([actions(model, option=option) for option in range(4)])

    def heir():
        return make(far_env(heir_has), freeze_options=True, seed=1).load_options(tmp_path / "donor")

    donor = make(far_env(donor_has), learning_rate=0.01)
    (donor.learn_options(60) if make is with_skills else donor).learn(60).save(tmp_path / "donor")
    model = heir().learn(80, ResumableCheckpoint(tmp_path / "run"))
    model.save(tmp_path / "heir")
    for one in (model, VMOC.load(tmp_path / "heir", model.env), heir().learn(88, ResumableCheckpoint(tmp_path / "run"))):
        assert behaviour(one) == approx(behaviour(donor), abs=2e-3)


def test_options_whose_inputs_nothing_standardises_need_the_same_statistics():
    raw = {"normalize_observations": False}
    donor = with_skills(far_env(), raw).learn(24)
    assert actions(with_skills(donor.env, raw).load_options(donor), option=0) == approx(actions(donor, option=0))
    with pytest.raises(ValueError, match="another VecNormalize"):
        with_skills(far_env(False), raw).load_options(donor)


def exported_actions(model, path, observations):
    export_onnx(model, path)
    policy = getattr(model, "policy", model)
    states = {f"state_{index}": part for index, part in enumerate(policy.initial_state(len(observations)))}
    inputs = states | {"observation": observations, "episode_start": np.ones(len(observations), bool)}
    return onnxruntime.InferenceSession(path).run(None, inputs)[0]


@pytest.mark.parametrize(("agent", "whole"), [("skills", True), ("svqn", False), ("dac", True)])
def test_a_saved_model_or_policy_exports_with_its_statistics(agent, whole, tmp_path):
    model = EVERY_AGENT[agent](far_env()).learn(40)
    randomize(model.policy, 0.3)
    saved = model if whole else model.policy
    saved.save(tmp_path / "saved.zip")
    loaded = type(saved).load(tmp_path / "saved.zip")
    assert exported_actions(loaded, tmp_path / "step.onnx", RAW) == approx(actions(model), abs=1e-4)


def test_frames_that_are_stacked_over_it_export_with_their_padding(tmp_path):
    model = with_skills(VecFrameStack(far_env(), 3)).learn(40)
    env = VecFrameStack(far_env(False), 3)
    raw = np.concatenate([env.reset(), *(env.step(np.zeros((1, 2), np.float32))[0] for _ in range(3))])
    frames = raw.reshape(4, 3, 2)
    shown = (model.get_vec_normalize_env().normalize_obs(frames) * frames.any(-1, keepdims=True)).reshape(4, 6)
    assert not raw[0, :4].any() and raw[3].all()
    assert exported_actions(model, tmp_path / "step.onnx", raw) == approx(
        model.predict(shown, deterministic=True)[0], abs=1e-4
    )


@pytest.mark.parametrize("algorithm", [VMOC, SVQN, DAC])
def test_a_model_of_format_2_has_none_and_is_refused_until_it_is_given_them(algorithm, tmp_path):
    path = FORMAT_2 / f"{algorithm.__name__.lower()}.zip"
    with pytest.raises(ValueError, match=r"trained under a VecNormalize.*VecNormalize\.load"):
        export_onnx(algorithm.load(path), tmp_path / "step.onnx")
    if algorithm is VMOC:
        with pytest.raises(ValueError, match="trained under a VecNormalize"):
            with_skills(far_env()).load_options(path)
        env = far_env()
        env.reset()
        assert with_skills(far_env()).load_options(VMOC.load(path, env)).learn(24)._n_updates == 1


def test_inspect_plays_a_model_from_python_through_its_statistics(tmp_path):
    model = with_skills(VecNormalize(make_vec_env("Pendulum-v1"))).learn(40)
    model.save(tmp_path / "model")
    env = open_saved(tmp_path / "model.zip", "Pendulum-v1").make_env(seed=0)
    assert env.reset() == approx(model.env.normalize_obs(env.get_original_obs()), abs=1e-6)
