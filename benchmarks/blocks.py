"""Short runs, through the zoo, of the shipped blocks that no other benchmark uses, beside random actions.

python benchmarks/blocks.py                          # run what the results file lacks, then summarise
python benchmarks/blocks.py svqn/Acrobot-v1          # some of them; LunarLander needs `pip install box2d`
"""

import argparse
from pathlib import Path
from typing import Any

import torch as th

import results_file
import zoo_plugin
from learning import REPEAT, Case, score

STEPS = 20_000
LEVELS = ("Easy", "Medium", "Hard")
ENVS = {
    "svqn": [
        "CartPole-v1",
        "Pendulum-v1",
        "Acrobot-v1",
        "MountainCar-v0",
        "MountainCarNoVel-v0",
        "MountainCarContinuous-v0",
        "MountainCarContinuousNoVel-v0",
        "LunarLanderNoVel-v3",
        "LunarLanderContinuousNoVel-v3",
        *(f"popgym-PositionOnlyCartPole{level}-v0" for level in LEVELS),
        *(f"popgym-NoisyPositionOnlyCartPole{level}-v0" for level in LEVELS[1:]),
        *(f"popgym-{noise}PositionOnlyPendulum{level}-v0" for noise in ("", "Noisy") for level in LEVELS),
    ],
    "vmoc": ["Acrobot-v1"],
    "adrqn": ["CartPole-v1", "popgym-PositionOnlyCartPoleEasy-v0"],
    "drqn": ["CartPole-v1", "CartPoleNoVel-v1", REPEAT],
    "dsqn": ["CartPole-v1", "CartPoleNoVel-v1", REPEAT],
    "sac_lstm": ["PendulumNoVel-v1", "Pendulum-v1"],
}
CASES = [f"{algo}/{env}" for algo, envs in ENVS.items() for env in envs]


def run(name: str, seed: int) -> dict[str, Any]:
    algo, env = name.split("/")
    random = score(Case("random", env, 0), seed)["returns"]
    return score(Case(algo, env, STEPS, through_zoo=True), seed) | {"random": random}


def print_table(rows: list[dict[str, Any]]) -> None:
    print("| Case | Each seed | Random actions |\n|---|---|---|")
    for name in CASES:
        if runs := sorted((row for row in rows if row["case"] == name), key=lambda row: row["seed"]):
            ours, random = ("; ".join(results_file.with_margin(row[key]) for row in runs) for key in ("returns", "random"))
            print(f"| `{name}` | {ours} | {random} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--results", type=Path, default=results_file.FOLDER / "blocks.jsonl")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"unknown cases {sorted(unknown)}; choose from {CASES}")
    th.set_num_threads(1)
    zoo_plugin.register()
    results_file.fill(args.results, args.cases or CASES, args.seeds, run)
    print_table(results_file.read(args.results))


if __name__ == "__main__":
    main()
