"""onnxruntime against predict, over whole episodes."""

import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize, unwrap_vec_normalize
from test_sb3_api import ACTIONS, OBSERVATIONS

from helpers import Masked, Sampled, randomize, small, with_skills
from sb3_options import DSQN, SVQN, VMOC
from sb3_options.analysis import export_onnx
from sb3_options.support.masks import has_masks, read_masks
from zoo_plugin import cli
from zoo_plugin.runs import SavedRun

FACTORED = spaces.MultiDiscrete([3, 4], start=[-1, 2])


def compare(model, env, path, steps):
    """Each side carries its own state, and onnxruntime gets the raw observations."""
    session, normalizer = onnxruntime.InferenceSession(path), unwrap_vec_normalize(env)
    observation, starts, state = env.reset(), np.ones(env.num_envs, bool), None
    their_state, actions, episodes = [part + 1 for part in model.policy.initial_state(env.num_envs)], [], 0
    for _ in range(steps):
        masks = read_masks(env) if has_masks(env) else None
        action, state = model.predict(observation, state, starts, deterministic=True, action_masks=masks)
        raw = model.policy.layout.batch(normalizer.get_original_obs() if normalizer else observation)[0]
        shown = model.policy.acting_layout.parts
        inputs = {"observation" if len(raw) == 1 else f"observation_{key}": raw[key] for key in shown}
        inputs |= {f"state_{index}": part for index, part in enumerate(their_state)} | {"episode_start": starts}
        their_action, *their_state = session.run(None, inputs | ({} if masks is None else {"action_masks": masks}))
        for theirs, ours in zip([their_action, *their_state], [action, *state], strict=True):
            np.testing.assert_allclose(theirs, ours, atol=1e-4)
        observation, _, starts, _ = env.step(action)
        actions.append(action)
        episodes += starts.sum()
    assert episodes >= env.num_envs and len(np.unique(actions)) > 1


@pytest.mark.parametrize(
    ("algorithm", "policy_kwargs", "make_env", "steps"),
    [
        (VMOC, {}, lambda: make_vec_env("Pendulum-v1", 3), 210),
        (VMOC, {}, lambda: make_vec_env(Masked, 1), 30),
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
