"""Resident memory: of a full buffer of frames, and of a run whose buffer is full.

python benchmarks/memory.py buffer --algo svqn --env FlickeringDoubleDunk-v0 --frames 1000000
python benchmarks/memory.py run --algo vmoc
"""

import argparse
import tempfile
from typing import Any

import gymnasium as gym
import numpy as np
import psutil
import rl_zoo3
import torch as th
from stable_baselines3.common.callbacks import BaseCallback

import zoo_plugin
from sb3_options import ResumableCheckpoint

#: About the shortest that the four games' episodes get. Each episode keeps one more frame, its last.
EPISODE_LENGTH = 500
#: So many frames of random play are stored again and again. Each copy is compressed by itself.
PLAYED_FRAMES = 5000


def resident() -> int:
    """Resident bytes, less the pages of files such as libraries, which the kernel drops and reloads as it likes."""
    memory = psutil.Process().memory_info()
    return memory.rss - getattr(memory, "shared", 0)


def measure_buffer(algo: str, env_id: str, frames: int) -> None:
    algorithm: Any = rl_zoo3.ALGOS[algo]
    model = algorithm("CnnPolicy", env_id, buffer_size=frames, seed=0)
    images = [model.env.reset(), *(model.env.step([model.action_space.sample()])[0] for _ in range(PLAYED_FRAMES - 1))]
    state = tuple(part + 1 for part in model.policy.initial_state(1))
    before = resident()
    for step in range(frames):
        done = np.array([(step + 1) % EPISODE_LENGTH == 0])
        pair = images[step % PLAYED_FRAMES], images[(step + 1) % PLAYED_FRAMES]
        model.replay_buffer.add(*pair, np.ones(1), np.ones(1), done, [{}], state)
    print(f"{algo}: {frames:,} frames take {(resident() - before) / 1e9:.3f} GB")


class ReportMemory(BaseCallback):
    def _on_step(self) -> bool:
        if self.num_timesteps % 20_000 == 0:
            print(f"step {self.num_timesteps:,}: {resident() / 1e6:.1f} MB", flush=True)
        return True


def measure_run(algo: str) -> None:
    """200,000 steps after the buffer has filled, with checkpoints, and an update every 64 steps."""
    algorithm: Any = rl_zoo3.ALGOS[algo]
    model = algorithm("MlpPolicy", gym.make("CartPole-v1"), buffer_size=20_000, train_freq=64, seed=0)
    with tempfile.TemporaryDirectory() as folder:
        model.learn(220_000, [ResumableCheckpoint(folder, 5000), ReportMemory()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["buffer", "run"])
    parser.add_argument("--algo", default="svqn")
    parser.add_argument("--env", default="FlickeringPong-v0", help="whose frames fill the buffer")
    parser.add_argument("--frames", type=int, default=100_000)
    args = parser.parse_args()
    th.set_num_threads(1)
    zoo_plugin.register()
    if args.what == "buffer":
        measure_buffer(args.algo, args.env, args.frames)
    else:
        measure_run(args.algo)


if __name__ == "__main__":
    main()
