"""Steps and seconds, from the start of Python, until the zoo's training reaches a score.

python benchmarks/time_to_score.py cheetah cartpole repeat    # run the seeds that the results file lacks, then summarise

The two algorithms of a seed share one core, which the system hands back and forth, and each is charged its own processor time.
That is the wall-clock time that it would take alone, and drifts in the machine's speed fall on both.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import rl_zoo3.train
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.callbacks import EvalCallback

import results_file
from sb3_options.support.files import atomic_write


class Race(NamedTuple):
    env: str
    score: float
    #: Each side's arguments for the zoo, with the most steps that it gets.
    ours: str
    peer: str
    options: str
    #: The peer is stopped once it has taken this many times as long as we did.
    patience: float


RACES = {
    "cheetah": Race(
        "HalfCheetah-v5",
        3500,
        "vmoc -n 80000 -params learning_starts:1000",
        "sac -conf sac-mujoco -n 80000",
        "--eval-freq 2000 --eval-episodes 2",
        3,
    ),
    "cartpole": Race("CartPoleNoVel-v1", 475, "svqn", "ppo_lstm", "--eval-freq 2000 --eval-episodes 5", 4),
    "repeat": Race(
        "popgym-RepeatPreviousEasy-v0", 0.95, "svqn", "ppo_lstm -conf ppo_lstm-small", "--eval-freq 1000 --eval-episodes 10", 4
    ),
}


def train_until(score: float, result: Path, arguments: list[str]) -> None:
    """Run the zoo, and stop at the first evaluation with that score. Evaluations are not charged."""
    evaluating = 0.0
    evaluate = EvalCallback._on_step

    def timed(callback: EvalCallback) -> bool:
        nonlocal evaluating
        if callback.n_calls % callback.eval_freq:
            return True
        started = time.process_time()
        evaluate(callback)
        reached = bool(callback.last_mean_reward >= score)
        state = {"reached": reached, "steps": callback.num_timesteps, "seconds": round(started - evaluating)}
        with atomic_write(result) as file:
            file.write(json.dumps(state | {"return": round(callback.last_mean_reward, 2)}).encode())
        evaluating += time.process_time() - started
        return not reached

    EvalCallback._on_step = timed  # type: ignore[method-assign, assignment]
    ExperimentManager.save_trained_model = lambda *_: None  # type: ignore[method-assign]
    sys.argv = ["train.py", *arguments]
    rl_zoo3.train.train()


def _seconds(folder: str, side: str) -> float:
    """At that side's last evaluation."""
    return json.loads(Path(folder, side).read_text())["seconds"] if Path(folder, side).exists() else 0


def run(name: str, seed: int) -> dict[str, Any]:
    race = RACES[name]
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as folder:
        processes = []
        for side in ("ours", "peer"):
            zoo = f"--algo {getattr(race, side)} --env {race.env} --seed {seed} --num-threads 1 --device cpu {race.options}"
            command = [sys.executable, __file__, "--child", str(race.score), f"{folder}/{side}", *zoo.split(), "-f", folder]
            processes.append(subprocess.Popen(command, stdout=subprocess.DEVNULL))
        ours, peer = processes
        failed = ours.wait()
        while not failed and peer.poll() is None and _seconds(folder, "peer") < race.patience * _seconds(folder, "ours"):
            time.sleep(1)
        failed = failed or peer.poll() or 0
        peer.kill()
        peer.wait()
        if failed:
            raise SystemExit(f"error: The zoo ended with status {failed} in {name}, seed {seed}.")
        return {side: json.loads(Path(folder, side).read_text()) for side in ("ours", "peer")}


def print_table(rows: list[dict[str, Any]]) -> None:
    print("| Task | Score | Algorithm | Steps, each seed | Seconds, each seed | Mean seconds |\n|---|---|---|---|---|---|")
    for name, race in RACES.items():
        for side in ("ours", "peer"):
            if runs := [row[side] for row in sorted(rows, key=lambda row: row["seed"]) if row["case"] == name]:
                each = [
                    "; ".join(f"{'over ' * (not run['reached'])}{run[key]:,}" for run in runs) for key in ("steps", "seconds")
                ]
                mean = f"{'over ' * (not all(run['reached'] for run in runs))}{np.mean([run['seconds'] for run in runs]):,.0f}"
                print(f"| {race.env} | {race.score:,} | `{getattr(race, side).split()[0]}` | {each[0]} | {each[1]} | {mean} |")


def main() -> None:
    if sys.argv[1:2] == ["--child"]:
        train_until(float(sys.argv[2]), Path(sys.argv[3]), sys.argv[4:])
        return
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("races", nargs="*", help=", ".join(RACES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--results", type=Path, default=results_file.FOLDER / "time_to_score.jsonl")
    args = parser.parse_args()
    if unknown := set(args.races) - set(RACES):
        parser.error(f"unknown races {sorted(unknown)}; choose from {list(RACES)}")
    results_file.fill(args.results, args.races, args.seeds, run)
    print_table(results_file.read(args.results))


if __name__ == "__main__":
    main()
