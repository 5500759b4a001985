"""Writes the tables of docs/results.md anew from the records in benchmarks/results.

python benchmarks/tables.py
"""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import pandas as pd

import results_file
import suite
import time_to_score
import unseen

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
ONE_OPTION = "--hyperparams n_options:1"
#: The agents of the VMOC paper's comparison, by how their variants start.
COMPARED = {
    "--hyperparams": "The defaults",
    "--conf-file vmoc-paper": "`vmoc-paper`",
    **{f"--algo {algo}": algo.upper() for algo in ("sac", "dac", "mopg", "ppo")},
}
Table = Iterator[Iterable[str]]


def _figures(runs: Iterable[suite.Record]) -> str:
    return "; ".join(suite.shown(suite.figure(run), suite.ROWS[run["row"]]) for run in runs)


def _records(name: str) -> list[suite.Record]:
    return results_file.read(results_file.FOLDER / f"{name}.jsonl")


def _latest_runs(name: str, variant: str = "") -> list[suite.Record]:
    """A row's runs of the code that it was last run with."""
    runs = [run for run in filter(suite.is_full_length, _records("suite")) if run["seed"] in suite.SEEDS]
    runs = [run for run in runs if (run["row"], run["variant"]) == (name, variant)]
    return sorted((run for run in runs if run["code"] == runs[-1]["code"]), key=lambda run: run["seed"])


def suite_table(algo: str) -> Table:
    yield "Task", "Steps", "Random", "Target", "Result", "Commit"
    for name, row in suite.ROWS.items():
        if row.algo != algo or not (runs := _latest_runs(name)):
            continue
        result = _figures(runs)
        yield (
            name,
            f"{row.steps:,}",
            *(suite.shown(value, row) for value in (runs[0]["random"], row.target)),
            result if suite.is_met([suite.scaled(run) for run in runs]) else f"{result} (missed)",
            runs[0]["commit"],
        )


def one_option_table() -> Table:
    names = [name for name in suite.ROWS if _latest_runs(name, ONE_OPTION)]
    variants = {"The defaults": "", "`n_options:1`": ONE_OPTION}
    groups = {label: [run for name in names for run in _latest_runs(name, variant)] for label, variant in variants.items()}
    return _by_task("Variant", groups)


def _by_task(heading: str, groups: dict[str, list[suite.Record]]) -> Table:
    """A line for each group of runs, and a column for each row of the suite that any was run on."""
    names = [name for name in suite.ROWS if any(run["row"] == name for runs in groups.values() for run in runs)]
    yield heading, *names
    for label, runs in groups.items():
        yield label, *(_figures(run for run in runs if run["row"] == name) for name in names)


def comparison_table() -> Table:
    records = sorted(_records("paper"), key=lambda run: run["seed"])
    groups = {label: [run for run in records if run["variant"].startswith(start)] for start, label in COMPARED.items()}
    return _by_task("Agent", groups)


def upright_table() -> Table:
    runs = sorted(_records("upright"), key=lambda run: run["seed"])
    yield "Measure", f"Seeds {runs[0]['seed']} to {runs[-1]['seed']}"
    yield "Upright", "; ".join(f"{run['upright']:.0%}" for run in runs)
    yield "Return", "; ".join(f"{run['return']:,}" for run in runs)


def _races(name: str) -> list[dict[str, suite.Record]]:
    """For each seed, the last report of each side."""
    return [race["sides"] for race in sorted(_records("time_to_score"), key=lambda race: race["seed"]) if race["case"] == name]


def unseen_table() -> Table:
    """The peer is given the better of its best evaluation and its last training episodes."""
    yield "Task", "Random", "SVQN", "RecurrentPPO", "Seconds", "RecurrentPPO's steps"
    runs = {run["case"]: run for run in _records("unseen") if run["seed"] == 0}
    for name in unseen.TASKS:
        if peer := runs.get(f"{name}/RecurrentPPO"):
            ours = runs[f"{name}/SVQN"]
            returns = runs[f"{name}/random"]["last"], ours["last"], max(peer["best"], peer["training"])
            yield name, *(f"{value:.2f}" for value in returns), f"{ours['seconds']:,}", f"{peer['steps']:,}"


def time_to_score_table() -> Table:
    yield "Task", "Score", "Agent", "Seconds"
    for name, race in time_to_score.RACES.items():
        seeds = _races(name)
        for side in dict.fromkeys(side for sides in seeds for side in sides):
            runs = [sides[side] for sides in seeds if side in sides]
            seconds = "; ".join(f"{'over ' * (not run['reached'])}{run['seconds']:,}" for run in runs)
            yield race.env, f"{race.score:,}", side, seconds


def ablation_table(algo: str) -> Table:
    groups: dict[str, list[suite.Record]] = {}
    for run in _records("ablations"):
        if suite.ROWS[run["row"]].algo == algo:
            arguments = shlex.split(run["variant"])[1:]
            groups.setdefault(f"`{' '.join(arguments)}`" if arguments else "The defaults", []).append(run)
    return _by_task("Variant", groups)


def pixels_table() -> Table:
    """The curves are a report's."""
    yield "Task", "Agent", "Steps", "Result", "Minutes"
    for (env, name), curves in pd.read_csv(results_file.FOLDER / "pixels.csv").groupby(["env", "name"]):
        seeds = [curve for _, curve in curves.groupby("seed")]
        returns = "; ".join(f"{curve['return'][-3:].mean():.1f}" for curve in seeds)
        minutes = "; ".join(f"{curve['seconds'].max() / 60:.0f}" for curve in seeds)
        yield env, f"`{name}`", f"{curves['steps'].max():,}", returns, minutes


def final_policies_table() -> Table:
    """The episodes are from ``sb3-options inspect``, in a file named after the task and the seed."""
    yield "Task", "Seed", "Frames shown", "Return"
    for file in sorted(results_file.FOLDER.glob("*-v0-*.csv")):
        for probability, episodes in pd.read_csv(file).groupby("probability"):
            yield *file.stem.rsplit("-", 1), f"{probability:.0%}", results_file.with_margin(episodes["return"].tolist())


def on_policy_table() -> Table:
    yield "Agent", *BODIES.values()
    records = sorted(_records("on_policy"), key=lambda record: record["seed"])
    for agent in (*PUBLISHED, "iopg", "random", "ppoc-scaled", "oc-quick-critic"):
        cells = ["; ".join(f"{run['mean']:,.0f}" for run in records if run["case"] == f"{body}/{agent}") for body in BODIES]
        for index, published in enumerate(PUBLISHED.get(agent, ())):
            cells[index] += f" ({published:,})"
        yield f"`{agent}`", *cells


TABLES: dict[str, Callable[[], Table]] = {
    "svqn": partial(suite_table, "svqn"),
    "vmoc": partial(suite_table, "vmoc"),
    "svqn-ablations": partial(ablation_table, "svqn"),
    "vmoc-ablations": partial(ablation_table, "vmoc"),
    "one-option": one_option_table,
    "comparison": comparison_table,
    "upright": upright_table,
    "unseen": unseen_table,
    "time-to-score": time_to_score_table,
    "pixels": pixels_table,
    "final-policies": final_policies_table,
    "on-policy": on_policy_table,
}


def with_tables(page: str) -> str:
    """The page with the table that follows each ``<!-- name -->`` made anew."""

    def remake(found: re.Match[str]) -> str:
        header, *rows = (list(cells) for cells in TABLES[found[1]]())
        lines = [f"| {' | '.join(cells)} |\n" for cells in (header, *rows)]
        return "".join([f"<!-- {found[1]} -->\n\n", lines[0], "|---" * len(header) + "|\n", *lines[1:]])

    return re.sub(r"<!-- ([\w-]+) -->\n\n(?:\|.*\n)+", remake, page)


if __name__ == "__main__":
    PAGE.write_text(with_tables(PAGE.read_text()))
