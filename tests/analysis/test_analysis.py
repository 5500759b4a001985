"""Whole games in every analysis, the belief's pictures, and the commands on models that were saved from Python."""

import os
import subprocess
import sys
from itertools import repeat

import ale_py
import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from PIL import Image
from stable_baselines3 import A2C
from stable_baselines3.common.atari_wrappers import AtariWrapper, ClipRewardEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from helpers import Counter, small
from sb3_options import DRQN, SVQN, VMOC
from sb3_options.analysis import draw_belief, option_report
from sb3_options.analysis.belief_report import trace
from sb3_options.analysis.episodes import play_episode
from sb3_options.analysis.paths import follow_options
from sb3_options.common.forcing import PolicyWithOptions
from sb3_options.envs import FlickerObservation
from zoo_plugin import cli
from zoo_plugin.registration import ALGORITHMS

gym.register_envs(ale_py)


class EndsEverySecondStep(gym.Wrapper):
    """A user's own life-loss endings: the game inside goes on."""

    observation = None

    def step(self, action):
        observation, reward, over, truncated, info = self.env.step(action)
        self.observation = None if over else observation
        return observation, reward, over or self.unwrapped.time % 2 == 0, truncated, info

    def reset(self, **kwargs):
        return self.env.reset(**kwargs) if self.observation is None else (self.observation, {})


def three_lives():
    """A game of six steps, which pay 1 to 6."""
    return DummyVecEnv([lambda: ClipRewardEnv(EndsEverySecondStep(Monitor(Counter(6))))])


def test_every_analysis_plays_whole_games():
    model = small(VMOC, three_lives())
    report = option_report(model, three_lives(), n_episodes=3)
    assert {*report.returns, *report.random_returns, *report.forced_returns.ravel()} == {21}
    assert [len(timeline) for timeline in report.timelines] == [6, 6, 6]
    paths = follow_options(model, three_lives(), [1], 2, 0, False)
    assert [path.points.ravel().tolist() for path in paths] == [[0, 1, 2, 3, 4, 5, 6]] * 8
    policy = small(SVQN, three_lives()).policy
    assert [len(trace(policy, three_lives(), 40, True, None, flag).blanked) for flag in (False, True)] == [6, 6]


def test_the_state_restarts_with_each_life_as_in_training():
    steps = play_episode(small(SVQN, three_lives()).policy, three_lives())
    assert [step.state is None for step in steps] == [True, False] * 3


def test_returns_are_the_env_s_own_under_vecnormalize():
    env = VecNormalize(DummyVecEnv([Counter]))
    assert option_report(small(VMOC, Counter()), env, n_episodes=2).returns.tolist() == [15, 15]


BREAKOUT = {
    "monitor inside": lambda game: AtariWrapper(Monitor(game), screen_size=36),
    "monitor outside": lambda game: Monitor(AtariWrapper(game, screen_size=36)),
    "no monitor": lambda game: AtariWrapper(game, screen_size=36),
}


@pytest.mark.parametrize("wrapping", BREAKOUT)
def test_an_episode_of_breakout_has_all_five_lives_and_follows_its_seed(wrapping):
    env = DummyVecEnv([lambda: BREAKOUT[wrapping](gym.make("BreakoutNoFrameskip-v4"))])
    policy = small(VMOC, env, buffer_size=50).policy
    # An episode that is left halfway must not become the start of the next.
    next(play_episode(policy, env, seed=5))
    first, second = (list(play_episode(policy, env, seed=0, options=repeat(0))) for _ in range(2))
    assert sum(step.state is None for step in first) == 5 and first[1].info["lives"] == 5 and first[-1].info["lives"] == 1
    assert [step.info.get("episode_frame_number") for step in first] == [
        step.info.get("episode_frame_number") for step in second
    ]


def test_the_belief_s_pictures_are_drawn_from_python(tmp_path):
    env = FlickerObservation(gym.make("CartPole-v1"))
    files = draw_belief(small(SVQN, env), env, tmp_path / "new", steps=5)
    assert files == [tmp_path / "new/prediction.png", tmp_path / "new/reconstruction.png"]
    assert all(len(Image.open(file).getcolors(10**6)) > 10 for file in files)
    assert [file.name for file in draw_belief(small(SVQN, env, reconstruction_coef=0), env, str(tmp_path))] == [
        "prediction.png"
    ]


@pytest.mark.parametrize(
    ("algorithm", "settings", "n_envs", "message"),
    [
        (DRQN, {}, 1, "not DRQN"),
        (SVQN, {"prediction_coef": 0, "reconstruction_coef": 0}, 1, "with a prediction_coef"),
        (SVQN, {}, 2, "single env"),
    ],
)
def test_a_belief_that_cannot_be_drawn_is_refused(algorithm, settings, n_envs, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        draw_belief(small(algorithm, Counter(), **settings), DummyVecEnv([Counter] * n_envs), tmp_path)


def test_importing_the_package_loads_no_plotting_package_of_its_own():
    script = "import sys, stable_baselines3; before = set(sys.modules); import sb3_options.analysis\n"
    script += "print([name for name in set(sys.modules) - before if name.split('.')[0] in ('matplotlib', 'seaborn', 'PIL')])"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.strip() == "[]"


gym.register("Counter-v0", Counter, kwargs={"action_space": spaces.Discrete(3)})
gym.register("CounterBox-v0", Counter, kwargs={"action_space": spaces.Box(-1, 1, (1,))})


@pytest.fixture
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("in_an_empty_folder")
@pytest.mark.parametrize("algo", ALGORITHMS)
def test_inspect_and_export_take_a_model_that_was_saved_from_python(algo):
    env = "CounterBox-v0" if algo == "sac_lstm" else "Counter-v0"
    model = ALGORITHMS[algo]("MlpPolicy", env, seed=0, **({"policy_kwargs": {"n_particles": 1}} if algo == "dvrl" else {}))
    model.save("model")
    has_options = isinstance(model.policy, PolicyWithOptions)
    cli.main(f"inspect model.zip --env {env} --episodes 1 {'' if has_options else '--probabilities 1'}".split())
    files = {"options.png", "paths.png", "paths.csv"} if has_options else {"visibility.png", "visibility.csv"}
    assert set(os.listdir("inspect")) == files | ({"prediction.png", "reconstruction.png"} if algo == "svqn" else set())
    cli.main(f"export model.zip --env {env}".split())
    observation = np.float32([[1, 2]])
    inputs = {f"state_{index}": part for index, part in enumerate(model.policy.initial_state(1))}
    inputs |= {"observation": observation, "episode_start": np.ones(1, bool)}
    action = onnxruntime.InferenceSession("model.onnx").run(["action"], inputs)[0]
    np.testing.assert_allclose(action, model.predict(observation, deterministic=True)[0], atol=1e-5)


@pytest.mark.usefixtures("in_an_empty_folder")
def test_an_env_of_one_s_own_module_gives_its_masks():
    small(SVQN, "Masked-v0").save("model")
    cli.main(["inspect", "model", "--env", "helpers:Masked-v0", "--episodes", "3", "--probabilities", "1"])
    cli.main(["export", "model", "--env", "helpers:Masked-v0"])
    assert "action_masks" in [entry.name for entry in onnxruntime.InferenceSession("model.onnx").get_inputs()]


@pytest.mark.usefixtures("in_an_empty_folder")
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("inspect model.zip", "its file and --env ID"),
        ("inspect model.zip --env CartPole-v1", "has the observations .* had wrappers"),
        ("export model.zip --env Pendulum-v1", "has the actions Discrete"),
        ("export model.zip --env CartPol-v1", "--env CartPol-v1 cannot be made"),
        ("inspect other.zip --env CartPole-v1", "other.zip is not a file"),
        ("inspect a2c.zip --env CartPole-v1", "not an sb3-options model"),
    ],
)
def test_a_model_and_an_env_that_do_not_go_together_are_refused(command, message):
    small(SVQN, VecFrameStack(DummyVecEnv([lambda: gym.make("CartPole-v1")]), 2)).save("model")
    A2C("MlpPolicy", "CartPole-v1").save("a2c")
    with pytest.raises(SystemExit, match=message):
        cli.main(command.split())
    assert sorted(os.listdir()) == ["a2c.zip", "model.zip"]


def test_a_zoo_run_refuses_another_env(zoo):
    zoo("train", "--algo svqn --env CartPole-v1 -n 5 --eval-freq -1")
    with pytest.raises(SystemExit, match="on CartPole-v1, not on CartPoleNoVel-v1"):
        cli.main(["inspect", "logs/svqn/CartPole-v1_1/CartPole-v1.zip", "--env", "CartPoleNoVel-v1"])
