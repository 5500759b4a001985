"""How many of an Atari game's frames a step takes, in each env that the real zoo makes."""

import os
from pathlib import Path

import numpy as np
import pytest
import rl_zoo3
import yaml
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.atari_wrappers import MaxAndSkipEnv

import zoo_plugin
from sweep_helpers import command
from zoo_plugin import atari
from zoo_plugin.runs import SavedRun

zoo_plugin.register()

WRAPPER = "stable_baselines3.common.atari_wrappers.AtariWrapper"
SHORT = "-n 8 --seed 0 -params n_envs:1 buffer_size:100"
RUN = Path("logs/svqn/ALE-Pong-v5_1")


def frames_a_step(env):
    env.reset()
    return set(np.diff([env.step(np.array([0]))[3][0]["episode_frame_number"] for _ in range(30)]).tolist())


@pytest.fixture
def measured(monkeypatch):
    """The frames a step of each env that is made for training, evaluation or playback."""
    found = []

    def measuring(create):
        def create_and_measure(*args, **kwargs):
            env = create(*args, **kwargs)
            found.append(frames_a_step(env))
            return env

        return create_and_measure

    monkeypatch.setattr(ExperimentManager, "create_envs", measuring(ExperimentManager.create_envs))
    monkeypatch.setattr(rl_zoo3, "create_test_env", measuring(rl_zoo3.create_test_env))
    return found


def write_block(wrapper=WRAPPER, **settings):
    block = {"policy": "CnnPolicy", "env_wrapper": [wrapper], **settings}
    Path("own.yml").write_text(yaml.safe_dump({"atari": block}))


@pytest.mark.parametrize(
    ("algo", "env", "options", "frames"),
    [
        ("svqn", "ALE/Pong-v5", "", {4}),
        ("vmoc", "ALE/Pong-v5", "", {4}),
        ("svqn", "PongNoFrameskip-v4", "", {4}),
        ("drqn", "Pong-v4", "", {2, 3, 4}),
        ("dsqn", "ALE/Pong-v5", "--env-kwargs frameskip:1", {4}),
        ("adrqn", "ALE/Pong-v5", "--env-kwargs frameskip:3", {3}),
        ("svqn", "PongNoFrameskip-v4", "--env-kwargs frameskip:2", {2}),
        ("svqn", "ALE/Pong-v5", "env_kwargs:dict(frameskip=2)", {2}),
        ("dqn", "ALE/Pong-v5", "", {16}),
    ],
)
def test_frames_are_skipped_once_in_training_evaluation_enjoy_and_inspect(algo, env, options, frames, zoo, measured):
    zoo("train", f"--algo {algo} --env {env} {SHORT} {options}")
    zoo("enjoy", f"--algo {algo} --env {env} -f logs --no-render -n 1")
    SavedRun(next(Path("logs", algo).iterdir())).make_env(0)
    assert measured == [frames] * 4


@pytest.mark.parametrize(("frame_skip", "frames"), [(1, 4), (2, 2)])
def test_a_wrapper_s_own_skip_takes_effect_for_an_on_policy_algorithm_too(frame_skip, frames, zoo, measured):
    write_block({WRAPPER: {"frame_skip": frame_skip}})
    zoo("train", "--algo oc --env ALE/Pong-v5 -conf own.yml -n 5")
    assert measured == [{frames}] * 2


def test_the_last_two_frames_are_still_pooled(zoo):
    zoo("train", f"--algo svqn --env ALE/Pong-v5 {SHORT}")
    assert SavedRun(RUN).make_env(0).env_is_wrapped(MaxAndSkipEnv) == [True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("ALE/Pong-v5 --env-kwargs frameskip:3", "frameskip=3 and AtariWrapper's frame_skip=2"),
        ("FlickeringPong-v0", "cannot apply"),
    ],
)
def test_two_skips_that_were_both_asked_for_are_refused(options, message, zoo):
    write_block({WRAPPER: {"frame_skip": 2}})
    with pytest.raises(SystemExit, match=message):
        zoo("train", f"--algo svqn -conf own.yml --env {options} {SHORT}")


@pytest.mark.parametrize("frames", [16, 4], ids=["stored with both skips", "new"])
def test_a_run_plays_resumes_and_continues_on_the_env_that_it_had(frames, zoo, measured, monkeypatch):
    write_block(callback=["sb3_options.ResumableCheckpoint"])
    train = f"--algo svqn --env ALE/Pong-v5 -conf own.yml --eval-freq -1 {SHORT}"
    with monkeypatch.context() as patch:
        if frames == 16:
            patch.setattr(atari, "skip_frames_once", lambda *_: None)
        zoo("train", train)
    zoo("train", train.replace("-n 8", "-n 16"))
    assert os.listdir("logs/svqn") == [RUN.name] and SavedRun(RUN).load_model("cpu").num_timesteps == 16
    zoo("enjoy", "--algo svqn --env ALE/Pong-v5 -f logs --no-render -n 1")
    zoo("train", f"{train} -i {RUN}/ALE-Pong-v5.zip")
    SavedRun(RUN.with_name("ALE-Pong-v5_2")).make_env(0)
    assert measured == [{frames}] * 5


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize("options", ["", "-conf own.yml"])
def test_a_sweep_extends_a_run_that_was_stored_with_both_skips(options, measured, monkeypatch):
    write_block()
    sweep = f"sweep --algo svqn --env ALE/Pong-v5 {options} --eval-freq -1 -params n_envs:1 buffer_size:100"
    with monkeypatch.context() as patch:
        patch.setattr(atari, "skip_frames_once", lambda *_: None)
        command(f"{sweep} -n 8")
    command(f"{sweep} -n 16 --seeds 2")
    assert measured == [{16}, {16}, {4}] and SavedRun(RUN).load_model("cpu").num_timesteps == 16
