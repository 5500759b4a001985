"""Running the ``sb3-options`` command in tests."""

import shlex
import subprocess
import sys
import time

import zoo_plugin
from helpers import VERSION_1
from sb3_options.checkpoint import store
from zoo_plugin import cli

zoo_plugin.register()

TINY = "-params learning_starts:100 batch_size:8 train_freq:20 policy_kwargs:dict(net_arch=[8])"
FORMAT_1 = VERSION_1 / "sweep"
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
