"""The constructors' defaults on every task of the suite, each against its target.

python benchmarks/suite.py --jobs 2                                     # run what the results file lacks, then summarise
python benchmarks/suite.py --quick --jobs 2                             # one seed of the cheap rows
python benchmarks/suite.py --rows Tiger --seeds 100 -params gamma:0.9   # a variant: other arguments go to the zoo's train
python benchmarks/suite.py --table                                      # every table that the results file holds

The maze needs `pip install gymnasium-robotics`.
"""

import argparse
import functools
import hashlib
import json
import os
import pickle
import platform
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import rl_zoo3
import rl_zoo3.import_envs

import results_file
import tasks
import zoo_plugin
from zoo_plugin.report.interval import interquartile_mean
from zoo_plugin.report.log_folder import read_evaluations
from zoo_plugin.sweep import arguments, folders, local
from zoo_plugin.sweep.plan import Run

Record = dict[str, Any]

ROOT = Path(__file__).resolve().parents[1]
#: The files that decide what a run learns.
SOURCES = ("sb3_options/**/*.py", "zoo_plugin/**/*.py", "hyperparams/*.yml", "benchmarks/tasks.py", "benchmarks/defaults.yml")
SEEDS = [0, 1, 2]


class Row(NamedTuple):
    algo: str
    env: str
    steps: int
    target: float
    #: The episodes of one evaluation.
    episodes: int
    #: "return", or "success" for the share of episodes that reach the goal.
    measure: str = "return"
    policy: str = "MlpPolicy"
    demonstrations: int = 0
    #: The row whose final model, of the same seed, gives this one its options.
    options_from: str | None = None


ROWS = {
    "CartPoleNoVel": Row("svqn", "CartPoleNoVel-v1", 30_000, 475, 20),
    "PendulumNoVel": Row("svqn", "PendulumNoVel-v1", 20_000, -170, 100),
    "MountainCarNoVel": Row("svqn", "MountainCarNoVel-v0", 30_000, -130, 20),
    "LongCue": Row("svqn", "LongCue100-v0", 20_000, 0.95, 100),
    "RepeatPreviousMedium": Row("svqn", "popgym-RepeatPreviousMedium-v0", 40_000, 0.95, 20),
    "RepeatPreviousHard": Row("svqn", "popgym-RepeatPreviousHard-v0", 150_000, 0.8, 20),
    "CountRecallEasy": Row("svqn", "popgym-CountRecallEasy-v0", 300_000, 0.5, 100),
    "NoisyCartPole": Row("svqn", "popgym-NoisyPositionOnlyCartPoleMedium-v0", 100_000, 0.6, 100),
    "Tiger": Row("svqn", "Tiger-v0", 30_000, 4.8, 5000),
    "Inventory": Row("svqn", "Inventory-v0", 60_000, -1170, 500),
    "MemoryS7": Row("svqn", "GridMemoryS7-v0", 100_000, 0.9, 50),
    "DoorKey": Row("svqn", "GridDoorKey8x8-v0", 100_000, 0.9, 20),
    "HopperNoVel": Row("svqn", "HopperNoVel-v0", 100_000, 3300, 10),
    "Walker2dNoVel": Row("svqn", "Walker2dNoVel-v0", 100_000, 3700, 10),
    "HalfCheetahNoVel": Row("svqn", "HalfCheetahNoVel-v0", 100_000, 5400, 10),
    "Plane": Row("vmoc", "Plane-v0", 5000, 0.9, 50, "success"),
    "PlaneWithCost": Row("vmoc", "PlaneWithCost-v0", 7000, 0.9, 50, "success"),
    "PlaneDemonstrated": Row("vmoc", "Plane-v0", 3000, 0.9, 50, "success", demonstrations=2),
    "KeyDoor": Row("vmoc", "KeyDoor-v0", 25_000, 0.9, 10, "success"),
    "Taxi": Row("vmoc", "Taxi-v4", 100_000, 7, 200),
    "MountainCar": Row("vmoc", "MountainCarArrival-v0", 20_000, 0.9, 50, "success"),
    "MountainCarContinuous": Row("vmoc", "MountainCarContinuousArrival-v0", 12_000, 0.9, 20, "success"),
    "PointMaze": Row("vmoc", "PointMazeFarCorner-v0", 60_000, 0.8, 20, "success", policy="MultiInputPolicy"),
    "SparseHalfCheetah": Row("vmoc", "SparseHalfCheetah-v0", 50_000, 0.9, 50, "success"),
    "MovedGoal": Row("vmoc", "SparseHalfCheetahBehind-v0", 3000, 0.8, 50, "success", options_from="SparseHalfCheetah"),
    "SparseAnt": Row("vmoc", "SparseAnt-v0", 150_000, 0.8, 50, "success"),
    "HalfCheetah": Row("vmoc", "HalfCheetah-v5", 100_000, 9000, 10),
    "Hopper": Row("vmoc", "Hopper-v5", 100_000, 3300, 10),
    "Walker2d": Row("vmoc", "Walker2d-v5", 100_000, 4500, 10),
    "Ant": Row("vmoc", "Ant-v5", 100_000, 3900, 10),
    "Humanoid": Row("vmoc", "Humanoid-v5", 100_000, 5000, 10),
}
QUICK = ["CartPoleNoVel", "PendulumNoVel", "Tiger", "Inventory", "Plane", "PlaneWithCost", "PlaneDemonstrated", "KeyDoor"]


@functools.cache
def random_play(row: Row) -> float:
    """The row's measure for uniformly random actions."""
    scores = []
    with gym.wrappers.RecordEpisodeStatistics(gym.make(row.env)) as env:
        env.action_space.seed(0)
        for episode in range(max(row.episodes, 100)):
            env.reset(seed=episode)
            info: dict[str, Any] = {}
            while "episode" not in info:
                info = env.step(env.action_space.sample())[-1]
            scores.append(info["is_success"] if row.measure == "success" else info["episode"]["r"])
    return round(float(np.mean(scores)), 4)


def figure(record: Record) -> float:
    """The mean of the evaluations at 80%, 90% and 100% of the steps."""
    return float(np.mean(record["evaluations"][-3:]))


def scaled(record: Record) -> float:
    """The run's figure, where random play is 0 and the target is 1."""
    return (figure(record) - record["random"]) / (ROWS[record["row"]].target - record["random"])


def is_met(scores: Sequence[float]) -> bool:
    """Whether the mean of the seeds' scaled scores reaches the target, with no seed less than half way there."""
    # Without the rounding, a mean of exactly 90% could fall short of a target of 0.9.
    return round(float(np.mean(scores)), 9) >= 1 and round(min(scores), 9) >= 0.5


def shown(value: float, row: Row) -> str:
    return f"{value:.0%}" if row.measure == "success" else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _cells(name: str, runs: list[Record]) -> list[str]:
    row, seeds = ROWS[name], [run["seed"] for run in runs]
    return [
        name,
        f"{runs[0]['steps']:,}",
        shown(runs[0]["random"], row),
        shown(row.target, row),
        shown(float(np.mean([figure(run) for run in runs])), row),
        "; ".join(f"{run['seed']}: {shown(figure(run), row)}" for run in runs),
        shown(min(min(run["evaluations"][-5:]) for run in runs), row),
        f"{np.mean([scaled(run) for run in runs]):.2f}",
        ("yes" if is_met([scaled(run) for run in runs]) else "no") + ("" if seeds == SEEDS else "\\*"),
        f"{np.mean([run['seconds'] for run in runs]):,.0f}",
    ]


def table(records: list[Record]) -> str:
    """The runs of one code and variant, in Markdown."""
    ordered = sorted(records, key=lambda record: record["seed"])
    by_row = {name: runs for name in ROWS if (runs := [record for record in ordered if record["row"] == name])}
    commits, machines = (" and ".join(sorted({record[key] for record in records})) for key in ("commit", "hardware"))
    met = sum(is_met([scaled(run) for run in runs]) for runs in by_row.values())
    lines = [
        f"Code {records[0]['code']} (commit {commits}), with {records[0]['variant'] or 'the defaults'}, on {machines}.\n",
        "| Row | Steps | Random | Target | Mean | Each seed | Lowest of the last five | Scaled | Met | Seconds a run |",
        "|---" * 10 + "|",
        *(f"| {' | '.join(_cells(name, runs))} |" for name, runs in by_row.items()),
        f"\nInterquartile mean of {len(records)} scaled runs: {interquartile_mean([scaled(run) for run in records]):.2f}. "
        f"Met: {met} of these {len(by_row)} rows; the suite has {len(ROWS)}. \\* marks other seeds than 0 to 2.\n",
    ]
    return "\n".join(lines)


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:8]


def _commit() -> str:
    def git(*words: str) -> str:
        return subprocess.run(["git", *words], cwd=ROOT, capture_output=True, text=True).stdout.strip()

    is_edited = git("status", "--porcelain", "--", *(f":(glob){pattern}" for pattern in SOURCES))
    return (git("rev-parse", "--short", "HEAD") or "unknown") + ("+edits" if is_edited else "")


def _hardware() -> str:
    file = Path("/proc/cpuinfo")
    found = re.search(r"cpu family\s*: (.*)\nmodel\s*: (.*)\nmodel name\s*: (.*)", file.read_text()) if file.exists() else None
    processor = f"{found[3]} (family {found[1]}, model {found[2]})" if found else platform.machine()
    return f"{os.cpu_count()} cores of {processor}, torch {version('torch')}"


class Experiment:
    """The present code under one variant. A run counts as done only if the results file has it for both."""

    def __init__(self, algo: str | None, zoo_words: list[str], results: Path, logs: Path) -> None:
        self.algo, self.given, self.results = algo, arguments.parse(zoo_words), results.resolve()
        if any(Path(name).is_absolute() for name in self.given.get("--conf-file", [])):
            raise ValueError("A change to that -conf file would go unnoticed. Put it in hyperparams/, and give its name.")
        self.variant = shlex.join([*(["--algo", algo] if algo else []), *arguments.words(dict(sorted(self.given.items())))])
        files = sorted(file for pattern in SOURCES for file in ROOT.glob(pattern))
        self.sources = {file.relative_to(ROOT).as_posix(): file.read_bytes() for file in files}
        self.code, self.commit = _digest(self.sources), _commit()
        self.folder = logs.resolve() / self.code

    def label(self, name: str, seed: int) -> Record:
        """What tells one run from another."""
        row = ROWS[name]
        steps = int(self.given.get("--n-timesteps", [row.steps])[0])
        episodes = int(self.given.get("--eval-episodes", [row.episodes])[0])
        return {"row": name, "seed": seed, "variant": self.variant, "code": self.code, "steps": steps, "episodes": episodes}

    def record(self, name: str, seed: int) -> Record | None:
        label = self.label(name, seed)
        return next((record for record in results_file.read(self.results) if label.items() <= record.items()), None)

    @contextmanager
    def _frozen_sources(self) -> Iterator[None]:
        """Start the workers in a copy of the sources, so that an edit during a long suite reaches none of its runs."""
        copy, before = self.folder / "sources", Path.cwd()
        for name, contents in self.sources.items():
            if not (file := copy / name).exists() or file.read_bytes() != contents:
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(contents)
        os.chdir(copy)
        try:
            with patch.dict(os.environ, PYTHONPATH=os.pathsep.join([str(copy), str(copy / "benchmarks")])):
                yield
        finally:
            os.chdir(before)

    def _claim(self, name: str, seed: int) -> folders.RunFolder:
        """The run's folder, in a log folder of its own, so that it can be read while others run."""
        row, root = ROWS[name], self.folder / f"{name}-{seed}-{_digest(self.label(name, seed))}"
        root.mkdir(exist_ok=True)
        words = f"-conf benchmarks/defaults.yml --gym-packages tasks -n {row.steps} --eval-episodes {row.episodes}".split()
        words += ["--n-eval-envs", str(min(row.episodes, 100)), "-params", f"policy:{row.policy!r}"]
        if row.demonstrations:
            file = root / "demonstrations.pkl"
            file.write_bytes(pickle.dumps([tasks.plane_demonstration(number) for number in range(row.demonstrations)]))
            words.append(f"demonstrations:{str(file)!r}")
        if row.options_from:
            model = self._claim(row.options_from, seed).path / f"{ROWS[row.options_from].env}.zip"
            words.append(f"callback:{[{'tasks.LoadOptions': {'source': str(model)}}]}")
        run = Run(name, self.algo or row.algo, row.env, seed, arguments.parse(words) | self.given)
        return folders.claim(root, [run])[0]

    def _store(self, folder: folders.RunFolder) -> None:
        run = folder.run
        assert run is not None
        print(f"{run}: {'finished' if folder.finished else f'FAILED, see {folder.output}'}", file=sys.stderr)
        if not folder.finished or self.record(run.name, run.seed):
            return
        row, label = ROWS[run.name], self.label(run.name, run.seed)
        # An on-policy agent finishes its last rollout, and may be evaluated again in it.
        curve = read_evaluations(folder.path.parents[1]).query(f"steps <= {label['steps']}")
        record = label | {"evaluations": curve[row.measure].round(4).tolist(), "random": random_play(row)}
        record |= {"seconds": curve["seconds"].iloc[-1], "commit": self.commit, "hardware": _hardware()}
        self.results.parent.mkdir(parents=True, exist_ok=True)
        with self.results.open("a") as file:
            file.write(json.dumps(record) + "\n")

    def fill(self, wanted: list[tuple[str, int]], jobs: int) -> None:
        """Bring each (row, seed) that the results file lacks to its end, and append it there."""
        missing = [(name, seed) for name, seed in wanted if not self.record(name, seed)]
        for name, _ in missing:
            # An env that cannot be made should fail now, and not hours from now.
            random_play(ROWS[name])
        followers = [(name, seed) for name, seed in missing if ROWS[name].options_from]
        donors = [(str(ROWS[name].options_from), seed) for name, seed in followers]
        others = [pair for pair in missing if pair not in followers + donors]
        with self._frozen_sources():
            for stage in (donors + others, followers):
                local.run_locally([self._claim(*pair) for pair in stage], jobs, self._store)


def is_full_length(record: Record) -> bool:
    """A run of a row whose steps or episodes have changed since is another experiment."""
    return (record["steps"], record["episodes"]) == (ROWS[record["row"]].steps, ROWS[record["row"]].episodes)


def stored_tables(results: Path, prefix: str, names: list[str], seeds: list[int] | None) -> Iterator[str]:
    """A table for each code and variant whose code or commit starts with ``prefix``."""
    groups = defaultdict(list)
    for record in results_file.read(results):
        is_wanted = record["row"] in names and (seeds is None or record["seed"] in seeds)
        if is_wanted and (record["code"].startswith(prefix) or record["commit"].startswith(prefix)):
            groups[record["code"], record["variant"], is_full_length(record)].append(record)
    return map(table, groups.values())


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False)
    selection = parser.add_mutually_exclusive_group()
    selection.add_argument("--rows", nargs="+", choices=[*ROWS, "svqn", "vmoc"], help="rows, or all of an algorithm's")
    selection.add_argument("--quick", action="store_true", help=", ".join(QUICK))
    parser.add_argument("--seeds", type=int, nargs="+", help="(default: 0 1 2, or 0 with --quick; tune on 100 and up)")
    parser.add_argument("--algo", help="one of the zoo's algorithms, in the place of each row's own")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time (default: 1)")
    parser.add_argument("--table", nargs="?", const="", metavar="CODE", help="run nothing; a code or a commit selects tables")
    parser.add_argument("--results", type=Path, default=results_file.FOLDER / "suite.jsonl")
    parser.add_argument("-f", "--log-folder", type=Path, default=ROOT / "logs" / "suite", help="(default: logs/suite)")
    args, zoo_words = parser.parse_known_args(words)
    names = QUICK if args.quick else [name for name, row in ROWS.items() if {name, row.algo} & set(args.rows or [name])]
    if args.table is not None:
        print("\n".join(stored_tables(args.results, args.table, names, args.seeds)) or f"{args.results} has no such run.")
        return
    zoo_plugin.register()
    if args.algo not in (None, *rl_zoo3.ALGOS):
        parser.error(f"unknown algorithm '{args.algo}'; choose from {', '.join(rl_zoo3.ALGOS)}")
    experiment = Experiment(args.algo, zoo_words, args.results, args.log_folder)
    wanted = [(name, seed) for seed in dict.fromkeys(args.seeds or (SEEDS[:1] if args.quick else SEEDS)) for name in names]
    experiment.fill(wanted, args.jobs)
    if records := [record for pair in wanted if (record := experiment.record(*pair))]:
        print(table(records))
    if failed := len(wanted) - len(records):
        raise SystemExit(f"error: {failed} of {len(wanted)} run(s) failed. The same command tries them again.")


if __name__ == "__main__":
    main()
