"""The processor time of each interface that users call, as a ratio to its like in SB3, on a small and a large task.

python benchmarks/interfaces.py                  # all, on one thread
python benchmarks/interfaces.py predict load     # those whose name has one of these words
"""

import argparse
import io
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN, SAC, HerReplayBuffer
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv

from sb3_options import SVQN, VMOC, ResumableCheckpoint
from sb3_options.analysis import export_onnx

ROUNDS, WARM_UP, STORED_STEPS = 5, 1000, 50_000
Call = Callable[[], Any]


class Drift(gym.Env):
    """A random walk of any size, which costs next to nothing."""

    def __init__(self, n_observations: int, action_space: spaces.Space) -> None:
        self.observation_space, self.action_space = spaces.Box(-np.inf, np.inf, (n_observations,)), action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._time, self._place = 0, np.zeros(self.observation_space.shape or (), np.float32)
        return self._place, {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._time, self._place = self._time + 1, self._place + self.np_random.standard_normal(len(self._place), np.float32)
        return self._place, float(self._place[0]), False, self._time == 100, {}


#: Our algorithm, its peer, and the task.
CASES = {
    "VMOC, 8 observations": (VMOC, SAC, partial(Drift, 8, spaces.Box(-1, 1, (2,)))),
    "VMOC, 1,000": (VMOC, SAC, partial(Drift, 1000, spaces.Box(-1, 1, (20,)))),
    "SVQN, 4 actions": (SVQN, DQN, partial(Drift, 8, spaces.Discrete(4))),
    "SVQN, 10,000": (SVQN, DQN, partial(Drift, 8, spaces.Discrete(10_000))),
}


@dataclass
class Agent:
    """An algorithm on a task. Each method that :data:`INTERFACES` names prepares a call to be timed, and returns it."""

    algorithm: Any
    make_env: Callable[[], gym.Env]
    folder: Path

    @property
    def is_ours(self) -> bool:
        return self.algorithm in (VMOC, SVQN)

    def _make(self, policy: str, env: Any, **arguments: Any) -> Any:
        # DQN's batch is made as large as SVQN's 16 windows of 16 steps. SAC and VMOC keep their defaults.
        arguments |= {"batch_size": 256} if self.algorithm is DQN else {}
        return self.algorithm(
            policy, env, learning_starts=WARM_UP, buffer_size=STORED_STEPS, seed=0, device="cpu", **arguments
        )

    def _new(self, n_envs: int = 1) -> Any:
        return self._make("MlpPolicy", make_vec_env(self.make_env, n_envs))

    def _trained(self) -> Any:
        return self._new().learn(WARM_UP + 8)

    def _filled(self) -> Any:
        model = self._new(50)
        model.learning_starts = 2 * STORED_STEPS
        model.learn(STORED_STEPS).save_replay_buffer(self.folder / "buffer")
        return model

    def construction(self) -> Call:
        return self._new

    def predict(self, n_envs: int) -> Call:
        model = self._trained()
        observations = np.stack([model.observation_space.sample() for _ in range(n_envs)])
        return lambda: [model.predict(observations, deterministic=True) for _ in range(20)]

    def learn(self, n_envs: int = 1, with_goals: bool = False) -> Call:
        goals = BitFlippingEnv(8, continuous=self.algorithm in (VMOC, SAC))
        model = self._make("MultiInputPolicy", goals, replay_buffer_class=HerReplayBuffer) if with_goals else self._new(n_envs)
        model.learn(WARM_UP + 240 * n_envs)
        return partial(model.learn, 40 * n_envs, reset_num_timesteps=False)

    def demonstrations(self) -> Call:
        """SB3's like is a call of its buffer's ``add`` for each step."""
        model, env = self._new(), self.make_env()
        observations = np.stack([env.observation_space.sample() for _ in range(101)])
        actions, rewards, ends = np.stack([env.action_space.sample() for _ in range(100)]), np.ones(100), np.arange(100) == 99
        if self.is_ours:
            episode = {"observations": observations, "actions": actions, "rewards": rewards, "terminations": ends}
            return partial(model.add_demonstrations, [episode] * 50)
        steps = list(
            zip(*(part[:, None] for part in (observations[:-1], observations[1:], actions, rewards, ends)), strict=True)
        )
        return lambda: [model.replay_buffer.add(*step, [{}]) for step in steps * 50]

    def save(self) -> Call:
        model = self._trained()
        return lambda: model.save(io.BytesIO())

    def load(self) -> Call:
        self._trained().save(self.folder / "model")
        return partial(self.algorithm.load, self.folder / "model", device="cpu")

    def buffer(self, method: str) -> Call:
        return partial(getattr(self._filled(), method), self.folder / "buffer")

    def checkpoint(self) -> Call:
        """One step, and a first checkpoint of a full buffer. SB3's like is its ``CheckpointCallback``."""
        model = self._filled()
        make = ResumableCheckpoint if self.is_ours else partial(CheckpointCallback, 1, save_replay_buffer=True)
        return lambda: model.learn(1, make(tempfile.mkdtemp(dir=self.folder)), reset_num_timesteps=False)

    def onnx(self) -> Call:
        """SB3's like is torch's export of the policy."""
        model, file = self._trained(), self.folder / "policy.onnx"
        if self.is_ours:
            return partial(export_onnx, model, file)
        observation = model.policy.obs_to_tensor(model.observation_space.sample())[0]
        # Torch cannot export a distribution that checks its arguments.
        unchecked = patch.object(th.distributions.Distribution, "_validate_args", False)
        return partial(unchecked(th.onnx.export), model.policy.eval(), (observation, True), file, verbose=False)


INTERFACES: dict[str, Callable[[Agent], Call]] = {
    "Construction": Agent.construction,
    "`predict`, 1 env": partial(Agent.predict, n_envs=1),
    "`predict`, 256 envs": partial(Agent.predict, n_envs=256),
    "`learn`, 1 env": Agent.learn,
    "`learn`, 64 envs": partial(Agent.learn, n_envs=64),
    "`learn` with HER, on 8 bits": partial(Agent.learn, with_goals=True),
    "`add_demonstrations`, 5,000 steps": Agent.demonstrations,
    "`save`": Agent.save,
    "`load`": Agent.load,
    "`save_replay_buffer`": partial(Agent.buffer, method="save_replay_buffer"),
    "`load_replay_buffer`": partial(Agent.buffer, method="load_replay_buffer"),
    "A first checkpoint": Agent.checkpoint,
    "`export_onnx`": Agent.onnx,
}


def _processor_time() -> float:
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def compare(ours: Call, peers: Call, *, rounds: int = ROUNDS) -> str:
    """The median ratio over rounds in which the two take turns, and our milliseconds."""
    seconds = np.zeros((rounds, 2))
    for index in np.ndindex(seconds.shape):
        started = _processor_time()
        (ours, peers)[index[1]]()
        seconds[index] = _processor_time() - started
    return f"{np.median(seconds[:, 0] / seconds[:, 1]):.2f} ({1000 * np.median(seconds[:, 0]):,.0f} ms)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", default=[""])
    words = parser.parse_args().words
    th.set_num_threads(1)
    with tempfile.TemporaryDirectory() as root:
        print(f"| Interface | {' | '.join(CASES)} |\n{'|---' * (len(CASES) + 1)}|")
        for name, prepare in INTERFACES.items():
            if any(word in name for word in words):
                cells = [
                    compare(*(prepare(Agent(algorithm, make_env, Path(tempfile.mkdtemp(dir=root)))) for algorithm in both))
                    for *both, make_env in CASES.values()
                ]
                print(f"| {name} | {' | '.join(cells)} |", flush=True)
        train = f"-m rl_zoo3.train --env Pendulum-v1 -n 1 --eval-freq -1 -f {root} --algo".split()
        commands = {
            "`import`": (["-c", "import sb3_options"], ["-c", "import stable_baselines3"]),
            "The zoo's start-up": ([*train, "vmoc"], [*train, "sac"]),
        }
        for name, both in commands.items():
            if any(word in name for word in words):
                calls = (partial(subprocess.run, [sys.executable, *one], check=True, capture_output=True) for one in both)
                print(f"| {name} | {compare(next(calls), next(calls), rounds=3)} | | | |")


if __name__ == "__main__":
    main()
