"""Writes the tables of docs/results.md anew from the records in benchmarks/results.

python benchmarks/tables.py
"""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

import results_file
import suite

PAGE = suite.ROOT / "docs" / "results.md"
BODIES = {"cheetah": "HalfCheetah", "hopper": "Hopper", "humanoid": "Humanoid", "standup": "HumanoidStandup"}
#: From the thesis in spacegoing/Thesis_USYD, on the v2 tasks, in the order of ``BODIES``. MOPG's are its forerunner's.
PUBLISHED = {
    "ppo": (2144, 1490, 562, 62_262),
    "dac": (1830, 1702, 488, 38_955),
    "mopg": (3447, 1955, 529, 91_655),
    "ahp": (1702, 1994),
    "ppoc": (1441, 1308),
    "oc": (832, 488),
}
Table = Iterator[Iterable[str]]


def suite_table() -> Table:
    """Each row's runs of the code that it was last run with."""
    yield "Algorithm", "Task", "Steps", "Random", "Target", "Result", "Reached", "Seconds", "Commit"
    records = [record for record in results_file.read(results_file.FOLDER / "suite.jsonl") if not record["variant"]]
    records = list(filter(suite.is_full_length, records))
    for name, row in suite.ROWS.items():
        if not (runs := [run for run in records if run["row"] == name and run["seed"] in suite.SEEDS]):
            continue
        runs = sorted((run for run in runs if run["code"] == runs[-1]["code"]), key=lambda run: run["seed"])
        yield (
            row.algo.upper(),
            name,
            f"{row.steps:,}",
            *(suite.shown(value, row) for value in (runs[0]["random"], row.target)),
            "; ".join(suite.shown(suite.figure(run), row) for run in runs),
            "yes" if suite.is_met([suite.scaled(run) for run in runs]) else "no",
            f"{np.mean([run['seconds'] for run in runs]):,.0f}",
            runs[0]["commit"],
        )


def pixels_table() -> Table:
    """The curves are a report's, and each final policy's episodes are from ``sb3-options inspect``."""
    yield "Task", "Seed", "Steps", "Ten evaluations", "The final policy", "Minutes"
    for (env, seed), curve in pd.read_csv(results_file.FOLDER / "pixels.csv").groupby(["env", "seed"]):
        returns = "; ".join(f"{value:.1f}" for value in curve["return"])
        final = results_file.with_margin(pd.read_csv(results_file.FOLDER / f"{env}-{seed}.csv")["return"].tolist())
        yield env, str(seed), f"{curve['steps'].max():,}", returns, final, f"{curve['seconds'].max() / 60:.0f}"


def on_policy_table() -> Table:
    yield "Agent", *BODIES.values()
    records = sorted(results_file.read(results_file.FOLDER / "on_policy.jsonl"), key=lambda record: record["seed"])
    for agent in (*PUBLISHED, "iopg", "random", "ppoc-scaled", "oc-quick-critic"):
        cells = ["; ".join(f"{run['mean']:,.0f}" for run in records if run["case"] == f"{body}/{agent}") for body in BODIES]
        for index, published in enumerate(PUBLISHED.get(agent, ())):
            cells[index] += f" ({published:,})"
        yield f"`{agent}`", *cells


TABLES = {"suite": suite_table, "pixels": pixels_table, "on-policy": on_policy_table}


def with_tables(page: str) -> str:
    """The page with the table that follows each ``<!-- name -->`` made anew."""

    def remake(found: re.Match[str]) -> str:
        header, *rows = (list(cells) for cells in TABLES[found[1]]())
        lines = [f"| {' | '.join(cells)} |\n" for cells in (header, *rows)]
        return "".join([f"<!-- {found[1]} -->\n\n", lines[0], "|---" * len(header) + "|\n", *lines[1:]])

    return re.sub(r"<!-- ([\w-]+) -->\n\n(?:\|.*\n)+", remake, page)


if __name__ == "__main__":
    PAGE.write_text(with_tables(PAGE.read_text()))
