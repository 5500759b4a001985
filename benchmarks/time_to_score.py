"""Steps and seconds, from the start of Python, until the zoo's training reaches a score.

python benchmarks/time_to_score.py walker pendulum repeat    # run the seeds that the results file lacks

The algorithms of a seed share one core, which the system hands back and forth, and each is charged its own processor time.
That is the wall-clock time that it would take alone, and drifts in the machine's speed fall on all.
SBX takes part if `pip install sbx-rl` has been run.
"""

import argparse
import contextlib
import importlib.util
import json
import math
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import rl_zoo3.train
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.utils import safe_mean

import results_file
from sb3_options.support.files import atomic_write


class Race(NamedTuple):
    env: str
    score: float
    #: Each side's arguments for the zoo. Ours comes first.
    sides: dict[str, str]
    options: str


#: A peer is stopped once it has taken this many times as long as we did.
PATIENCE = 5
#: The steps between two reports of a side's time. Every evaluation falls on one.
REPORT_INTERVAL = 100
#: The zoo has no blocks for the v5 tasks. These are its settings for v4, but CrossQ keeps its own, narrower critics.
ON_MUJOCO = {
    "VMOC": "vmoc",
    "SAC": "sac -conf sac-mujoco",
    "PPO": "ppo -conf ppo-mujoco",
    "CrossQ": "crossq -conf sac-mujoco -params learning_starts:5000",
    **({"SBX's SAC": "sbx -conf sac-mujoco"} if importlib.util.find_spec("sbx") else {}),
}
POPGYM_PEER = f"ppo_lstm -conf {shlex.quote(str(Path(__file__).resolve().with_name('ppo_lstm-popgym.yml')))}"
RACES = {
    "cheetah": Race("HalfCheetah-v5", 5000, ON_MUJOCO, "--eval-freq 2000 --eval-episodes 2"),
    "walker": Race("Walker2d-v5", 2500, ON_MUJOCO, "--eval-freq 2000 --eval-episodes 3"),
    "pendulum": Race(
        "PendulumNoVel-v1", -200, {"SVQN": "svqn", "RecurrentPPO": "ppo_lstm"}, "--eval-freq 1000 --eval-episodes 20"
    ),
    "repeat": Race(
        "popgym-RepeatPreviousEasy-v0",
        0.95,
        {"SVQN": "svqn", "RecurrentPPO": POPGYM_PEER},
        "--eval-freq 1000 --eval-episodes 10",
    ),
}


def train_until(score: float, result: Path, arguments: list[str]) -> None:
    """Run the zoo, and stop at the first evaluation with that score. Evaluations are not charged."""
    evaluating = 0.0
    evaluate = EvalCallback._on_step

    def timed(callback: EvalCallback) -> bool:
        nonlocal evaluating
        if callback.n_calls % REPORT_INTERVAL and callback.n_calls % callback.eval_freq:
            return True
        started = time.process_time()
        evaluate(callback)
        reached = bool(callback.best_mean_reward >= score)
        state: dict[str, Any] = {"reached": reached, "steps": callback.num_timesteps, "seconds": round(started - evaluating)}
        returns = {"best": callback.best_mean_reward, "last": callback.last_mean_reward}
        returns["training"] = safe_mean([episode["r"] for episode in callback.model.ep_info_buffer or ()])
        state |= {name: round(value, 3) if math.isfinite(value) else None for name, value in returns.items()}
        with atomic_write(result) as file:
            file.write(json.dumps(state).encode())
        evaluating += time.process_time() - started
        return not reached

    if "sbx" in arguments:
        # The zoo knows SBX's algorithms only by SB3's names.
        rl_zoo3.ALGOS["sac"] = importlib.import_module("sbx").SAC
        arguments[arguments.index("sbx")] = "sac"
    EvalCallback._on_step = timed  # type: ignore[method-assign, assignment]
    ExperimentManager.save_trained_model = lambda *_: None  # type: ignore[method-assign]
    sys.argv = ["train.py", *arguments]
    rl_zoo3.train.train()


def _seconds(result: Path) -> float:
    """At that side's last report."""
    return json.loads(result.read_text())["seconds"] if result.exists() else 0


def run_race(race: Race, seed: int, most_seconds: float = math.inf) -> dict[str, Any]:
    """Each side's last report. ``most_seconds`` stops the first side."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        results, processes = {side: Path(folder, f"{index}.json") for index, side in enumerate(race.sides)}, {}
        for side, result in results.items():
            zoo = f"--algo {race.sides[side]} --env {race.env} --seed {seed} --num-threads 1 --device cpu {race.options}"
            command = [sys.executable, __file__, "--child", str(race.score), str(result), *shlex.split(zoo)]
            command += ["-f", f"{result}.logs"]
            processes[side] = stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
            stack.callback(processes[side].kill)
        ours = next(iter(race.sides))
        while processes:
            time.sleep(1)
            for side, process in list(processes.items()):
                if status := process.poll():
                    raise SystemExit(f"error: The zoo ended with status {status} for {side} on {race.env}, seed {seed}.")
                allowed = most_seconds if ours in processes else PATIENCE * _seconds(results[ours])
                if status == 0 or _seconds(results[side]) >= allowed:
                    processes.pop(side).kill()
        return {side: json.loads(result.read_text()) for side, result in results.items()}


def run(name: str, seed: int) -> dict[str, Any]:
    return {"sides": run_race(RACES[name], seed)}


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


if __name__ == "__main__":
    main()
