"""Reading the finished runs in a log folder. A run with a damaged file is named and left out."""

import io
import sys
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import yaml

from zoo_plugin.config import read_record
from zoo_plugin.sweep.folders import RunFolder

#: The zoo's arguments that, with the block of settings, decide what a run learns.
_SETTINGS = ("n_timesteps", "env_kwargs", "eval_env_kwargs", "trained_agent")


class FinishedRun(NamedTuple):
    folder: Path
    name: str
    #: What the zoo's ``train`` was called with.
    arguments: dict[str, Any]


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    """Turn whatever a damaged file makes its reader raise into one error that names the file."""
    try:
        yield
    except (OSError, EOFError, ValueError, LookupError, TypeError, yaml.YAMLError, zipfile.BadZipFile) as error:
        cause = " ".join(str(error).split())
        raise ValueError(f"whose {file.name} cannot be read ({cause}). Restore that file, or train the run again") from error


def _leave_out(folder: Path, reason: ValueError) -> None:
    print(f"Leaving out {folder}, {reason}.", file=sys.stderr)


def _read_run(records: Path) -> tuple[FinishedRun, str]:
    """The run whose ``args.yml`` and ``config.yml`` are in ``records``, and its settings as a text to compare."""
    folder = RunFolder(records.parent)
    with _reading(folder.path / "sweep_run.json"):
        swept = folder.run
    if not (folder.finished if swept else (folder.path / f"{records.name}.zip").exists()):
        raise ValueError("which has not finished")
    with _reading(file := records / "args.yml"):
        arguments = read_record(file) if file.read_bytes().endswith(b"\n") else None
        if not isinstance(arguments, dict) or not arguments.keys() >= {"algo", "env", "seed"}:
            raise ValueError("it is empty or cut short")
    with _reading(file := records / "config.yml"):
        block = file.read_text(encoding="utf-8")
        if yaml.compose(block, yaml.SafeLoader) is None:
            raise ValueError("it is empty")
    settings = repr([arguments.get(key) or None for key in _SETTINGS]) + block
    return FinishedRun(folder.path, swept.name if swept else arguments["algo"], arguments), settings


def finished_runs(root: Path) -> list[FinishedRun]:
    """The runs under a log folder, oldest first. Those of one algorithm and env with other settings get another name."""
    runs = []
    numbers: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    found = {file.parent for name in ("args.yml", "config.yml") for file in root.glob(f"*/*/*/{name}")}
    # Shorter names come first, so that Task-v0_9 precedes Task-v0_10.
    for records in sorted(found, key=lambda path: (len(path.parent.name), path)):
        try:
            run, settings = _read_run(records)
        except ValueError as reason:
            _leave_out(records.parent, reason)
            continue
        seen = numbers[run.name, run.arguments["env"]]
        number = seen.setdefault(settings, len(seen) + 1)
        runs.append(run if number == 1 else run._replace(name=f"{run.name} ({number})"))
    if not runs:
        raise ValueError(f"{root} holds no finished run. Name the folder that was given to the sweep or the zoo as -f.")
    return runs


def _episodes(monitor: Path) -> pd.DataFrame:
    """Each episode's length, ``l``, and the time at which it ended, ``t``."""
    contents = monitor.read_bytes()
    if not contents.endswith(b"\n"):
        raise ValueError("it is empty or cut short")
    episodes = pd.read_csv(io.BytesIO(contents), skiprows=1, usecols=["l", "t"], dtype=float)
    if not np.isfinite(episodes.to_numpy()).all():
        raise ValueError("an episode has no length or no time")
    return episodes


def _seconds(folder: Path, steps: np.ndarray) -> np.ndarray:
    """How long the run had worked by those steps, from its Monitors' episodes. Time while it was stopped is left out."""
    by_first_step: dict[float, list[pd.DataFrame]] = defaultdict(list)
    for file in folder.glob("*.monitor.csv"):
        with _reading(file):
            # A resumed run keeps its earlier episodes in from_step_<n>.<name>. The latest ones sort last.
            start = int(file.name.split(".")[0].removeprefix("from_step_")) if file.name.startswith("from_step_") else np.inf
            if len(episodes := _episodes(file)):
                by_first_step[start].append(episodes)
    if not by_first_step:
        return np.full(len(steps), np.nan)
    known_steps, known_seconds = [0.0], [0.0]
    for start, files in sorted(by_first_step.items()):
        episodes = pd.concat(files).sort_values("t")
        known_steps += list((known_steps[-1] if np.isinf(start) else max(start, known_steps[-1])) + episodes["l"].cumsum())
        known_seconds += list(known_seconds[-1] + episodes["t"])
    # Steps after the last whole episode are taken to run at the mean speed.
    extra_seconds = np.maximum(steps - known_steps[-1], 0) * known_seconds[-1] / known_steps[-1]
    return np.interp(steps, known_steps, known_seconds) + extra_seconds


def _evaluations(folder: Path) -> pd.DataFrame:
    file = folder / "evaluations.npz"
    if not file.exists():
        raise ValueError("which has no evaluations")
    with _reading(file), file.open("rb") as stream, np.lib.npyio.NpzFile(stream) as arrays:
        curve = pd.DataFrame({"steps": arrays["timesteps"], "return": arrays["results"].mean(1).round(6)})
        # SB3 skips the evaluations in which no episode told of success, so a shorter list cannot be matched to steps.
        if "successes" in arrays and len(arrays["successes"]) == len(curve):
            curve["success"] = arrays["successes"].mean(1).round(6)
    if curve.empty or not np.isfinite(curve["return"]).all():
        raise ValueError(f"whose {file.name} lacks a finite return for some evaluation")
    return curve.assign(seconds=_seconds(folder, curve["steps"].to_numpy()).round(1))


def read_evaluations(root: Path) -> pd.DataFrame:
    """One row for each evaluation of each finished run."""
    curves = []
    for folder, name, arguments in finished_runs(root):
        labels = {"name": name, "env": arguments["env"], "seed": arguments["seed"], "run": folder.relative_to(root).as_posix()}
        try:
            curves.append(_evaluations(folder).assign(**labels))
        except ValueError as reason:
            _leave_out(folder, reason)
    if not curves:
        raise ValueError(f"No run in {root} has evaluations to read. Train with an --eval-freq below the number of steps.")
    return pd.concat(curves, ignore_index=True)
