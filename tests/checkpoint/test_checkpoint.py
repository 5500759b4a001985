"""ResumableCheckpoint within one process. An exception from a callback stands in for a crash."""

import argparse
import errno
import os
import resource
import signal
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch as th
from rl_zoo3.exp_manager import ExperimentManager
from sb3_contrib import ARS, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3, HerReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.logger import configure
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecMonitor, VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import zoo_plugin
from helpers import BOX, At, Counter, Masked, crashed, small, weights
from sb3_options import SVQN, VMOC, ResumableCheckpoint
from sb3_options.checkpoint import model_state, rows, store
from zoo_plugin.config import read_record

zoo_plugin.register()

SIGNALS = [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2]


@pytest.fixture(autouse=True)
def handlers():
    """A shell starts background jobs, such as a CI run, with Ctrl-C ignored."""
    original = {number: signal.getsignal(number) for number in SIGNALS}
    signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    for number, handler in original.items():
        signal.signal(number, handler)


def sb3(algorithm, env, policy="MlpPolicy", **kwargs):
    settings = {"learning_starts": 20, "buffer_size": 50, "batch_size": 8, "train_freq": 4, "seed": 0}
    return algorithm(policy, env, policy_kwargs={"net_arch": [8]}, **(settings | kwargs))


def continuous():
    return make_vec_env(lambda: Counter(7, action_space=BOX), 2)


MODELS = {
    "vmoc": lambda: small(VMOC, VecNormalize(continuous()), buffer_size=50, learning_rate=lambda left: left / 100),
    "svqn": lambda: small(SVQN, make_vec_env(Masked, 2), buffer_size=50),
    "sac": lambda: sb3(SAC, VecNormalize(continuous())),
    "td3 n-step": lambda: sb3(TD3, continuous(), n_steps=3),
    "dqn": lambda: sb3(
        DQN, Counter(7), optimize_memory_usage=True, replay_buffer_kwargs={"handle_timeout_termination": False}
    ),
    "her": lambda: sb3(DQN, BitFlippingEnv(4), "MultiInputPolicy", replay_buffer_class=HerReplayBuffer),
}


def flat(value, path=""):
    if isinstance(value, dict):
        return {name: leaf for key, item in value.items() for name, leaf in flat(item, f"{path}/{key}").items()}
    return {
        path: np.array(
            value.detach().numpy()
            if isinstance(value, th.Tensor)
            else str(value)
            if isinstance(value, list | tuple)
            else value
        )
    }


def snapshot(model):
    """Everything that resuming must bring back. Cutting an episode may mark its last row."""
    buffer = model.replay_buffer
    columns = {
        name: column for name, column in rows._columns(buffer, slice(None)).items() if name not in ("dones", "timeouts")
    }
    state = model_state.capture(model, model.num_timesteps) | {
        "buffer": columns,
        "pos": buffer.pos,
        "finals": getattr(buffer, "final_frames", {}),
    }
    state["episodes"] = [info["r"] for info in model.ep_info_buffer]
    state["draws"] = (np.random.get_state()[1].sum(), model.lr_schedule(model._current_progress_remaining))
    return flat(state)


@pytest.mark.parametrize("name", MODELS)
def test_a_run_resumes_with_all_that_it_had_and_ends_at_the_same_total(name, tmp_path):
    seen = []
    for step in (32, 96):
        look = At(step, lambda model: seen.append(snapshot(model)))
        crashed(MODELS[name](), tmp_path, step + 8, [look])
        resumed = crashed(MODELS[name](), tmp_path, step, [look])
        np.testing.assert_equal(seen[-1], seen[-2])
    finished, whole = MODELS[name]().learn(120, ResumableCheckpoint(tmp_path, 16)), MODELS[name]().learn(120)
    assert (finished.num_timesteps, finished._n_updates) == (whole.num_timesteps, whole._n_updates)
    assert not th.equal(weights(finished), weights(resumed))
    assert th.equal(weights(MODELS[name]().learn(120, ResumableCheckpoint(tmp_path, 16))), weights(finished))


def on_policy(algorithm, env, policy="MlpPolicy", policy_kwargs=None, **kwargs):
    settings = {"n_steps": 8, "seed": 0} | ({} if algorithm is A2C else {"batch_size": 8, "n_epochs": 2})
    return algorithm(policy, env, policy_kwargs={"net_arch": [8]} | (policy_kwargs or {}), **(settings | kwargs))


ON_POLICY = {
    "ppo": lambda: on_policy(PPO, VecNormalize(continuous()), learning_rate=lambda left: abs(left) / 100),
    "a2c": lambda: on_policy(A2C, make_vec_env(Counter, 2)),
    "recurrent ppo": lambda: on_policy(RecurrentPPO, continuous(), "MlpLstmPolicy", {"lstm_hidden_size": 4}),
}
ALL_MODELS = MODELS | ON_POLICY


@pytest.mark.parametrize("name", ["vmoc", "svqn", "sac", "ppo"])
def test_checkpointing_changes_nothing_that_is_learnt(name, tmp_path):
    saved, plain = ALL_MODELS[name]().learn(64, ResumableCheckpoint(tmp_path, 8)), ALL_MODELS[name]().learn(64)
    assert th.equal(weights(saved), weights(plain))
    assert vars(saved).keys() == vars(plain).keys() and "train" not in vars(type(saved).load(tmp_path / "model.zip"))


@pytest.mark.parametrize("name", ON_POLICY)
def test_an_on_policy_run_stopped_in_a_rollout_collects_that_rollout_again(name, tmp_path):
    seen = []

    def look(model):
        state = model_state.capture(model, model.num_timesteps)
        seen.append((flat(state["parameters"]), model._n_updates, model._current_progress_remaining))

    def run(*callbacks):
        model = ON_POLICY[name]()
        model.set_logger(configure(str(tmp_path), ["csv"]))
        test_env = Counter(action_space=model.action_space)
        test_env = VecNormalize(make_vec_env(lambda: test_env)) if name == "ppo" else test_env
        evaluation = EvalCallback(test_env, eval_freq=9, n_eval_episodes=1, log_path=tmp_path, verbose=0, warn=False)
        return model.learn(64, [ResumableCheckpoint(tmp_path / "run"), evaluation, At(32, look), *callbacks], log_interval=1)

    with pytest.raises(SystemExit, match="143"):
        run(At(40, lambda _: signal.raise_signal(signal.SIGTERM), in_step=True))
    assert store.saved_steps(tmp_path / "run") == 32
    starts = []
    resumed, whole = run(At(32, lambda model: starts.extend(model._last_episode_starts))), ON_POLICY[name]().learn(64)
    np.testing.assert_equal(seen[1], seen[0])
    assert starts == [True, True] and (resumed.num_timesteps, resumed._n_updates) == (64, whole._n_updates)
    assert np.load(tmp_path / "evaluations.npz")["timesteps"].tolist() == [18, 36, 54]
    assert pd.read_csv(tmp_path / "progress.csv")["time/total_timesteps"].tolist() == [16, 18, 32, 36, 48, 54, 64]


def test_a_changed_clip_range_is_refused(tmp_path):
    on_policy(PPO, Counter()).learn(8, ResumableCheckpoint(tmp_path))
    with pytest.raises(ValueError, match=r"clip_range was 0\.2 and is 0\.1"):
        on_policy(PPO, Counter(), clip_range=0.1).learn(8, ResumableCheckpoint(tmp_path))


@pytest.mark.parametrize("name", ["vmoc", "ppo"])
def test_a_larger_total_extends_an_unfinished_and_a_finished_run(name, tmp_path, capsys):
    crashed(ALL_MODELS[name](), tmp_path, 32, total=48)
    ALL_MODELS[name]().learn(64, ResumableCheckpoint(tmp_path))
    extended, whole = ALL_MODELS[name]().learn(96, ResumableCheckpoint(tmp_path)), ALL_MODELS[name]().learn(96)
    printed = capsys.readouterr().err
    assert "at step 32 of 64" in printed and "at step 64 of 96" in printed
    assert (extended.num_timesteps, extended._n_updates) == (96, whole._n_updates) and store.is_finished(tmp_path)


def test_a_vec_monitor_s_episodes_are_kept_and_another_run_s_are_left_alone(tmp_path):
    def model():
        return small(SVQN, VecMonitor(DummyVecEnv([lambda: Counter(8)]), str(tmp_path / "own")))

    other = make_vec_env(Counter, monitor_dir=str(tmp_path / "other"))
    crashed(model(), tmp_path / "run", 32)
    model().learn(120, ResumableCheckpoint(tmp_path / "run"))
    assert load_results(str(tmp_path)).l.tolist() == [8] * 15
    assert list(store.read(tmp_path / "run")["logs"]["files"]) == ["../own.monitor.csv"]
    other.close()


@pytest.mark.parametrize("make", [lambda: small(VMOC, Counter(999), n_steps=3), lambda: sb3(DQN, Counter(999), n_steps=3)])
def test_the_open_episode_is_cut_as_by_a_time_limit(make, tmp_path):
    crashed(make(), tmp_path, 20, total=40)
    batch = make().learn(40, ResumableCheckpoint(tmp_path)).replay_buffer.sample(1000)
    assert (batch.next_observations[:, 0] == batch.observations[:, 0]).all() and not batch.dones.any()
    assert (batch.next_observations[:, 1] > batch.observations[:, 1]).all()


@pytest.mark.parametrize("workers", [False, True])
def test_logs_and_evaluations_go_on_and_are_not_doubled(workers, tmp_path):
    def run(crash_at):
        kind = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}} if workers else {}
        # Its spec cannot be pickled, as that of the zoo's NoVel tasks cannot.
        spec = gym.envs.registration.EnvSpec("Counter-v0", lambda: Counter(8))
        env = make_vec_env(spec.make, monitor_dir=str(tmp_path / "monitor"), **kind)
        model = small(SVQN, env, tensorboard_log=str(tmp_path / "board"))
        if workers:
            model.set_logger(configure(str(tmp_path / "board" / "SVQN_1"), ["csv", "tensorboard"]))
        folders = {"log_path": str(tmp_path), "best_model_save_path": str(tmp_path)}
        evaluation = EvalCallback(
            make_vec_env(Counter, monitor_dir=str(tmp_path / "tests")), eval_freq=18, verbose=0, **folders
        )
        if crash_at:
            crashed(model, tmp_path / "run", crash_at, [evaluation])
            (tmp_path / "best_model.zip").write_bytes(b"half-written")
        else:
            model.learn(120, [ResumableCheckpoint(tmp_path / "run", 16), evaluation], log_interval=1)
        env.close()
        model.logger.close()

    for crash_at in (44, 40, 92, None):
        run(crash_at)
        # TensorBoard orders its files by the second in which they were opened.
        time.sleep(1)
    assert np.load(tmp_path / "evaluations.npz")["timesteps"].tolist() == list(range(18, 120, 18))
    assert SVQN.load(tmp_path / "best_model.zip").num_timesteps == 18
    assert load_results(str(tmp_path / "monitor")).l.tolist() == [8] * 15
    assert os.listdir(tmp_path / "board") == ["SVQN_1"]
    events = EventAccumulator(str(tmp_path / "board" / "SVQN_1")).Reload()
    assert [event.step for event in events.Scalars("rollout/ep_len_mean")] == list(range(8, 121, 8))
    if workers:
        assert pd.read_csv(tmp_path / "board" / "SVQN_1" / "progress.csv")["time/episodes"].dropna().tolist() == [
            *range(1, 16)
        ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gamma": 0.5}, "gamma was 0.99 and is 0.5"),
        ({"learning_rate": lambda left: 1e-3 * left}, "learning_rate was"),
        ({"policy_kwargs": {"layer_norm": False}}, "policy_kwargs.layer_norm was None and is False"),
        ({"env": Counter(action_space=BOX)}, "action_space was 'Discrete"),
        ({"env": make_vec_env(Counter, 2)}, "n_envs was 1 and is 2"),
        ({"seed": 1}, "seed was 0 and is 1"),
        ({"algorithm": SVQN}, "algorithm was 'VMOC' and is 'SVQN'"),
        ({"total": 8}, "total_timesteps was 16 and is 8"),
    ],
)
def test_a_changed_setting_is_refused_by_name_and_nothing_is_lost(change, message, tmp_path):
    def run(algorithm=VMOC, env=None, total=16, **settings):
        return small(algorithm, env or Counter(), **settings).learn(total, ResumableCheckpoint(tmp_path))

    run()
    before = (tmp_path / "state.npz").read_bytes()
    with pytest.raises(ValueError, match=message):
        run(**change)
    assert (tmp_path / "state.npz").read_bytes() == before and run(verbose=1).replay_buffer.size() == 16


def test_a_second_run_on_the_folder_and_an_algorithm_without_rollouts_are_refused(tmp_path):
    def second(_):
        small(VMOC, Counter()).learn(16, ResumableCheckpoint(tmp_path))

    with pytest.raises(ValueError, match="Another run is using"):
        small(VMOC, Counter()).learn(16, [ResumableCheckpoint(tmp_path), At(8, second)])
    with pytest.raises(ValueError, match="ARS is neither"):
        ARS("MlpPolicy", Counter()).learn(1, ResumableCheckpoint(tmp_path))


def test_a_user_s_own_model_file_is_not_overwritten(tmp_path):
    model = small(VMOC, Counter())
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="would overwrite"):
        model.learn(8, ResumableCheckpoint(tmp_path))


def test_the_rows_of_a_checkpoint_that_has_lost_its_other_files_are_not_deleted(tmp_path):
    small(VMOC, Counter()).learn(8, ResumableCheckpoint(tmp_path))
    for name in ("state.npz", "model.zip"):
        (tmp_path / name).unlink()
    with pytest.raises(ValueError, match=r"would overwrite .*buffer-"):
        small(VMOC, Counter()).learn(8, ResumableCheckpoint(tmp_path))
    assert len(rows.files(tmp_path)) == 1


def test_a_save_writes_only_the_new_rows_and_old_files_go(tmp_path):
    model = small(SVQN, Counter(10**6), buffer_size=400, learning_starts=10**6).learn(2000, ResumableCheckpoint(tmp_path, 100))
    counts = [len(np.load(path)["rewards"]) for path in tmp_path.glob("buffer-*")]
    assert max(counts) <= 101 and model.buffer_size <= sum(counts) <= 404


@pytest.mark.parametrize("limit", [1000, 20_000], ids=["in the rows", "after the rows"])
def test_a_write_that_runs_out_of_room_leaves_the_previous_checkpoint(limit, tmp_path):
    original = resource.getrlimit(resource.RLIMIT_FSIZE)
    fill_up = At(36, lambda _: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, original[1])), in_step=True)
    try:
        with pytest.raises(OSError, match=r"at step 48.*from step 32, is intact.*Free some space") as raised:
            small(SVQN, Counter()).learn(64, [ResumableCheckpoint(tmp_path, 16), fill_up])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original)
    assert raised.value.errno == errno.EFBIG and not list(tmp_path.glob(".*"))
    assert SVQN.load(tmp_path / "model.zip").num_timesteps == 32
    assert small(SVQN, Counter()).learn(64, ResumableCheckpoint(tmp_path, 16)).replay_buffer.size() == 64


@pytest.mark.parametrize("where", ["weights", "buffer"])
def test_a_bad_number_in_an_sb3_model_never_reaches_the_checkpoint(where, tmp_path):
    def spoil(model):
        (next(model.policy.parameters()).data if where == "weights" else model.replay_buffer.rewards[20:])[0] = np.nan

    with pytest.raises(ValueError, match="NaN or infinity"):
        sb3(DQN, Counter(), learning_starts=99).learn(40, [ResumableCheckpoint(tmp_path, 16), At(24, spoil)])
    assert store.saved_steps(tmp_path) == 16


@pytest.mark.parametrize("number", SIGNALS)
@pytest.mark.parametrize(("when", "saved"), [("callback", 30), ("rollout start", 28), ("env", 25)])
def test_a_signal_saves_and_exits_as_unfinished(number, when, saved, tmp_path):
    class Signalling(Counter):
        def step(self, action):
            if when == "env" and len(self.actions) == 25:
                signal.raise_signal(number)
            return super().step(action)

    handler = signal.getsignal(number)
    crashed(small(SVQN, Counter()), tmp_path / "earlier run", 0)
    send = At(saved if when != "env" else -1, lambda _: signal.raise_signal(number), in_step=when == "callback")
    with pytest.raises(SystemExit) as raised:
        small(SVQN, Signalling()).learn(64, [ResumableCheckpoint(tmp_path), send])
    assert raised.value.code == 128 + number and signal.getsignal(number) == handler and not store.is_finished(tmp_path)
    assert store.saved_steps(tmp_path) == saved
    model = small(SVQN, Counter()).learn(64, ResumableCheckpoint(tmp_path))
    assert (model.num_timesteps, model._n_updates, model.replay_buffer.size()) == (64, 11, 64)


def test_an_earlier_handler_runs_after_the_save(tmp_path):
    steps = []
    original = signal.signal(signal.SIGUSR2, lambda *_: steps.append(store.saved_steps(tmp_path)))
    with pytest.raises(SystemExit):
        small(VMOC, Counter()).learn(64, [ResumableCheckpoint(tmp_path), At(8, lambda _: signal.raise_signal(signal.SIGUSR2))])
    signal.signal(signal.SIGUSR2, original)
    assert steps == [8]


def test_every_signal_that_came_reaches_its_earlier_handler(tmp_path):
    handled, numbers = [], [signal.SIGTERM, signal.SIGUSR2]
    for number in numbers:
        signal.signal(number, lambda number, _: handled.append(number))
    with pytest.raises(SystemExit, match="143"):
        small(VMOC, Counter()).learn(
            64, [ResumableCheckpoint(tmp_path), At(8, lambda _: [*map(signal.raise_signal, numbers)])]
        )
    assert handled == numbers


@pytest.mark.parametrize("kills_the_env", [True, False])
@pytest.mark.parametrize(("name", "saved"), [("vmoc", 34), ("ppo", 32)])
def test_a_signal_ends_an_evaluation_at_once_and_the_evaluation_is_made_again(name, saved, kills_the_env, tmp_path):
    class Killed(Counter):
        def step(self, action):
            if self.episode == 3:
                assert self.time == 0
                signal.raise_signal(signal.SIGUSR2)
                if kills_the_env:
                    raise EOFError
            return super().step(action)

    def run(test_env):
        env = VecNormalize(make_vec_env(lambda: test_env(action_space=BOX)))
        evaluation = EvalCallback(env, eval_freq=9, n_eval_episodes=1, log_path=tmp_path, verbose=0)
        return ALL_MODELS[name]().learn(64, [evaluation, ResumableCheckpoint(tmp_path / "run")])

    with pytest.raises(SystemExit, match=str(128 + signal.SIGUSR2)):
        run(Killed)
    assert store.saved_steps(tmp_path / "run") == saved
    assert run(Counter)._n_updates == ALL_MODELS[name]().learn(64)._n_updates
    assert np.load(tmp_path / "evaluations.npz")["timesteps"].tolist() == [18, 36, 54]


def test_a_second_ctrl_c_does_not_wait(tmp_path):
    twice = At(8, lambda _: [signal.raise_signal(signal.SIGINT) for _ in range(2)])
    with pytest.raises(KeyboardInterrupt):
        small(VMOC, Counter()).learn(64, [ResumableCheckpoint(tmp_path), twice])
    assert store.saved_steps(tmp_path) == 0 and signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_ctrl_c_works_as_usual_after_learn_has_raised(tmp_path):
    crashed(small(VMOC, Counter()), tmp_path, 8)
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)


class Interrupt(BaseCallback):
    """For a zoo YAML: Ctrl-C at step 50, once."""

    def _on_step(self):
        if self.num_timesteps == 50 and not Path("interrupted").exists():
            Path("interrupted").touch()
            signal.raise_signal(signal.SIGINT)
        return True


YAML = """default:
  policy: MlpPolicy
  n_timesteps: 100
  learning_starts: 90
  buffer_size: 500
  gamma: 0.9
  normalize: true
  callback:
    - sb3_options.ResumableCheckpoint{}
    - test_checkpoint.Interrupt
"""


@pytest.mark.parametrize(("algo", "arguments"), [("svqn", ""), ("dqn", ": {path: kept, save_freq: 20}")])
def test_the_same_zoo_command_finishes_the_run_in_its_own_folder(algo, arguments, zoo):
    command, run = f"--algo {algo} -conf run.yml --eval-freq 30 --eval-episodes 1", Path(f"logs/{algo}/CartPole-v1_1")
    Path("run.yml").write_text(YAML.format(arguments))
    with pytest.raises(SystemExit, match="130"):
        zoo("train", command)
    assert not (run / "CartPole-v1.zip").exists()
    episodes = load_results(str(run)).l.tolist()

    Path("run.yml").write_text(YAML.format(arguments).replace("0.9", "0.8"))
    with pytest.raises(SystemExit, match=r"gamma was 0\.9 and is 0\.8"):
        zoo("train", command)
    assert "0.8" not in (run / "CartPole-v1" / "config.yml").read_text()
    assert load_results(str(run)).l.tolist() == episodes

    Path("run.yml").write_text(YAML.format(arguments))
    zoo("train", command)
    assert os.listdir(run.parent) == [run.name] and (run / "CartPole-v1.zip").exists()
    assert np.load(run / "evaluations.npz")["timesteps"].tolist() == [30, 60, 90]
    assert (
        episodes and load_results(str(run)).l.tolist()[: len(episodes)] == episodes and load_results(str(run)).l.sum() <= 100
    )


def test_the_zoo_s_command_with_a_larger_total_extends_its_run(zoo):
    block = "default: {{policy: MlpPolicy, n_timesteps: 8, n_steps: 8, gamma: {}, callback: sb3_options.ResumableCheckpoint}}"
    for gamma, total, runs in [(0.9, 16, 1), (0.9, 32, 1), (0.9, 32, 2), (0.8, 48, 3)]:
        Path("run.yml").write_text(block.format(gamma))
        zoo("train", f"--algo a2c -conf run.yml -n {total} --eval-freq -1")
        assert len(os.listdir("logs/a2c")) == runs
    model = A2C.load("logs/a2c/CartPole-v1_1/CartPole-v1.zip")
    arguments = read_record(Path("logs/a2c/CartPole-v1_1/CartPole-v1/args.yml"))
    assert (model.num_timesteps, model._n_updates, arguments["n_timesteps"], arguments["seed"]) == (32, 4, 32, model.seed)


@pytest.mark.parametrize(("saved_steps", "updates"), [(0, 28), (20, 48), (40, 60)])
def test_the_steps_in_a_saved_buffer_count_toward_the_warm_up(saved_steps, updates, zoo):
    block = "policy: MlpPolicy, learning_starts: 32, train_freq: 1, batch_size: 2"
    Path("run.yml").write_text(f"default: {{{block}, callback: [sb3_options.ResumableCheckpoint, test_checkpoint.Interrupt]}}")
    command, model = "--algo svqn -conf run.yml --eval-freq -1", "logs/svqn/CartPole-v1_{}/CartPole-v1.zip"
    zoo("train", f"{command} -n {saved_steps or 8} {'--save-replay-buffer' * bool(saved_steps)}")
    # Ctrl-C stops this one at step 50, and the same command finishes it.
    with pytest.raises(SystemExit, match="130"):
        zoo("train", f"{command} -n 60 -i {model.format(1)}")
    zoo("train", f"{command} -n 60 -i {model.format(1)}")
    first, second = (SVQN.load(model.format(run)) for run in (1, 2))
    assert (second._n_updates - first._n_updates, second.learning_starts) == (updates, 32)


def test_a_program_that_makes_its_own_manager_gets_exceptions(tmp_path):
    manager = ExperimentManager(argparse.Namespace(), "vmoc", "CartPole-v1", str(tmp_path), hyperparams={"gama": 0.9})
    with pytest.raises(ValueError, match="Did you mean 'gamma'"):
        manager.setup_experiment()


def test_each_optuna_trial_gets_its_own_checkpoint(zoo):
    Path("run.yml").write_text(YAML.format(""))
    zoo("train", "--algo svqn -conf run.yml -optimize --n-trials 2 --no-optim-plots -n 40 --eval-episodes 1")
    assert all(store.is_finished(Path(f"logs/svqn/CartPole-v1_1/trial_{number}")) for number in (0, 1))


def test_a_second_study_does_not_meet_the_first_one_s_checkpoints(zoo):
    Path("run.yml").write_text("default: {policy: MlpPolicy, callback: [sb3_options.ResumableCheckpoint: {path: saves}]}")
    for _ in range(2):
        zoo("train", "--algo svqn -conf run.yml -optimize --n-trials 1 --no-optim-plots -n 40 --eval-episodes 1")
    assert all(store.is_finished(Path(f"saves/study_{number}/trial_0")) for number in (1, 2))


def test_resuming_unpickles_nothing(tmp_path):
    crashed(MODELS["vmoc"](), tmp_path, 40)
    (tmp_path / "model.zip").unlink()
    model, found = MODELS["vmoc"](), []
    sys.addaudithook(lambda event, arguments: found.append(arguments) if event == "pickle.find_class" else None)
    crashed(model, tmp_path, 32)
    assert model.replay_buffer.size() == 16 and found == []
