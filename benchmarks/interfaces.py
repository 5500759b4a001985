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
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN, SAC, HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv

from sb3_options import SVQN, VMOC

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


def interfaces(algorithm: Any, make_env: Callable[[], gym.Env], folder: Path) -> Iterator[tuple[str, Callable[[], Call]]]:
    """Each interface's name, and a function that prepares the call to be timed."""
    # DQN's batch is made as large as SVQN's 16 windows of 16 steps. SAC and VMOC keep their defaults.
    settings = {"learning_starts": WARM_UP, "buffer_size": STORED_STEPS} | ({"batch_size": 256} if algorithm is DQN else {})

    def build(n_envs: int = 1) -> Any:
        return algorithm("MlpPolicy", make_vec_env(make_env, n_envs), seed=0, device="cpu", **settings)

    def learning(model: Any) -> Call:
        model.learn(WARM_UP + 240 * model.n_envs)
        return partial(model.learn, 40 * model.n_envs, reset_num_timesteps=False)

    def predicting(n_envs: int) -> Call:
        model = build().learn(WARM_UP + 8)
        observations = np.stack([model.observation_space.sample() for _ in range(n_envs)])
        return lambda: [model.predict(observations, deterministic=True) for _ in range(20)]

    def loading() -> Call:
        build().learn(WARM_UP + 8).save(folder / "model")
        return partial(algorithm.load, folder / "model", device="cpu")

    def with_full_buffer() -> Any:
        model = build(50)
        model.learning_starts = STORED_STEPS
        model.learn(STORED_STEPS).save_replay_buffer(folder / "buffer")
        return model

    def with_goals() -> Any:
        env = BitFlippingEnv(8, continuous=algorithm in (VMOC, SAC))
        return algorithm("MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer, seed=0, device="cpu", **settings)

    yield "Construction", lambda: build
    yield "`predict`, 1 env", partial(predicting, 1)
    yield "`predict`, 256 envs", partial(predicting, 256)
    yield "`learn`, 1 env", lambda: learning(build())
    yield "`learn`, 64 envs", lambda: learning(build(64))
    yield "`learn` with HER, on 8 bits", lambda: learning(with_goals())
    yield "`save`", lambda: partial(lambda model: model.save(io.BytesIO()), build().learn(WARM_UP + 8))
    yield "`load`", loading
    yield "`save_replay_buffer`", lambda: partial(with_full_buffer().save_replay_buffer, folder / "buffer")
    yield "`load_replay_buffer`", lambda: partial(with_full_buffer().load_replay_buffer, folder / "buffer")


def _processor_time() -> float:
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def compare(ours: Call, peers: Call, rounds: int = ROUNDS) -> str:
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
        pairs = [
            [interfaces(one, make_env, Path(tempfile.mkdtemp(dir=root))) for one in both] for *both, make_env in CASES.values()
        ]
        print(f"| Interface | {' | '.join(CASES)} |\n{'|---' * (len(CASES) + 1)}|")
        for row in zip(*(zip(*pair, strict=True) for pair in pairs), strict=True):
            name = row[0][0][0]
            if any(word in name for word in words):
                print(f"| {name} | {' | '.join(compare(ours(), peers()) for (_, ours), (_, peers) in row)} |", flush=True)
        train = f"-m rl_zoo3.train --env Pendulum-v1 -n 1 --eval-freq -1 -f {root} --algo".split()
        commands = {
            "`import`": (["-c", "import sb3_options"], ["-c", "import stable_baselines3"]),
            "The zoo's start-up": ([*train, "vmoc"], [*train, "sac"]),
        }
        for name, both in commands.items():
            if any(word in name for word in words):
                calls = (partial(subprocess.run, [sys.executable, *one], check=True, capture_output=True) for one in both)
                print(f"| {name} | {compare(next(calls), next(calls), 3)} | | | |")


if __name__ == "__main__":
    main()
