"""``sb3-options inspect``."""

import argparse
import csv
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import set_random_seed

from sb3_options import evaluate_policy
from sb3_options.analysis import belief, belief_figures, option_figures, option_report, paths
from sb3_options.common.forcing import PolicyWithOptions
from sb3_options.envs.four_rooms import FourRoomsEnv
from sb3_options.support import checks
from zoo_plugin.registration import ALGORITHMS
from zoo_plugin.runs import SavedModel, open_saved


def _belief(run: SavedModel, model: Any, args: argparse.Namespace, output: Path) -> None:
    names = belief.belief_pictures(model)
    if run.algo in ALGORITHMS and "reconstruction" not in names:
        print(f"This {run.algo} model has no trained decoder, so there is no reconstruction to draw.")
    for name in names:
        with closing(run.make_env(args.seed, visibility=0.5 if name == "reconstruction" else None)) as env:
            print(f"Wrote {belief.write_belief_picture(name, model, env, output, args.steps, run.deterministic, args.seed)}")


def _visibility(run: SavedModel, model: BaseAlgorithm, args: argparse.Namespace, output: Path) -> None:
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
    belief_figures.draw_visibility(returns, f"{run.algo} on {run.env_id}", output / "visibility.png")
    print(f"Wrote {output / 'visibility.png'} and {output / 'visibility.csv'}")


def _options(run: SavedModel, model: Any, args: argparse.Namespace, output: Path) -> None:
    with closing(run.make_env(args.seed, None, **({"render_mode": "rgb_array"} if args.clip else {}))) as env:
        frame_rate = env.get_attr("metadata")[0].get("render_fps", 20)
        followed = paths.follow_options(model, env, args.entries, args.episodes, args.seed, args.clip)
        paths.write_paths(model, followed, args.entries, output, frame_rate)
        print(f"Wrote {output / 'paths.png'} and paths.csv" + ", and a clip of each option" * args.clip)
        report = option_report(model, env, n_episodes=args.episodes, seed=args.seed, render=args.clip)
        print(f"Shares of the steps: {report.usage.round(2).tolist()}. Mean duration: {report.mean_duration:.1f} steps.")
        print(f"Return: {report.returns.mean():.2f}, and {report.random_returns.mean():.2f} with random options.")
        option_figures.draw_options(report, output / "options.png")
        print(f"Wrote {output / 'options.png'}")
        if args.clip:
            option_figures.write_clip(report, output / "clip.gif", frame_rate)
            print(f"Wrote {output / 'clip.gif'}")
        task = env.get_attr("unwrapped")[0]
        if isinstance(task, FourRoomsEnv) and env.observation_space == task.observation_space:
            option_figures.draw_four_rooms(model, task, output / "four_rooms.png")
            print(f"Wrote {output / 'four_rooms.png'}")


def _unused_flags(algo: str) -> tuple[str, ...]:
    if algo in ALGORITHMS and issubclass(ALGORITHMS[algo].policy_aliases["MlpPolicy"], PolicyWithOptions):
        return "steps", "probabilities"
    return ("clip", "entries") if algo in ALGORITHMS else ("clip", "entries", "steps")


def inspect(args: argparse.Namespace) -> None:
    """Draw a saved model. This opens its pickles and evaluates its run's settings, so it must be trusted."""
    run = open_saved(args.run, args.env)
    for name in _unused_flags(run.algo):
        if getattr(args, name) not in (None, False):
            raise ValueError(f"--{name} does not apply to a run of {run.algo}. Leave it out.")
    args.steps = checks.whole(1)("--steps", 40 if args.steps is None else args.steps)
    args.probabilities = [checks.number(0, 1)("--probabilities", p) for p in args.probabilities or np.arange(1, 11) / 10]
    checks.whole(1)("--episodes", args.episodes)
    checks.whole(0)("--seed", args.seed)
    model = run.load_model(args.device)
    run.check_env(model)
    output = args.output or run.folder / "inspect"
    output.mkdir(parents=True, exist_ok=True)
    set_random_seed(args.seed)
    if isinstance(model.policy, PolicyWithOptions):
        _options(run, model, args, output)
        return
    _belief(run, model, args, output)
    _visibility(run, model, args, output)
