"""The on-policy baselines behave as SB3's algorithms do, and learn a task with a known answer."""

import os

import gymnasium as gym
import numpy as np
import optuna
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import zoo_plugin
from helpers import BOX, IMAGE, ON_POLICY, Counter, Masked, Recall, Sampled, StopAt, on_policy, randomize, weights
from onnx_helpers import compare
from sb3_options import DAC, DVRL, IOPG, MOPG, OC, PPOC, MaskableEvalCallback, ResumableCheckpoint, evaluate_policy
from sb3_options.analysis import export_onnx
from sb3_options.common import settings
from zoo_plugin import cli
from zoo_plugin.blocks import check_block

zoo_plugin.register()

SPACES = {
    "vectors": (BOX, BOX),
    "pixels": (IMAGE, spaces.Discrete(3, start=5)),
    "parts": (spaces.Dict(word=spaces.Discrete(3), place=BOX), spaces.MultiDiscrete([2, 3])),
}


@pytest.mark.parametrize("kind", SPACES)
@pytest.mark.parametrize("algorithm", ON_POLICY)
def test_each_space_trains_predicts_and_reloads(algorithm, kind, tmp_path):
    env = make_vec_env(lambda: Sampled(*SPACES[kind]), 2)
    model = on_policy(algorithm, env)
    before = weights(model)
    model.learn(3.2e1).save(tmp_path / "model")
    model.policy.save(tmp_path / "policy")
    loaded, observation = algorithm.load(tmp_path / "model", env, device="cpu"), env.reset()
    action, state = model.predict(observation, deterministic=True)
    for other in (loaded, type(model.policy).load(tmp_path / "policy", "cpu")):
        np.testing.assert_equal(other.predict(observation, deterministic=True), (action, state))
    assert not th.equal(before, weights(model)) and all(map(env.action_space.contains, action))
    assert loaded.learn(16, reset_num_timesteps=False).num_timesteps == 48 and weights(loaded).isfinite().all()


class Match(gym.Env):
    """Shows a sign, and pays the action times that sign."""

    observation_space = spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, discrete):
        self.action_space = spaces.Discrete(3, start=-1) if discrete else spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.sign = 0, self.np_random.choice([-1, 1])
        return np.float32([self.sign]), {}

    def step(self, action):
        reward, self.sign = self.sign * np.asarray(action).item() / 8, self.np_random.choice([-1, 1])
        self.time += 1
        return np.float32([self.sign]), reward, self.time == 8, False, {}


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize("algorithm", ON_POLICY[:-1])
def test_each_option_method_learns_the_best_action(algorithm, discrete):
    batches = {"batch_size": 64} if "batch_size" in settings.declared(algorithm) else {}
    model = on_policy(algorithm, make_vec_env(lambda: Match(discrete), 8), learning_rate=0.03, gamma=0.0, **batches)
    assert evaluate_policy(model.learn(1600), Match(discrete), 10, warn=False)[0] > 0.8


def test_dvrl_recalls_a_cue():
    model = on_policy(DVRL, make_vec_env(lambda: Recall(True), 32), n_steps=3, burn_in=0, learning_rate=3e-3)
    assert evaluate_policy(model.learn(16_000), Recall(True), 20, warn=False)[0] > 0.7


class OneHotCue(gym.Env):
    """Shows one of two cues, then blanks, and asks for it six steps later. The bound on such observations has no ceiling."""

    observation_space, action_space = spaces.Box(0, 1, (4,), np.float32), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = self.np_random.integers(2), 0
        return np.eye(4, dtype=np.float32)[self.cue], {}

    def step(self, action):
        self.time += 1
        reward = (self.time == 7) * (1.0 if action == self.cue else -1.0)
        return np.eye(4, dtype=np.float32)[2 + (self.time == 6)], reward, self.time == 7, False, {}


def test_dvrl_recalls_a_noiseless_cue_while_its_bound_rises():
    sizes = {"learning_rate": 1e-3, "burn_in": 5, "policy_kwargs": {"n_particles": 8, "hidden_size": 32}}
    model = DVRL("MlpPolicy", make_vec_env(OneHotCue, 16), seed=0, **sizes).learn(80, log_interval=None)
    first = model.logger.name_to_value["train/evidence_bound"]
    stages = (model.learn(16_000, log_interval=None, reset_num_timesteps=False) for _ in range(5))
    assert any(evaluate_policy(stage, OneHotCue(), 20, warn=False)[0] == 1 for stage in stages)
    assert model.logger.name_to_value["train/evidence_bound"] > first + 0.5


class Crash(BaseCallback):
    def _on_step(self):
        if self.num_timesteps == 44:
            raise InterruptedError
        return True


@pytest.mark.parametrize("algorithm", ON_POLICY)
def test_a_run_resumes_and_obeys_masks_throughout(algorithm, tmp_path):
    first, resumed = (on_policy(algorithm, Masked()) for _ in range(2))
    with pytest.raises(InterruptedError):
        first.learn(64, [ResumableCheckpoint(tmp_path, 8), Crash()])
    resumed.learn(64, [ResumableCheckpoint(tmp_path, 8), StopAt(41)])
    assert th.equal(weights(first), weights(resumed)) and resumed._n_updates == first._n_updates > 0
    resumed.learn(24, MaskableEvalCallback(resumed.env, n_eval_episodes=1, eval_freq=5, verbose=0), reset_num_timesteps=False)


@pytest.mark.parametrize("algorithm", ON_POLICY)
def test_the_recording_changes_only_rounding(algorithm):
    plain, recorded = (
        on_policy(algorithm, Counter(4, True, BOX), n_steps=4, record_update=record).learn(160) for record in (False, True)
    )
    assert recorded._runner._updating.is_replaying and th.allclose(weights(plain), weights(recorded), atol=1e-3)


CHANGES = {"gamma": 0.5, "ent_coef": 0.5, "vf_coef": 5.0, "max_grad_norm": None, "n_steps": 4, "learning_rate": 0.1}
CHANGES |= {"batch_size": 2, "n_epochs": 3, "gae_lambda": 0.1, "clip_range": 1e-6, "option_ent_coef": 1.0, "mi_coef": 1.0}
CHANGES |= {"balance_losses": False}
CHANGES |= {"termination_margin": 9.0, "option_epsilon": 1.0, "target_update_interval": 1, "bound_coef": 0.0, "burn_in": 0}


@pytest.mark.parametrize("algorithm", [PPOC, MOPG, OC, IOPG, DVRL])
def test_every_setting_is_checked_and_changes_what_is_learnt_even_if_assigned(algorithm):
    def train(**changes):
        model = on_policy(algorithm, Counter(3, True), learning_rate=0.01)
        for name, value in changes.items():
            with pytest.raises(ValueError, match=name):
                setattr(model, name, -1)
            setattr(model, name, value)
        return weights(model.learn(24))

    declared, default = settings.declared(algorithm), train()
    names = [name for name, setting in declared.items() if not {settings.FIXED, settings.INCIDENTAL} & setting.traits]
    assert [name for name in names if name != "seed" and th.equal(train(**{name: CHANGES[name]}), default)] == []


def test_what_does_not_apply_is_refused():
    with pytest.raises(ValueError, match="Unknown policy_kwargs key 'n_critics'"):
        DAC("MlpPolicy", Counter(), policy_kwargs={"n_critics": 2})
    with pytest.raises(ValueError, match="need normalize_images=True"):
        DVRL("CnnPolicy", Sampled(IMAGE), policy_kwargs={"normalize_images": False})
    with pytest.raises(TypeError, match="gae_lambda"):
        OC("MlpPolicy", Counter(), gae_lambda=0.9)
    with pytest.raises(ValueError, match="needs an off-policy algorithm"):
        check_block({"policy": "MlpPolicy", "n_timesteps": 1, "demonstrations": "mine"}, "dac")


@pytest.mark.parametrize("algorithm", ON_POLICY[:-1])
def test_an_option_can_be_forced(algorithm):
    model, observations = on_policy(algorithm, Counter(action_space=BOX), n_options=3), np.ones((3, 2), np.float32)
    randomize(model.policy, 0.3)
    actions, (options,) = model.predict(observations, deterministic=True, option=np.arange(3))
    assert options.tolist() == [0, 1, 2] and len(np.unique(actions, axis=0)) == 3
    with pytest.raises(ValueError, match="from 0 to 2"):
        model.predict(observations, option=3)


@pytest.mark.parametrize("algorithm", [DAC, MOPG, DVRL])
def test_onnxruntime_acts_as_predict_does(algorithm, tmp_path):
    model = on_policy(algorithm, VecNormalize(make_vec_env(lambda: Sampled(BOX, BOX), 3))).learn(24)
    randomize(model.policy, 0.3)
    model.env.training = False
    export_onnx(model, tmp_path / "agent.onnx")
    compare(model, model.env, tmp_path / "agent.onnx", 15)


@pytest.mark.parametrize("algorithm", ON_POLICY)
def test_the_zoo_trains_continues_and_plays(algorithm, zoo, capsys):
    algo = algorithm.__name__.lower()
    quick = f"--algo {algo} --env Masked-v0 -n 32 --eval-episodes 1 --eval-freq 16 -params n_steps:8 n_envs:2"
    zoo("train", quick)
    zoo("train", f"-i logs/{algo}/Masked-v0_1/Masked-v0.zip {quick}")
    zoo("enjoy", f"--algo {algo} --env Masked-v0 -f logs --no-render -n 20")
    first, second = (algorithm.load(f"logs/{algo}/Masked-v0_{run}/Masked-v0.zip") for run in (1, 2))
    assert "Mean reward" in capsys.readouterr().out and second._n_updates == 2 * first._n_updates > 0


def test_the_zoo_tunes_and_inspect_draws_the_options(zoo):
    quick = "--algo dac --env Masked-v0 -n 16 --eval-episodes 1 --storage sqlite:///study.db --study-name one"
    zoo("train", f"{quick} -optimize --n-trials 2 --no-optim-plots -params n_steps:8")
    zoo("train", f"{quick} --trial-id 1 -params n_steps:8")
    chosen = optuna.load_study(study_name="one", storage="sqlite:///study.db").trials[1].params
    assert DAC.load("logs/dac/Masked-v0_2/Masked-v0.zip").n_options == chosen["n_options"]
    cli.main(["inspect", "logs/dac/Masked-v0_2", "-o", "out", "--episodes", "1"])
    assert set(os.listdir("out")) == {"paths.png", "paths.csv", "options.png"}
