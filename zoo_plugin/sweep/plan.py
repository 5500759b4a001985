"""Which runs a sweep consists of."""

import argparse
import importlib
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import rl_zoo3
import rl_zoo3.import_envs

from sb3_options.support import checks
from zoo_plugin import lenient_yaml
from zoo_plugin.blocks import count_up_to
from zoo_plugin.sweep import arguments
from zoo_plugin.sweep.arguments import Arguments

SUITES = Path(__file__).parent / "suites"
MAX_RUNS = 100_000
#: The largest seed that NumPy's global generator takes.
MAX_SEED = 2**32 - 1


@dataclass(frozen=True)
class Run:
    """One call of the zoo's ``train``. ``name`` is the algorithm's, or a variant's."""

    name: str
    algo: str
    env: str
    seed: int
    arguments: Arguments
    #: Set only for a worker of an Optuna study: the trials of the whole study. ``seed`` is then the worker's number.
    trials: int | None = None
    checkpoint_freq: int | None = None

    def __str__(self) -> str:
        return f"{self.name} on {self.env}, {'seed' if self.trials is None else 'worker'} {self.seed}"


class _Variant(NamedTuple):
    algo: str
    arguments: Arguments


class _Group(NamedTuple):
    variants: dict[str, _Variant]
    envs: list[str]
    seeds: int
    arguments: Arguments


def _split(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError as error:
        raise ValueError(f"{command!r} cannot be split into words ({error}). Check its quotes and backslashes.") from error


def _variant(name: str, definition: Any) -> _Variant:
    """From an algorithm's name and the zoo's arguments, as on a command line."""
    if not re.fullmatch(r"[\w.+-]+", str(name)) or not isinstance(definition, str) or not definition.strip():
        raise ValueError(f"'{name}={definition}' is not a variant. Write it like one-option=\"vmoc -params n_options:1\".")
    algo, *words = _split(definition)
    checks.check_names("algorithm", [algo], rl_zoo3.ALGOS)
    return _Variant(algo, arguments.parse(words))


def _read_suite(name: str) -> list[_Group]:
    path = Path(name) if Path(name).is_file() else SUITES / f"{name}.yml"
    if not path.is_file():
        checks.check_names("suite", [name], [file.stem for file in SUITES.glob("*.yml")])
    try:
        suite = lenient_yaml.load(str(path), text_keys=True)
        if not isinstance(suite, dict) or not suite:
            raise ValueError("It must hold named groups of runs.")
        return [_group(*entry) for entry in suite.items()]
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _group(name: str, group: Any) -> _Group:
    try:
        if not isinstance(group, dict):
            raise ValueError("It must be followed by indented 'variants' and 'envs'.")
        checks.check_names("key", group, _Group._fields)
        variants, envs, shared = group.get("variants"), group.get("envs"), group.get("arguments") or ""
        if not variants or not isinstance(variants, dict):
            raise checks.refuse("variants", variants, "indented 'name: command' lines")
        if not envs or not isinstance(envs, list) or not all(isinstance(env, str) for env in envs):
            raise checks.refuse("envs", envs, "a list of ids, such as [Pendulum-v1]")
        if not isinstance(shared, str):
            raise checks.refuse("arguments", shared, "one text, such as -n 1e5 --eval-episodes 10")
        return _Group(
            {key: _variant(key, definition) for key, definition in variants.items()},
            envs,
            count_up_to(MAX_RUNS)("seeds", lenient_yaml.to_number(group.get("seeds", 1))),
            arguments.parse(_split(shared)),
        )
    except ValueError as error:
        raise ValueError(f"In the group '{name}': {error}") from error


def _groups(args: argparse.Namespace) -> list[_Group]:
    own = {name: _variant(name, definition) for name, _, definition in (entry.partition("=") for entry in args.variant)}
    if len(own) < len(args.variant) or own.keys() & set(args.algo):
        raise ValueError("Two of the algorithms and variants have the same name. Give each variant its own.")
    if not args.suite:
        if not (args.algo or own) or not args.env:
            raise ValueError("There is nothing to run. Give --algo and --env, or --suite.")
        checks.check_names("algorithm", args.algo, rl_zoo3.ALGOS)
        return [_Group({algo: _Variant(algo, {}) for algo in args.algo} | own, args.env, 1, {})]
    groups = [group for name in args.suite for group in _read_suite(name)]
    checks.check_names("variant of the suite", args.algo, {name for group in groups for name in group.variants})
    checks.check_names("env of the suite", args.env, {env for group in groups for env in group.envs})
    return [
        group._replace(
            variants={name: variant for name, variant in group.variants.items() if name in (args.algo or [name])} | own,
            envs=[env for env in group.envs if env in (args.env or [env])],
        )
        for group in groups
    ]


def _check_env(run: Run) -> None:
    for package in run.arguments.get("--gym-packages", []):
        importlib.import_module(package)
    if run.env not in gym.registry:
        hint = "Install the 'popgym' extra." if run.env.startswith("popgym") else "Check its spelling, or pass --gym-packages."
        raise ValueError(f"Gymnasium knows no env '{run.env}'. {hint}")


def _seed_count(group: _Group, args: argparse.Namespace) -> int:
    """How many seeds the group has or, for a study, how many workers."""
    return (args.seeds or group.seeds) if args.trials is None else args.jobs or 1


def _check_size(groups: list[_Group], args: argparse.Namespace) -> None:
    """Count the runs without making them, so that a slip such as ``--seeds 1e9`` is refused at once."""
    total = sum(_seed_count(group, args) * len(group.envs) * len(group.variants) for group in groups)
    if not total:
        raise ValueError("The suite runs none of those algorithms on those envs. --dry-run lists what it holds.")
    if total > MAX_RUNS:
        flag = "--seeds" if args.trials is None else "--jobs"
        raise ValueError(f"That makes {total:,} runs, and a sweep takes {MAX_RUNS:,}. Lower {flag}, or split the sweep.")
    last_seed = args.first_seed + max(_seed_count(group, args) for group in groups) - 1
    if last_seed > MAX_SEED:
        raise ValueError(f"The last seed would be {last_seed:,}, and the limit is {MAX_SEED:,}. Lower --first-seed.")


def plan(args: argparse.Namespace) -> list[Run]:
    """The runs in the order of their seeds, so that a sweep that is cut short has some of every variant and env."""
    if args.trials is not None and (args.seeds or args.checkpoint_freq):
        raise ValueError("--seeds and --checkpoint-freq have no effect on a study. --jobs sets the number of workers.")
    given, groups = arguments.parse(args.zoo_arguments), _groups(args)
    _check_size(groups, args)
    runs: dict[tuple[int, str, str], Run] = {}
    for group in groups:
        for seed in range(args.first_seed, args.first_seed + _seed_count(group, args)):
            for env in group.envs:
                for name, (algo, own) in group.variants.items():
                    run = Run(name, algo, env, seed, group.arguments | given | own, args.trials, args.checkpoint_freq)
                    _check_env(run)
                    if runs.setdefault((seed, env, name), run) != run:
                        raise ValueError(f"{run} is defined twice, with different settings. Rename one variant.")
    return sorted(runs.values(), key=lambda run: run.seed)
