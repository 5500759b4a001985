"""onnxruntime against predict, over whole episodes."""

import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from helpers import ACTIONS, GRID, OBSERVATIONS, Masked, Sampled, randomize, small, with_skills
from onnx_helpers import compare
from sb3_options import DSQN, SVQN, VMOC
from sb3_options.analysis import export_onnx
from zoo_plugin import cli
from zoo_plugin.runs import SavedRun

FACTORED = spaces.MultiDiscrete([3, 4], start=[-1, 2])


@pytest.mark.parametrize(
    ("algorithm", "policy_kwargs", "make_env", "steps"),
    [
        (VMOC, {}, lambda: make_vec_env("Pendulum-v1", 3), 210),
        (VMOC, {}, lambda: make_vec_env(Masked, 1), 30),
        (SVQN, {}, lambda: make_vec_env(lambda: Sampled(GRID), 2), 20),
        (SVQN, {"rnn_type": "gru"}, lambda: VecNormalize(make_vec_env("Pendulum-v1", 1)), 210),
        (
            SVQN,
            {"rnn_type": "lstm", "use_changes": True},
            lambda: make_vec_env(lambda: Sampled(OBSERVATIONS["dict"], ACTIONS["box"]), 3),
            20,
        ),
        (
            VMOC,
            {"rnn_type": "gru", "privileged_keys": ["image"]},
            lambda: make_vec_env(lambda: Sampled(OBSERVATIONS["dict"], FACTORED), 2),
            20,
        ),
        (
            SVQN,
            {"subtract_background": True, "predict_with_target": True},
            lambda: make_vec_env(lambda: Sampled(OBSERVATIONS["dict"], FACTORED), 2),
            20,
        ),
        (DSQN, {}, lambda: make_vec_env(Masked, 3), 30),
        (SVQN, {"rnn_type": "lstm"}, lambda: make_vec_env(lambda: Sampled(OBSERVATIONS["dict"], ACTIONS["box"]), 3), 20),
    ],
    ids=[
        "vmoc",
        "vmoc with masks",
        "a grid",
        "gru with VecNormalize",
        "lstm with changes on a dict",
        "memory, privileged keys and several choices",
        "background and target",
        "no memory",
        "lstm on a dict",
    ],
)
def test_onnxruntime_acts_as_predict_does(algorithm, policy_kwargs, make_env, steps, tmp_path):
    model = small(algorithm, make_env(), policy_kwargs=policy_kwargs).learn(60)
    randomize(model.policy, 0.1 if policy_kwargs.get("rnn_type") == "lstm" else 0.4)
    if normalizer := model.get_vec_normalize_env():
        normalizer.training = False
    export_onnx(model, tmp_path / "step.onnx")
    compare(model, model.env, tmp_path / "step.onnx", steps)
    assert [(entry.domain, entry.version) for entry in onnx.load(tmp_path / "step.onnx").opset_import] == [("", 18)]
    assert b".py" not in (tmp_path / "step.onnx").read_bytes()


@pytest.mark.parametrize("option_type", ["skills", "territories"])
def test_an_option_can_be_forced_or_left_to_the_agent(option_type, tmp_path):
    model = with_skills(Sampled(OBSERVATIONS["dict"], ACTIONS["box"]), {"option_type": option_type}).learn(24)
    randomize(model.policy, 0.1)
    if option_type == "skills":
        model.policy.chooser.is_active.fill_(True)
        model.policy.chooser.critic.twins.output.bias.data[..., 3] += 9
    export_onnx(model, tmp_path / "step.onnx", option_input=True)
    session, observation = onnxruntime.InferenceSession(tmp_path / "step.onnx"), model.env.reset()
    inputs = {f"observation_{key}": part for key, part in model.policy.layout.batch(observation)[0].items()}
    inputs |= {"state_0": np.zeros(1, np.int64), "episode_start": np.ones(1, bool)}
    for option in (None, 0, 3):
        action, (ran,) = model.predict(observation, deterministic=True, option=option)
        theirs = session.run(None, inputs | {"option": np.array([-1 if option is None else option])})
        assert np.allclose(theirs[0], action, atol=1e-4) and theirs[1] == ran


def test_the_command_exports_a_run_with_its_vecnormalize(zoo, tmp_path):
    zoo("train", "--algo sac_lstm --env PendulumNoVel-v1 -n 100 --eval-freq -1 -params normalize:True")
    run = SavedRun(tmp_path / "logs/sac_lstm/PendulumNoVel-v1_1")
    cli.main(["export", str(run.folder)])
    compare(run.load_model("cpu"), run.make_env(0), run.folder / "PendulumNoVel-v1.onnx", 201)
