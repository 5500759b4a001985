"""Learning benchmarks: train on one thread, then score the final policy on fresh episodes.

python benchmarks/learning.py vmoc-pendulum svqn-repeat    # run the seeds that the results file lacks
python benchmarks/learning.py --table                      # summarise the results file
"""

import argparse
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import rl_zoo3
import rl_zoo3.import_envs
import torch as th
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.utils import set_random_seed

import cue_recall  # noqa: F401
import results_file
import zoo_plugin
from zoo_plugin.runs import SavedRun

RESULTS = results_file.FOLDER / "learning.jsonl"


@dataclass
class Case:
    """One algorithm on one task: at the constructor's defaults but for ``arguments``, or else through the zoo."""

    algo: str
    env: str
    steps: int
    through_zoo: bool = False
    reward_scale: float = 1.0
    arguments: dict[str, Any] = field(default_factory=dict)
    episodes: int = 20
    #: A shipped file of settings, in the place of the algorithm's own.
    config: str | None = None
    #: Score deterministic actions even on Atari and MiniGrid, where the zoo samples them.
    always_deterministic: bool = False


REPEAT = "popgym-RepeatPreviousEasy-v0"
CASES = {
    "vmoc-pendulum": Case("vmoc", "Pendulum-v1", 15_000),
    "vmoc-pendulum-x100": Case("vmoc", "Pendulum-v1", 15_000, reward_scale=100),
    "vmoc-pendulum-x0.01": Case("vmoc", "Pendulum-v1", 15_000, reward_scale=0.01),
    "vmoc-pendulum-novel": Case("vmoc", "PendulumNoVel-v1", 30_000, through_zoo=True),
    "vmoc-cartpole": Case("vmoc", "CartPole-v1", 30_000, through_zoo=True),
    "svqn-repeat": Case("svqn", REPEAT, 20_000),
    "svqn-repeat-x100": Case("svqn", REPEAT, 20_000, reward_scale=100),
    "svqn-repeat-x0.01": Case("svqn", REPEAT, 20_000, reward_scale=0.01),
    "svqn-repeat-medium": Case("svqn", "popgym-RepeatPreviousMedium-v0", 40_000, through_zoo=True),
    "svqn-minigrid": Case("svqn", "MiniGrid-MemoryS7-v0", 120_000, through_zoo=True, episodes=100, always_deterministic=True),
    "svqn-cartpole": Case("svqn", "CartPole-v1", 50_000, through_zoo=True),
    "svqn-cartpole-novel": Case("svqn", "CartPoleNoVel-v1", 50_000, through_zoo=True),
    "svqn-pendulum-novel": Case("svqn", "PendulumNoVel-v1", 30_000, through_zoo=True),
    "sac_lstm-pendulum-novel": Case("sac_lstm", "PendulumNoVel-v1", 30_000, through_zoo=True),
    "svqn-minesweeper": Case("svqn", "popgym-MineSweeperEasy-v0", 20_000, episodes=200),
    "random-minesweeper": Case("random", "popgym-MineSweeperEasy-v0", 0, episodes=200),
    "svqn-cue": Case("svqn", "CueRecall-v0", 8_000, arguments={"sequence_length": 5}, episodes=400),
    "dsqn-cue": Case("dsqn", "CueRecall-v0", 8_000, arguments={"sequence_length": 5}, episodes=400),
    "svqn-doom": Case("svqn", "DoomDefendCenter-v0", 20_000, through_zoo=True),
    "random-doom": Case("random", "DoomDefendCenter-v0", 0),
    "random-doom-poison": Case("random", "DoomHealthGatherPoison-v0", 0),
}


class RandomAgent:
    def __init__(self, env_id: str, seed: int) -> None:
        with gym.make(env_id) as env:
            self.space = env.action_space
        self.space.seed(seed)

    def predict(self, *args: Any, **kwargs: Any) -> tuple[np.ndarray, None]:
        return np.array([self.space.sample()]), None


def train(case: Case, seed: int, folder: str) -> tuple[Any, SavedRun | None]:
    """The trained model, and the zoo's run if there is one."""
    if case.algo == "random":
        return RandomAgent(case.env, seed), None
    algorithm: Any = rl_zoo3.ALGOS[case.algo]
    if not case.through_zoo:
        env = gym.wrappers.TransformReward(gym.make(case.env), lambda reward: case.reward_scale * float(reward))
        return algorithm("MultiInputPolicy", env, seed=seed, **case.arguments).learn(case.steps), None
    options = f"--algo {case.algo} --env {case.env} -n {case.steps} --seed {seed} --num-threads 1 --eval-freq -1 --verbose 0"
    if case.config:
        options += f" -conf {case.config}"
    subprocess.run(
        [sys.executable, "-m", "rl_zoo3.train", *options.split(), "-f", folder], check=True, stdout=subprocess.DEVNULL
    )
    run = SavedRun(Path(folder) / case.algo / f"{case.env}_1")
    return run.load_model("auto"), run


def returns_of(model: Any, case: Case, seed: int, run: SavedRun | None) -> list[float]:
    env_seed = 10_000 + seed
    if run is None:
        env = rl_zoo3.create_test_env(case.env, seed=env_seed, should_render=False, hyperparams={})
    else:
        env = run.make_env(env_seed)
    set_random_seed(seed)
    deterministic = case.always_deterministic or run is None or run.deterministic
    returns, _ = evaluate_policy(model, env, case.episodes, deterministic, return_episode_rewards=True)
    env.close()
    return np.round(returns, 3).tolist()


def score(case: Case, seed: int, beside_random: bool = False) -> dict[str, Any]:
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        model, run = train(case, seed, folder)
        seconds = round(time.perf_counter() - start)
        row = {"steps": case.steps, "seconds": seconds, "returns": returns_of(model, case, seed, run)}
        if beside_random:
            # Random actions get the block's wrappers too, since one may repeat each action.
            row["random"] = returns_of(RandomAgent(case.env, seed), case, seed, run)
    return row


def print_table(rows: list[dict[str, Any]]) -> None:
    print("| Case | Steps | Mean | Each seed | Seconds a run |\n|---|---|---|---|---|")
    for name in CASES:
        if runs := sorted((row for row in rows if row["case"] == name), key=lambda row: row["seed"]):
            means = [np.mean(row["returns"]) for row in runs]
            each = ", ".join(results_file.with_margin(row["returns"]) for row in runs)
            seconds = np.mean([row["seconds"] for row in runs])
            print(f"| `{name}` | {runs[0]['steps']:,} | {np.mean(means):.4g} | {each} | {seconds:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--table", action="store_true")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"unknown cases {sorted(unknown)}; choose from {list(CASES)}")
    th.set_num_threads(1)
    zoo_plugin.register()
    results_file.fill(args.results, args.cases, args.seeds, lambda name, seed: score(CASES[name], seed))
    if args.table:
        print_table(results_file.read(args.results))


if __name__ == "__main__":
    main()
