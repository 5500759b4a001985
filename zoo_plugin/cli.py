"""The ``sb3-options`` command."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import zoo_plugin


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="sb3-options", description="Tools for runs of VMOC and SVQN.")
    commands = parser.add_subparsers(dest="command", required=True)
    inspect = commands.add_parser("inspect", help="draw what a saved run's agent remembers")
    inspect.add_argument("run", type=Path, help="a run's folder, such as logs/svqn/CartPole-v1_1, or a model file in it")
    inspect.add_argument("-o", "--output", type=Path, help="the folder to write to (default: RUN/inspect)")
    inspect.add_argument("--episodes", type=int, default=10, help="episodes at each probability (default: 10)")
    inspect.add_argument("--steps", type=int, default=40, help="steps to reconstruct; images show the last 12 (default: 40)")
    inspect.add_argument(
        "--probabilities",
        type=float,
        nargs="+",
        default=[tenths / 10 for tenths in range(1, 11)],
        help="chances of seeing an observation (default: 0.1 to 1)",
    )
    inspect.add_argument("--seed", type=int, default=0, help="the seed of the envs and the actions (default: 0)")
    inspect.add_argument("--device", default="auto", help="cpu, cuda or auto (default: auto)")
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    args = _parser().parse_args(arguments)
    # Imported late, so that --help need not wait for torch.
    from zoo_plugin.inspection import inspect

    zoo_plugin.register()
    try:
        inspect(args)
    except (ValueError, OSError, ImportError) as error:
        raise SystemExit(f"error: {error}") from None
