"""The ``sb3-options`` command."""

import argparse
import importlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import zoo_plugin

#: The module that holds each command's function of the same name. They are imported late, so that --help is quick.
_MODULES = {
    "sweep": "sweep.command",
    "report": "report.command",
    "benchmark": "report.benchmark",
    "inspect": "inspection",
    "export": "exporting",
}
_RUNS_CODE = "This opens a model's pickles and evaluates its run's settings as Python. Use it only on files that you trust."


def _whole(lowest: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not float(text).is_integer() or float(text) < lowest:
            raise argparse.ArgumentTypeError(f"{text} must be a whole number from {lowest} up")
        return int(float(text))

    return whole_number


def _add_sweep(commands: Any) -> None:
    sweep = commands.add_parser(
        "sweep",
        help="train algorithms x envs x seeds through the zoo; the same command resumes",
        epilog="Other arguments, such as -n, -params, -conf and --eval-freq, go to the zoo's train script. "
        "It evaluates settings as Python, so use only suites, files and unfinished runs that you trust.",
        allow_abbrev=False,
    )
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    sweep.add_argument("--algo", **several, help="any of the zoo's algorithms; with --suite, the variants to keep")
    sweep.add_argument("--env", **several, help="env ids; with --suite, those to keep")
    sweep.add_argument("--variant", **several, metavar="NAME=COMMAND", help='such as flat="vmoc -params n_options:1"')
    sweep.add_argument("--suite", **several, help="a shipped suite, such as vmoc-paper or svqn-paper, or a YAML file")
    sweep.add_argument("--seeds", type=_whole(1), help="the number of seeds (default: the suite's, or 1)")
    sweep.add_argument("--first-seed", type=_whole(0), default=0, help="(default: 0)")
    sweep.add_argument("-f", "--log-folder", type=Path, default=Path("logs"), help="(default: logs)")
    sweep.add_argument("--checkpoint-freq", type=_whole(1), help="steps between saves (default: the YAML's, or 10000)")
    sweep.add_argument("--jobs", type=_whole(1), help="runs at a time (default: 1, or on Slurm all)")
    sweep.add_argument("--trials", type=_whole(1), help="tune instead: a study of this many trials, with --jobs workers")
    sweep.add_argument(
        "--slurm", nargs="*", metavar="KEY=VALUE", help="submit to Slurm, with sbatch's options; time in minutes"
    )
    sweep.add_argument("--dry-run", action="store_true", help="list the runs, and change nothing")


def _add_summaries(commands: Any) -> None:
    report = commands.add_parser(
        "report", help="write learning curves and a table of a log folder's runs", epilog="This runs no code from the folder."
    )
    report.add_argument("-f", "--log-folder", type=Path, default=Path("logs"), help="or a report's curves.csv (default: logs)")
    report.add_argument("-o", "--output", type=Path, default=Path("report"), help="the folder to write to (default: report)")
    report.add_argument("--baseline", help="the name to test the others against (default: each env's best)")
    benchmark = commands.add_parser("benchmark", help="run the zoo's benchmark tool on a log folder's runs", epilog=_RUNS_CODE)
    benchmark.add_argument("-f", "--log-folder", type=Path, default=Path("logs"), help="(default: logs)")
    benchmark.add_argument("-o", "--output", type=Path, default=Path("benchmark.md"), help="(default: benchmark.md)")
    benchmark.add_argument("-n", "--n-timesteps", type=_whole(1), default=150_000, help="steps to play (default: 150000)")
    benchmark.add_argument("--seed", type=_whole(0), default=0, help="the seed of the envs (default: 0)")


def _add_run_tools(commands: Any) -> None:
    inspect = commands.add_parser("inspect", help="draw a saved model's options, or what it remembers", epilog=_RUNS_CODE)
    export = commands.add_parser("export", help="write a saved model's policy as one ONNX step", epilog=_RUNS_CODE)
    for command in (inspect, export):
        command.add_argument("run", type=Path, help="a run's folder, such as logs/svqn/CartPole-v1_1, or a model's file")
        command.add_argument("--env", metavar="ID", help="the env of a model that was saved from Python; may be module:ID")
    export.add_argument("-o", "--output", type=Path, help="the file to write (default: beside the model)")
    export.add_argument("--option-input", action="store_true", help="add an input that forces an option; -1 does not")
    inspect.add_argument("-o", "--output", type=Path, help="the folder to write to (default: inspect, in the run's folder)")
    inspect.add_argument("--episodes", type=int, default=10, help="episodes for each measurement (default: 10)")
    inspect.add_argument("--clip", action="store_true", help="options: also render GIFs; the env must support rgb_array")
    inspect.add_argument("--entries", type=int, nargs=2, help="options: the observation's entries to draw (default: 0 1)")
    inspect.add_argument("--steps", type=int, help="memory: steps to reconstruct; images show the last 12 (default: 40)")
    inspect.add_argument("--probabilities", type=float, nargs="+", help="memory: chances of seeing (default: 0.1 to 1)")
    inspect.add_argument("--seed", type=int, default=0, help="the seed of the envs and the actions (default: 0)")
    inspect.add_argument("--device", default="auto", help="cpu, cuda or auto (default: auto)")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="sb3-options", description="Tools for runs of VMOC, SVQN and the zoo's algorithms.")
    commands = parser.add_subparsers(dest="command", required=True)
    for add in (_add_sweep, _add_summaries, _add_run_tools):
        add(commands)
    args, unknown = parser.parse_known_args(arguments)
    args.zoo_arguments = unknown
    if args.zoo_arguments and args.command != "sweep":
        parser.error(f"unrecognized arguments: {' '.join(args.zoo_arguments)}")
    zoo_plugin.register()
    try:
        getattr(importlib.import_module(f"zoo_plugin.{_MODULES[args.command]}"), args.command)(args)
    except (ValueError, OSError, ImportError) as error:
        raise SystemExit(f"error: {error}") from None
