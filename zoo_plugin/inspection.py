"""``sb3-options inspect``."""

import argparse
import csv
from contextlib import closing
from pathlib import Path

import numpy as np
from stable_baselines3.common.utils import set_random_seed

from sb3_options import SVQN, evaluate_policy
from sb3_options.analysis import memory
from sb3_options.common import checks
from sb3_options.svqn import MlpPolicy
from zoo_plugin.registration import ALGORITHMS
from zoo_plugin.runs import SavedRun


def _reconstruction(run: SavedRun, model: SVQN, args: argparse.Namespace, output: Path) -> None:
    if not isinstance(model.policy, MlpPolicy) or model.reconstruction_coef == 0:
        print(f"This {run.algo} model has no trained decoder, so there is no reconstruction to draw.")
        return
    with closing(run.make_env(args.seed, visibility=0.5)) as env:
        recollection = memory.recollect(model.policy, env, args.steps, run.deterministic)
    memory.draw_reconstruction(recollection, output / "reconstruction.png")
    print(f"Wrote {output / 'reconstruction.png'}")


def _visibility(run: SavedRun, model: SVQN, args: argparse.Namespace, output: Path) -> None:
    returns = {}
    for probability in sorted(set(args.probabilities)):
        with closing(run.make_env(args.seed, probability)) as env:
            returns[probability], _ = evaluate_policy(
                model, env, args.episodes, run.deterministic, return_episode_rewards=True
            )
        print(f"Seeing {probability:.0%} of observations: return {np.mean(returns[probability]):.2f}", flush=True)
    with (output / "visibility.csv").open("w", newline="") as file:
        rows = [(probability, *pair) for probability, values in returns.items() for pair in enumerate(values)]
        csv.writer(file).writerows([("probability", "episode", "return"), *rows])
    memory.draw_visibility(returns, f"{run.algo} on {run.env_id}", output / "visibility.png")
    print(f"Wrote {output / 'visibility.png'} and {output / 'visibility.csv'}")


def inspect(args: argparse.Namespace) -> None:
    for name, minimum in (("episodes", 1), ("steps", 1), ("seed", 0)):
        checks.whole(minimum)(f"--{name}", getattr(args, name))
    for probability in args.probabilities:
        checks.number(0, 1)("--probabilities", probability)
    run = SavedRun(args.run)
    recurrent = [name for name, algorithm in ALGORITHMS.items() if issubclass(algorithm, SVQN)]
    if run.algo not in recurrent:
        raise ValueError(f"{args.run} is a run of {run.algo}. inspect draws runs of {', '.join(recurrent)}.")
    model = run.load_model(args.device)
    output = args.output or run.folder / "inspect"
    output.mkdir(parents=True, exist_ok=True)
    set_random_seed(args.seed)
    _reconstruction(run, model, args, output)
    _visibility(run, model, args, output)
