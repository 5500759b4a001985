"""Learning curves from the zoo's files: one row for each evaluation of each finished run."""

import sys
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sb3_options.support.files import check_version
from zoo_plugin.config import read_record
from zoo_plugin.sweep.folders import RunFolder

FORMAT_VERSION = 1
COLUMNS = ["name", "env", "seed", "run", "steps", "seconds", "return", "version"]
#: The zoo's arguments that, with the block of settings, decide what a run learns.
_SETTINGS = ("n_timesteps", "env_kwargs", "eval_env_kwargs", "trained_agent")


class FinishedRun(NamedTuple):
    folder: Path
    name: str
    #: What the zoo's ``train`` was called with.
    arguments: dict[str, Any]


def finished_runs(root: Path) -> list[FinishedRun]:
    """The runs under a log folder, oldest first. Those of one algorithm and env with other settings get another name."""
    runs = []
    settings: dict[tuple[str, str], list[str]] = defaultdict(list)
    for record in sorted(root.glob("*/*/*/args.yml"), key=lambda file: (len(file.parts[-3]), file)):
        folder = RunFolder(record.parent.parent)
        swept = folder.run
        if not (folder.finished if swept else (folder.path / f"{record.parent.name}.zip").exists()):
            print(f"Leaving out {folder.path}, which has not finished.", file=sys.stderr)
            continue
        arguments = read_record(record)
        name = swept.name if swept else arguments["algo"]
        own = repr([arguments.get(key) for key in _SETTINGS]) + record.with_name("config.yml").read_text()
        if own not in (seen := settings[name, arguments["env"]]):
            seen.append(own)
        runs.append(FinishedRun(folder.path, name if own == seen[0] else f"{name} ({seen.index(own) + 1})", arguments))
    if not runs:
        raise ValueError(f"{root} holds no finished run. Name the folder that was given to the sweep or the zoo as -f.")
    return runs


def _seconds(folder: Path, steps: np.ndarray) -> np.ndarray:
    """How long the run had worked by those steps, from its Monitors' episodes. Time between two sittings is left out."""
    sittings: dict[float, list[pd.DataFrame]] = defaultdict(list)
    for file in folder.glob("*.monitor.csv"):
        # A checkpoint moves a Monitor's earlier episodes to from_step_<n>.<name>.
        start = int(file.name.split(".")[0].removeprefix("from_step_")) if file.name.startswith("from_step_") else np.inf
        if len(episodes := pd.read_csv(file, skiprows=1)):
            sittings[start].append(episodes)
    known_steps, known_seconds = [0.0], [0.0]
    for start, files in sorted(sittings.items()):
        episodes = pd.concat(files).sort_values("t")
        known_steps += list((known_steps[-1] if np.isinf(start) else max(start, known_steps[-1])) + episodes["l"].cumsum())
        known_seconds += list(known_seconds[-1] + episodes["t"])
    if not sittings:
        return np.full(len(steps), np.nan)
    beyond = np.maximum(steps - known_steps[-1], 0) * known_seconds[-1] / known_steps[-1]
    return np.interp(steps, known_steps, known_seconds) + beyond


def _from_folder(root: Path) -> pd.DataFrame:
    curves = []
    for folder, name, arguments in finished_runs(root):
        if not (folder / "evaluations.npz").exists():
            print(f"Leaving out {folder}, which has no evaluations.", file=sys.stderr)
            continue
        with np.load(folder / "evaluations.npz") as evaluations:
            steps, returns = evaluations["timesteps"], evaluations["results"].mean(1)
        labels = [name, arguments["env"], arguments["seed"], folder.relative_to(root).as_posix()]
        values = [*labels, steps, _seconds(folder, steps).round(1), returns.round(6), FORMAT_VERSION]
        curves.append(pd.DataFrame(dict(zip(COLUMNS, values, strict=True))))
    if not curves:
        raise ValueError(f"No run in {root} has been evaluated. Train with an --eval-freq below the number of steps.")
    return pd.concat(curves, ignore_index=True)


def read_curves(source: Path) -> pd.DataFrame:
    """From a log folder, or from the ``curves.csv`` of an earlier report."""
    if not source.is_file():
        return _from_folder(source)
    try:
        curves = pd.read_csv(source, dtype={"name": str})[COLUMNS]
    except (ValueError, KeyError) as error:
        raise ValueError(f"{source} is not a report's curves.csv ({error}). Name one, or a log folder.") from error
    check_version("table of curves", None if curves.empty else int(curves["version"].max()), FORMAT_VERSION, source)
    return curves
