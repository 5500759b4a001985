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
from zoo_plugin.sweep import arguments
from zoo_plugin.sweep.arguments import Arguments

SUITES = Path(__file__).parent / "suites"


@dataclass(frozen=True)
class Run:
    """One call of the zoo's ``train``. ``name`` is the algorithm's, or a variant's."""

    name: str
    algo: str
    env: str
    seed: int
    arguments: Arguments
    #: For a worker of an Optuna study, which ``seed`` then numbers, the trials of the whole study.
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


def _variant(name: str, definition: Any) -> _Variant:
    """From an algorithm's name and the zoo's arguments, as on a command line."""
    if not re.fullmatch(r"[\w.+-]+", str(name)) or not isinstance(definition, str) or not definition.strip():
        raise ValueError(f"'{name}={definition}' is not a variant. Write it like one-option=\"vmoc -params n_options:1\".")
    algo, *words = shlex.split(definition)
    checks.check_names("algorithm", [algo], rl_zoo3.ALGOS)
    return _Variant(algo, arguments.parse(words))


def _read_suite(name: str) -> list[_Group]:
    path = Path(name) if Path(name).is_file() else SUITES / f"{name}.yml"
    if not path.is_file():
        checks.check_names("suite", [name], [file.stem for file in SUITES.glob("*.yml")])
    try:
        suite = lenient_yaml.load(str(path))
        if not isinstance(suite, dict):
            raise ValueError("It must hold named groups of runs.")
        return [_group(*entry) for entry in suite.items()]
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _group(name: str, group: Any) -> _Group:
    if not (isinstance(group, dict) and isinstance(group.get("variants"), dict) and isinstance(group.get("envs"), list)):
        raise ValueError(f"'{name}' needs 'variants', a mapping of names to commands, and 'envs', a list.")
    checks.check_names("key", group, _Group._fields)
    return _Group(
        {str(key): _variant(key, definition) for key, definition in group["variants"].items()},
        [str(env) for env in group["envs"]],
        checks.whole(1)("seeds", lenient_yaml.to_number(group.get("seeds", 1))),
        arguments.parse(shlex.split(str(group.get("arguments") or ""))),
    )


def _groups(args: argparse.Namespace) -> list[_Group]:
    own = {name: _variant(name, definition) for name, _, definition in (entry.partition("=") for entry in args.variant)}
    if len(own) < len(args.variant) or own.keys() & set(args.algo):
        raise ValueError("Two of the algorithms and variants have the same name. Give each variant its own.")
    if not args.suite:
        if not (args.algo or own) or not args.env:
            raise ValueError("There is nothing to run. Give --algo and --env, or --suite.")
        return [_Group({algo: _variant(algo, algo) for algo in args.algo} | own, args.env, 1, {})]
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


def plan(args: argparse.Namespace) -> list[Run]:
    """The runs, first seeds first, so that a sweep that is cut short has something of every kind."""
    if args.trials is not None and (args.seeds or args.checkpoint_freq):
        raise ValueError("--seeds and --checkpoint-freq have no effect on a study. --jobs sets the number of workers.")
    given = arguments.parse(args.zoo_arguments)
    runs: dict[tuple[int, str, str], Run] = {}
    for group in _groups(args):
        count = (args.seeds or group.seeds) if args.trials is None else args.jobs or 1
        for seed in range(args.first_seed, args.first_seed + count):
            for env in group.envs:
                for name, (algo, own) in group.variants.items():
                    run = Run(name, algo, env, seed, group.arguments | given | own, args.trials, args.checkpoint_freq)
                    _check_env(run)
                    if runs.setdefault((seed, env, name), run) != run:
                        raise ValueError(f"{run} is defined twice, with different settings. Rename one variant.")
    if not runs:
        raise ValueError("The suite runs none of those algorithms on those envs. --dry-run lists what it holds.")
    return sorted(runs.values(), key=lambda run: run.seed)
