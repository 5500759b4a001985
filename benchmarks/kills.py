"""Kills a checkpointed run with SIGKILL again and again, and checks what it ends with against the env's own journal.

python benchmarks/kills.py --kills 20 --steps 8000
"""

import argparse
import multiprocessing
import random
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import popgym  # noqa: F401
import torch as th
from stable_baselines3.common.env_util import make_vec_env

from sb3_options import SVQN, ResumableCheckpoint, evaluate_policy
from sb3_options.checkpoint import store

ENV = "popgym-RepeatPreviousEasy-v0"
#: The numbers in a journal's record: the observation, the action, the reward and the next observation.
RECORD = 4


class Journal(gym.Wrapper):
    """Writes each transition straight to a file."""

    def __init__(self, path: Path) -> None:
        super().__init__(gym.make(ENV, disable_env_checker=True))
        self._file = path.open("wb", buffering=0)

    def reset(self, **kwargs: Any) -> Any:
        self._observation, info = self.env.reset(**kwargs)
        return self._observation, info

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._file.write(np.array([self._observation, action, result[1], result[0]], np.float32).tobytes())
        self._observation = result[0]
        return result


def train(folder: Path, attempt: int, steps: int) -> SVQN:
    th.set_num_threads(1)
    model = SVQN("MlpPolicy", Journal(folder / f"journal-{attempt}"), seed=0, device="cpu")
    return model.learn(steps, ResumableCheckpoint(folder / "checkpoint", save_freq=100))


def saved_step(folder: Path) -> int:
    checkpoint = folder / "checkpoint"
    return store.read(checkpoint)["model"]["counters"]["num_timesteps"] if store.exists(checkpoint) else 0


def stored_transitions(model: SVQN) -> np.ndarray:
    buffer: Any = model.replay_buffer
    rows = np.arange(buffer.size())
    batch = buffer.windows(rows, np.zeros_like(rows))
    return np.stack([batch.observations[0], batch.actions[0, :, 0], batch.rewards[0], batch.observations[1]], axis=1)


class Outcome(NamedTuple):
    model: SVQN
    #: What the env did, less the steps between a checkpoint and the kill after it.
    journal: np.ndarray
    kills_during_a_save: int


def _kill_when(process: Any, condition: Callable[[], bool]) -> None:
    while not condition():
        if not process.is_alive():
            raise RuntimeError(f"The run ended by itself, with status {process.exitcode}. Give it more steps.")
        time.sleep(0.0005)
    process.kill()
    process.join()


def survive(folder: Path, kills: int, steps: int, seed: int = 0) -> Outcome:
    """Every second kill waits for a save to begin. The others come at random steps."""
    context, generator = multiprocessing.get_context("forkserver"), random.Random(seed)
    context.set_forkserver_preload(["sb3_options", "popgym", "torch._dynamo"])
    starts, during_a_save = [0], 0
    for attempt, target in enumerate(sorted(generator.sample(range(1, int(0.8 * steps)), kills))):
        journal, earlier = folder / f"journal-{attempt}", set(folder.glob("checkpoint/.*.partial"))

        def saving(earlier: set[Path] = earlier) -> bool:
            return bool(set(folder.glob("checkpoint/.*.partial")) - earlier)

        def due(journal: Path = journal, target: int = target, wait_for_save: bool = attempt % 2 == 1) -> bool:
            reached = journal.exists() and starts[-1] + journal.stat().st_size // (4 * RECORD) >= target
            return reached and (not wait_for_save or saving())

        process = context.Process(target=train, args=(folder, attempt, steps))
        process.start()
        _kill_when(process, due)
        during_a_save += saving()
        starts.append(saved_step(folder))
    model = train(folder, kills, steps)
    journals = [np.fromfile(folder / f"journal-{attempt}", np.float32).reshape(-1, RECORD) for attempt in range(kills + 1)]
    kept = [journal[:count] for journal, count in zip(journals, np.diff([*starts, steps]), strict=True)]
    return Outcome(model, np.concatenate(kept), during_a_save)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--steps", type=int, default=8000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as killed, tempfile.TemporaryDirectory() as whole:
        outcome, uninterrupted = survive(Path(killed), args.kills, args.steps), train(Path(whole), 0, args.steps)
    print(f"{args.kills} kills, {outcome.kills_during_a_save} of them during a save")
    print(f"Buffer equals the env's journal: {np.array_equal(stored_transitions(outcome.model), outcome.journal)}")
    for name, model in (("killed", outcome.model), ("uninterrupted", uninterrupted)):
        score = evaluate_policy(model, make_vec_env(lambda: gym.make(ENV, disable_env_checker=True), seed=100), 20)[0]
        print(f"{name}: {model.num_timesteps} steps, {model._n_updates} updates, return {score:.3f}")


if __name__ == "__main__":
    main()
