"""Kills checkpointed runs with SIGKILL again and again, and checks what each ends with against its env's own journal.

python benchmarks/kills.py --kills 100 --steps 8000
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
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

from sb3_options import SVQN, VMOC, ResumableCheckpoint, evaluate_policy
from sb3_options.checkpoint import store

#: Each algorithm's class, env and settings. VMOC and PPO have no memory, so they get a task that needs none.
CASES: dict[str, tuple[Any, str, dict[str, Any]]] = {
    "vmoc": (VMOC, "CartPole-v1", {"train_freq": 4, "policy_kwargs": {"net_arch": [64, 64]}}),
    "svqn": (SVQN, "popgym-RepeatPreviousEasy-v0", {}),
    "ppo": (PPO, "CartPole-v1", {"n_steps": 100, "batch_size": 50}),
}
#: The numbers in a journal's record: the observation's first entry, the action, the reward, and the next observation's.
RECORD = 4


class Journal(gym.Wrapper):
    """Writes each transition straight to a file."""

    def __init__(self, env_id: str, path: Path) -> None:
        super().__init__(gym.make(env_id, disable_env_checker=True))
        self._file = path.open("wb", buffering=0)

    def reset(self, **kwargs: Any) -> Any:
        self._observation, info = self.env.reset(**kwargs)
        return self._observation, info

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        record = [np.ravel(self._observation)[0], action, result[1], np.ravel(result[0])[0]]
        self._file.write(np.array(record, np.float32).tobytes())
        self._observation = result[0]
        return result


class WeightLog(BaseCallback):
    """Appends the step and a sum over the weights to a file, before each rollout."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._file = path.open("wb", buffering=0)

    def _on_rollout_start(self) -> None:
        total = sum(parameter.detach().double().abs().sum().item() for parameter in self.model.policy.parameters())
        self._file.write(np.array([self.model.num_timesteps, total]).tobytes())

    def _on_step(self) -> bool:
        return True


def train(folder: Path, attempt: int, steps: int, name: str = "svqn") -> Any:
    th.set_num_threads(1)
    algorithm, env_id, settings = CASES[name]
    model = algorithm("MlpPolicy", Journal(env_id, folder / f"journal-{attempt}"), seed=0, device="cpu", **settings)
    checkpoint = ResumableCheckpoint(folder / "checkpoint", save_freq=100)
    return model.learn(steps, [WeightLog(folder / f"weights-{attempt}"), checkpoint])


def saved_step(folder: Path) -> int:
    return store.saved_steps(folder / "checkpoint")


def stored_transitions(model: Any) -> np.ndarray:
    """An off-policy model's buffer, as a journal's records."""
    buffer = model.replay_buffer
    rows = np.arange(buffer.size())
    following = [buffer.final_frames.get((row, 0)) for row in rows]
    observations = buffer.observations[:, 0].reshape(buffer.buffer_size, -1)[:, 0]
    next_observations = [
        observations[row + 1] if final is None else np.ravel(*final.values())[0] for row, final in enumerate(following)
    ]
    columns = [observations[rows], buffer.actions[rows, 0].ravel(), buffer.rewards[rows, 0], next_observations]
    return np.stack(columns, axis=1).astype(np.float32)


class Outcome(NamedTuple):
    model: Any
    #: What the env did, less the steps between a checkpoint and the kill after it.
    journal: np.ndarray
    kills_during_a_save: int
    #: The kills after which the run went on with the very weights that it had had at that step.
    exact_resumptions: int


def _kill_when(process: Any, condition: Callable[[], bool]) -> None:
    while not condition():
        if not process.is_alive():
            raise RuntimeError(f"The run ended by itself, with status {process.exitcode}. Give it more steps.")
        time.sleep(0.0005)
    process.kill()
    process.join()


def _exact_resumptions(folder: Path, starts: list[int]) -> int:
    weights_at: dict[float, float] = {}
    count = 0
    for attempt, start in enumerate(starts):
        log = np.fromfile(folder / f"weights-{attempt}").reshape(-1, 2)
        count += attempt > 0 and log[0].tolist() == [start, weights_at.get(start)]
        weights_at.update(zip(*log.T.tolist(), strict=True))
    return count


def survive(folder: Path, kills: int, steps: int, seed: int = 0, name: str = "svqn") -> Outcome:
    """Every second kill waits for a save to begin. The others come at random steps."""
    context, generator = multiprocessing.get_context("forkserver"), random.Random(seed)
    context.set_forkserver_preload(["sb3_options", "popgym", "torch._dynamo"])
    starts, during_a_save = [0], 0
    for attempt, target in enumerate(sorted(generator.sample(range(1, int(0.8 * steps)), kills))):
        journal, earlier = folder / f"journal-{attempt}", set(folder.glob("checkpoint/.*.partial"))

        def saving(earlier: set[Path] = earlier) -> bool:
            return bool(set(folder.glob("checkpoint/.*.partial")) - earlier)

        def due(journal: Path = journal, target: int = target, wait_for_save: bool = attempt % 2 == 1) -> bool:
            taken = journal.stat().st_size // (4 * RECORD) if journal.exists() else 0
            return taken > 0 and starts[-1] + taken >= target and (not wait_for_save or saving())

        process = context.Process(target=train, args=(folder, attempt, steps, name))
        process.start()
        _kill_when(process, due)
        during_a_save += saving()
        starts.append(saved_step(folder))
    model = train(folder, kills, steps, name)
    journals = [np.fromfile(folder / f"journal-{attempt}", np.float32).reshape(-1, RECORD) for attempt in range(kills + 1)]
    kept = [journal[:count] for journal, count in zip(journals, np.diff([*starts, steps]), strict=True)]
    return Outcome(model, np.concatenate(kept), during_a_save, _exact_resumptions(folder, starts))


def _measure(name: str, kills: int, steps: int) -> int:
    """Print how one algorithm fares, and return the kills that it survived."""
    with tempfile.TemporaryDirectory() as killed, tempfile.TemporaryDirectory() as whole:
        outcome, uninterrupted = survive(Path(killed), kills, steps, name=name), train(Path(whole), 0, steps, name)
    print(f"{name}: {kills} kills, {outcome.kills_during_a_save} of them during a save")
    print(f"  Resumed with the saved step's weights: {outcome.exact_resumptions}")
    is_whole = (outcome.model.num_timesteps, outcome.model._n_updates) == (steps, uninterrupted._n_updates)
    if hasattr(outcome.model, "replay_buffer"):
        matches = np.array_equal(stored_transitions(outcome.model), outcome.journal)
        print(f"  Buffer equals the env's journal: {matches}")
        is_whole &= matches
    for label, model in (("killed", outcome.model), ("uninterrupted", uninterrupted)):
        env = make_vec_env(lambda: gym.make(CASES[name][1], disable_env_checker=True), seed=100)
        score = evaluate_policy(model, env, 20)[0]
        print(f"  {label}: {model.num_timesteps} steps, {model._n_updates} updates, return {score:.3f}")
    return outcome.exact_resumptions if is_whole else 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=100, help="spread over the algorithms")
    parser.add_argument("--steps", type=int, default=8000, help="for each algorithm; a multiple of 100")
    parser.add_argument("--algo", nargs="+", choices=CASES, default=list(CASES))
    args = parser.parse_args()
    shares = map(len, np.array_split(range(args.kills), len(args.algo)))
    survived = sum(_measure(name, kills, args.steps) for name, kills in zip(args.algo, shares, strict=True))
    print(f"Survived {survived} kills of {args.kills}")
    raise SystemExit(survived < args.kills)


if __name__ == "__main__":
    main()
