"""Running the ``sb3-options`` command in tests."""

import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import rl_zoo3

import zoo_plugin
from sb3_options.checkpoint import store
from zoo_plugin import cli
from zoo_plugin.sweep import local, worker

zoo_plugin.register()

TINY = "-params learning_starts:100 batch_size:8 train_freq:20 policy_kwargs:dict(net_arch=[8])"
FORMAT_1 = Path(__file__).parent / "fixtures/v1/sweep"
#: The command that wrote it.
FORMAT_1_SWEEP = (
    "sweep --env CartPole-v1 -n 64 --eval-freq 16 --eval-episodes 1 --checkpoint-freq 16"
    " --variant 'small=vmoc -params learning_starts:20 batch_size:4 train_freq:4 buffer_size:100"
    " policy_kwargs:dict(net_arch=dict(pi=[4],qf=[4],option_pi=[4],option_qf=[4]),embedding_dim=2)'"
    " --variant 'peer=ppo -params n_envs:1 n_steps:16 batch_size:16 n_epochs:1 policy_kwargs:dict(net_arch=[4])'"
)


def command(text):
    cli.main(shlex.split(text))


def start(text, cwd, **options):
    code = "from zoo_plugin.cli import main; main()"
    return subprocess.Popen(
        [sys.executable, "-c", code, *shlex.split(text)], cwd=cwd, stderr=subprocess.PIPE, text=True, **options
    )


def wait_for(condition, process, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.02)


def saved_steps(folder):
    return store.saved_steps(folder / "checkpoint")


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def in_process(here, monkeypatch):
    """Has a sweep's runs work in this process, which spares each the start of Python."""

    def run_locally(waiting, jobs, ended):
        for folder in waiting:
            worker.work(folder.path)
            ended(folder)

    monkeypatch.setattr(local, "run_locally", run_locally)
    # A worker leaves these changed.
    monkeypatch.setattr("rl_zoo3.train.ExperimentManager", rl_zoo3.train.ExperimentManager)
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "orig_argv", [])
    handler = signal.getsignal(signal.SIGINT)
    yield
    signal.signal(signal.SIGINT, handler)
