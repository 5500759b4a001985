"""Whether VMOC's options are used, last, differ and matter, at the defaults after 50,000 steps.

python benchmarks/options.py Hopper-v5 Hopper-v5/1    # "/1" is the same agent with one option
"""

import argparse
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import gymnasium as gym
import torch as th

import results_file
from sb3_options import VMOC
from sb3_options.analysis import option_figures, option_report


def run(case: str, seed: int, pictures: Path | None = None) -> dict[str, Any]:
    env_id, _, n_options = case.partition("/")
    model = VMOC("MlpOptionPolicy", gym.make(env_id), n_options=int(n_options or 4), seed=seed).learn(50_000)
    report = option_report(model, gym.make(env_id), n_episodes=5, seed=10_000 + seed)
    if pictures:
        pictures.mkdir(parents=True, exist_ok=True)
        option_figures.draw_options(report, pictures / f"{case.replace('/', '_')}_{seed}.png")
    return {
        "usage": report.usage.round(3).tolist(),
        "duration": round(report.mean_duration, 1),
        "action_spread": round(report.action_spread, 3),
        "returns": report.returns.round().tolist(),
        "random_returns": report.random_returns.round().tolist(),
    }


def print_tables(rows: list[dict[str, Any]]) -> None:
    means: dict[str, list[float]] = defaultdict(list)
    print("| Task | Seed | Shares | Duration | Action spread | Return | With random options |\n|---|---|---|---|---|---|---|")
    for row in sorted(rows, key=lambda row: (row["case"], row["seed"])):
        means[row["case"]].append(fmean(row["returns"]))
        if len(row["usage"]) > 1:
            shares = ", ".join(f"{share:.1%}" for share in row["usage"])
            own, blind = [
                f"{fmean(row[key]):,.0f} ± {results_file.margin(row[key]):,.0f}" for key in ("returns", "random_returns")
            ]
            print(
                f"| {row['case']} | {row['seed']} | {shares} | {row['duration']} | {row['action_spread']} | {own} | {blind} |"
            )
    print("\n| Task | Four options (each seed) | One option (each seed) | Ratio |\n|---|---|---|---|")
    for task in [task for task in means if f"{task}/1" in means]:
        sides = means[task], means[f"{task}/1"]
        cells = [f"{fmean(side):,.0f} ({'; '.join(f'{mean:,.0f}' for mean in side)})" for side in sides]
        print(f"| {task} | {cells[0]} | {cells[1]} | {fmean(sides[0]) / fmean(sides[1]):.0%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--results", type=Path, default=results_file.FOLDER / "options.jsonl")
    parser.add_argument("--pictures", type=Path, help="a folder in which to draw each new run's options")
    args = parser.parse_args()
    th.set_num_threads(1)
    results_file.fill(args.results, args.cases, args.seeds, partial(run, pictures=args.pictures))
    print_tables(results_file.read(args.results))


if __name__ == "__main__":
    main()
