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
DOOM, ATARI = "DoomHealthGather-v0", "KungFuMasterNoFrameskip-v4"
#: An algorithm's own ``atari`` block warms up and makes 5,000 updates. DVRL's particles allow only a glimpse on a CPU.
ATARI_STEPS = {"svqn": 100_000, "drqn": 100_000, "dsqn": 100_000, "vmoc": 40_000, "adrqn": 40_000, "dvrl-paper": 4_000}
#: The algorithm and the file of the papers' settings.
PAPERS = {
    "svqn-paper": ("svqn", "svqn-paper"),
    "drqn-paper": ("drqn", "baselines-paper"),
    "dqn-paper": ("dqn", "dqn-paper"),
    "dvrl-paper": ("dvrl", "dvrl-paper"),
}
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
        ATARI,
    ],
    "vmoc": ["Acrobot-v1", "MiniGrid-MemoryS7-v0", ATARI],
    "adrqn": ["CartPole-v1", "popgym-PositionOnlyCartPoleEasy-v0", DOOM, ATARI],
    "drqn": ["CartPole-v1", "CartPoleNoVel-v1", REPEAT, ATARI],
    "dsqn": ["CartPole-v1", "CartPoleNoVel-v1", REPEAT, DOOM, ATARI],
    "sac_lstm": ["PendulumNoVel-v1", "Pendulum-v1"],
    "svqn-paper": [DOOM, ATARI],
    "drqn-paper": [DOOM, ATARI],
    "dqn-paper": [ATARI],
    "dvrl-paper": ["MountainHike-v0", DOOM, ATARI],
}
CASES = [f"{algo}/{env}" for algo, envs in ENVS.items() for env in envs]


def run(name: str, seed: int) -> dict[str, Any]:
    agent, env = name.split("/")
    algo, config = PAPERS.get(agent, (agent, None))
    steps = ATARI_STEPS.get(agent, STEPS) if env == ATARI else STEPS
    return score(Case(algo, env, steps, through_zoo=True, config=config), seed, beside_random=True)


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
