"""SVQN at 150,000 steps on POPGym tasks that the suite lacks, and RecurrentPPO in as much processor time.

python benchmarks/unseen.py               # run what the results file lacks
python benchmarks/unseen.py Autoencode
"""

import argparse
import math
from functools import partial
from pathlib import Path
from typing import Any

import results_file
import suite
from time_to_score import POPGYM_PEER, Race, run_race

TASKS = ("RepeatFirst", "Autoencode", "HigherLower", "MineSweeper", "Battleship", "NoisyPositionOnlyPendulum")
#: Each agent's arguments for the zoo. The peer makes several times the steps, so its evaluations are further apart.
AGENTS = {"SVQN": "svqn -n 150000 --eval-freq 15000", "RecurrentPPO": f"{POPGYM_PEER} --eval-freq 96000"}


def run(results: Path, case: str, seed: int) -> dict[str, Any]:
    task, agent = case.split("/")
    env = f"popgym-{task}Easy-v0"
    if agent == "random":
        return {"last": suite.random_play(suite.Row("svqn", env, 0, 0, episodes=300))}
    seconds = {(run["case"], run["seed"]): run["seconds"] for run in results_file.read(results) if "seconds" in run}
    race = Race(env, math.inf, {agent: AGENTS[agent]}, "--eval-episodes 100 --n-eval-envs 50")
    return run_race(race, seed, math.inf if agent == "SVQN" else seconds[f"{task}/SVQN", seed])[agent]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=TASKS, help=", ".join(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--results", type=Path, default=results_file.FOLDER / "unseen.jsonl")
    args = parser.parse_args()
    if unknown := set(args.tasks) - set(TASKS):
        parser.error(f"unknown tasks {sorted(unknown)}; choose from {list(TASKS)}")
    cases = [f"{task}/{agent}" for task in args.tasks for agent in ("random", *AGENTS)]
    results_file.fill(args.results, cases, args.seeds, partial(run, args.results))
