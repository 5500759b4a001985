"""The zoo's own benchmark tool, which otherwise works only in a clone of the zoo."""

import argparse
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

from zoo_plugin.report.curves import FinishedRun, finished_runs


def _latest(root: Path) -> dict[tuple[str, str], FinishedRun]:
    """The tool takes one run for an algorithm and env: the last that finished, and a variant only if there is no other."""
    runs = sorted(finished_runs(root), key=lambda run: run.name.partition(" ")[0] == run.arguments["algo"])
    return {(run.arguments["algo"], run.arguments["env"]): run for run in runs}


def benchmark(args: argparse.Namespace) -> None:
    runs, output, here = _latest(args.log_folder.resolve()), args.output.resolve(), Path.cwd()
    failed = []

    def enjoy(command: list[str]) -> int:
        """Stands in for the tool's ``python enjoy.py``."""
        run = runs[command[command.index("--algo") + 1], command[command.index("--env") + 1]]
        packages = run.arguments.get("gym_packages")
        command = [sys.executable, "-m", "rl_zoo3.enjoy", *command[2:], *(["--gym-packages", *packages] if packages else [])]
        print(f"Playing {run.folder}", flush=True)
        if status := subprocess.run(command, cwd=here, check=False).returncode:
            failed.append(str(run.folder))
        return status

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for (algo, _), run in runs.items():
            shutil.copytree(
                run.folder, scratch / "runs" / algo / run.folder.name, ignore=shutil.ignore_patterns("checkpoint", "replay*")
            )
        (scratch / "played").mkdir()
        options = {
            "--log-dir": scratch / "runs",
            "--benchmark-dir": scratch / "played",
            "-n": args.n_timesteps,
            "--seed": args.seed,
        }
        argv = ["benchmark.py", "--no-hub", "--with-mujoco", *(str(word) for option in options.items() for word in option)]
        # The tool overwrites benchmark.md in the working folder.
        os.chdir(scratch)
        try:
            with mock.patch("sys.argv", argv), mock.patch("subprocess.call", enjoy):
                scored = len(runpy.run_module("rl_zoo3.benchmark")["results_df"])
        finally:
            os.chdir(here)
        output.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(scratch / "benchmark.md", output)
    print(f"Wrote {output}.")
    if failed:
        raise SystemExit(f"error: The zoo could not play {', '.join(failed)}. Its messages are above.")
    if scored < len(runs):
        raise SystemExit(f"error: {len(runs) - scored} run(s) ended no episode in {args.n_timesteps} steps. Raise -n.")
