"""The ``sb3-options`` command."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import zoo_plugin


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="sb3-options", description="Tools for runs of VMOC and SVQN.")
    commands = parser.add_subparsers(dest="command", required=True)
    inspect = commands.add_parser("inspect", help="draw a saved run's options, or what its agent remembers")
    export = commands.add_parser("export", help="write a saved run's policy as one ONNX step")
    for command in (inspect, export):
        command.add_argument("run", type=Path, help="a run's folder, such as logs/svqn/CartPole-v1_1, or a model file in it")
    export.add_argument("-o", "--output", type=Path, help="the file to write (default: beside the model)")
    inspect.add_argument("-o", "--output", type=Path, help="the folder to write to (default: RUN/inspect)")
    inspect.add_argument("--episodes", type=int, default=10, help="episodes for each measurement (default: 10)")
    inspect.add_argument("--clip", action="store_true", help="options: also render a GIF; the env must support rgb_array")
    inspect.add_argument("--steps", type=int, help="memory: steps to reconstruct; images show the last 12 (default: 40)")
    inspect.add_argument("--probabilities", type=float, nargs="+", help="memory: chances of seeing (default: 0.1 to 1)")
    inspect.add_argument("--seed", type=int, default=0, help="the seed of the envs and the actions (default: 0)")
    inspect.add_argument("--device", default="auto", help="cpu, cuda or auto (default: auto)")
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    args = _parser().parse_args(arguments)
    zoo_plugin.register()
    # Imported late, so that --help need not wait for torch.
    from zoo_plugin.exporting import export
    from zoo_plugin.inspection import inspect

    try:
        {"inspect": inspect, "export": export}[args.command](args)
    except (ValueError, OSError, ImportError) as error:
        raise SystemExit(f"error: {error}") from None
