"""Checkpoints against real processes, real signals and a real full disk."""

import errno
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import kills
from helpers import At, Counter, small
from sb3_options import SVQN, ResumableCheckpoint
from sb3_options.checkpoint import store


def test_a_run_killed_again_and_again_keeps_every_checkpointed_transition(tmp_path):
    outcome = kills.survive(tmp_path, kills=6, steps=1400)
    assert (outcome.model.num_timesteps, outcome.model._n_updates, outcome.exact_resumptions) == (1400, 100, 6)
    np.testing.assert_array_equal(kills.stored_transitions(outcome.model), outcome.journal)
    assert not list(tmp_path.glob("checkpoint/.*"))


SCRIPT = """
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv
from sb3_options import SVQN, ResumableCheckpoint

env = make_vec_env("CartPole-v1", 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"})
SVQN("MlpPolicy", env, learning_starts=20).learn(1e9, ResumableCheckpoint("run", save_freq=1e8))
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_the_whole_job_saves_though_it_kills_the_workers(number, tmp_path):
    def hear_ctrl_c():
        # A shell starts background jobs, such as a CI run, with it ignored.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    job = subprocess.Popen([sys.executable, "-c", SCRIPT], cwd=tmp_path, start_new_session=True, preexec_fn=hear_ctrl_c)
    try:
        while not store.exists(tmp_path / "run"):
            assert job.poll() is None
            time.sleep(0.1)
        with pytest.raises(ValueError, match="Another run is using"):
            small(SVQN, Counter()).learn(8, ResumableCheckpoint(tmp_path / "run"))
        time.sleep(1)
        os.killpg(job.pid, number)
        assert job.wait(60) == 128 + number
    finally:
        job.kill()
    assert store.saved_steps(tmp_path / "run") > 0


DOOM_SCRIPT = """
import os, signal, sys
import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import EvalCallback
from sb3_options import ResumableCheckpoint

class SignalsTheJob(gym.Wrapper):
    def step(self, action):
        os.killpg(0, signal.SIGUSR2)
        for _ in range(100):
            result = self.env.step(action)
        return result

signal.signal(signal.SIGUSR2, lambda *_: print("requeued"))
evaluation = EvalCallback(SignalsTheJob(gym.make("DoomHealthGather-v0")), eval_freq=6, warn=False)
model = PPO("MultiInputPolicy", "DoomHealthGather-v0", n_steps=4, batch_size=4, n_epochs=1)
model.learn(100, [ResumableCheckpoint("run"), evaluation])
"""


def test_a_signal_that_kills_doom_s_engine_during_an_evaluation_saves_and_requeues(tmp_path):
    job = subprocess.run(
        [sys.executable, "-c", DOOM_SCRIPT], cwd=tmp_path, start_new_session=True, capture_output=True, text=True, timeout=120
    )
    assert (job.returncode, job.stdout.split()[-1:]) == (128 + signal.SIGUSR2, ["requeued"]), job.stderr
    assert store.saved_steps(tmp_path / "run") == 4


@pytest.fixture
def tiny_disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", tmp_path], capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_full_disk_leaves_the_previous_checkpoint_loadable(tiny_disk):
    def fill(_):
        disk = os.statvfs(tiny_disk)
        (tiny_disk / "ballast").write_bytes(bytes(disk.f_bavail * disk.f_frsize - 16_384))

    with pytest.raises(OSError, match=r"No space left on device\. The previous one, from step 32, is intact") as raised:
        small(SVQN, Counter()).learn(64, [ResumableCheckpoint(tiny_disk, 16), At(36, fill)])
    assert raised.value.errno == errno.ENOSPC
    (tiny_disk / "ballast").unlink()
    model = small(SVQN, Counter()).learn(64, ResumableCheckpoint(tiny_disk, 16))
    assert model.replay_buffer.size() == 64 and len(model.env.get_attr("actions")[0]) == 32
