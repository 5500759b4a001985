"""Four rooms with the goal moved: the steps to solve it with reused options, from scratch, and by fine-tuning.

python benchmarks/transfer.py    # run the seeds that the results file lacks, then summarise
"""

import argparse
import functools
import io
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import rl_zoo3  # noqa: F401  (first, or its hook finds zoo_plugin.config half-imported)
import torch as th
import yaml
from stable_baselines3.common.callbacks import BaseCallback

import results_file
from sb3_options import VMOC
from sb3_options.envs.four_rooms import MOVES, FourRoomsEnv
from zoo_plugin.config import FOLDER

FIRST_GOAL, FIRST_STEPS, LIMIT = (7, 9), 8000, 10_000
#: A task is solved once the deterministic agent reaches the goal, within the time limit, from this share of the cells.
SOLVED = 0.95


def success_rate(model: VMOC, task: FourRoomsEnv) -> float:
    """Follows an episode from every cell at once."""
    numbers = np.cumsum(~task.walls).reshape(task.walls.shape) - 1
    cells = np.array([cell for cell in task.cells if cell != task.goal])
    state, arrived = None, np.zeros(len(cells), dtype=bool)
    for _ in range(100):
        actions, state = model.predict(numbers[tuple(cells.T)], state, deterministic=True)
        moved = cells + MOVES[actions]
        cells = np.where(task.walls[tuple(moved.T)][:, None], cells, moved)
        arrived |= (cells == task.goal).all(1)
    return float(arrived.mean())


class StopWhenSolved(BaseCallback):
    def _on_step(self) -> bool:
        model: Any = self.model
        return self.num_timesteps % 250 != 0 or success_rate(model, self.training_env.get_attr("unwrapped")[0]) < SOLVED


def agent(goal: tuple[int, int], seed: int, **changes: Any) -> VMOC:
    block = yaml.safe_load((FOLDER / "vmoc.yml").read_text())["FourRooms-v0"]
    del block["n_timesteps"]
    block["policy_kwargs"] = eval(block["policy_kwargs"])
    return VMOC(env=gym.make("FourRooms-v0", goal=goal), seed=seed, **(block | changes))


@functools.cache
def first_agent(seed: int, n_options: int) -> VMOC:
    return agent(FIRST_GOAL, seed, n_options=n_options).learn(FIRST_STEPS)


def run(case: str, seed: int) -> dict[str, Any]:
    """The goal moves from the east doorway to a cell of the room below it, which the seed picks."""
    room = [cell for cell in FourRoomsEnv().cells if cell[0] > 7 and cell[1] > 6]
    goal, first_success = room[np.random.default_rng(seed).integers(len(room))], None
    if case == "scratch":
        model = agent(goal, seed)
    else:
        first = first_agent(seed, n_options=1 if case == "fine-tuned" else 4)
        first_success = success_rate(first, FourRoomsEnv(FIRST_GOAL))
        if case == "fine-tuned":
            first.save(saved := io.BytesIO())
            model = VMOC.load(saved, gym.make("FourRooms-v0", goal=goal))
        else:
            model = agent(goal, seed, freeze_options=case == "frozen").load_options(first)
    steps = model.learn(LIMIT, StopWhenSolved()).num_timesteps
    return {"goal": goal, "first_success": first_success, "steps": steps, "success": success_rate(model, FourRoomsEnv(goal))}


def main() -> None:
    cases = ["frozen", "reused", "scratch", "fine-tuned"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(10)))
    parser.add_argument("--results", type=Path, default=results_file.FOLDER / "transfer.jsonl")
    args = parser.parse_args()
    th.set_num_threads(1)
    results_file.fill(args.results, args.cases, args.seeds, run)
    print("| Case | Solved | Median steps | Range |\n|---|---|---|---|")
    for case in args.cases:
        rows = [row for row in results_file.read(args.results) if row["case"] == case]
        steps, solved = [row["steps"] for row in rows], sum(row["success"] >= SOLVED for row in rows)
        print(f"| {case} | {solved} of {len(rows)} | {np.median(steps):,.0f} | {min(steps):,} to {max(steps):,} |")


if __name__ == "__main__":
    main()
