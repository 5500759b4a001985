"""The zoo's own benchmark tool, which otherwise works only in a clone of the zoo.

The tool plays each model with ``python enjoy.py``, a file that only a clone has, unless it finds that model's episodes in its
benchmark folder already. So we play the models first, and leave the tool to make the table.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from huggingface_sb3 import EnvironmentName, ModelName
from stable_baselines3.common.monitor import load_results

from sb3_options.support.files import atomic_write
from zoo_plugin.report.log_folder import FinishedRun, finished_runs


def _latest(root: Path) -> list[FinishedRun]:
    """The tool takes one run for an algorithm and env: the last that finished, and a variant only if there is no other."""
    variants_first = sorted(finished_runs(root), key=lambda run: run.name.partition(" ")[0] == run.arguments["algo"])
    return list({(run.arguments["algo"], run.arguments["env"]): run for run in variants_first}.values())


def _copy(run: FinishedRun, logs: Path) -> Path:
    """Make the run the only one of its algorithm and env under ``logs``, and return its folder there."""
    algo, env = run.arguments["algo"], EnvironmentName(run.arguments["env"])
    copy = shutil.copytree(run.folder, logs / algo / f"{env}_1", ignore=shutil.ignore_patterns("checkpoint", "replay*"))
    if env != env.gym_id:
        # For an id such as ALE/Pong-v5 the tool looks for the settings here, and would otherwise ask the model hub.
        shutil.copytree(copy / env, logs / algo / f"{env.gym_id}_1" / env.gym_id)
    return copy


def _play(run: FinishedRun, logs: Path, episodes: Path, args: argparse.Namespace) -> bool:
    """Run the zoo's ``enjoy`` as the tool would, and tell whether it succeeded."""
    options = {
        "--algo": run.arguments["algo"],
        "--env": run.arguments["env"],
        "--folder": logs,
        "--reward-log": episodes,
        "--n-timesteps": args.n_timesteps,
        "--seed": args.seed,
        "--num-threads": 2,
        "--verbose": 0,
    }
    command = [sys.executable, "-m", "rl_zoo3.enjoy", "--no-render", *(f"{flag}={value}" for flag, value in options.items())]
    if packages := run.arguments.get("gym_packages"):
        command += ["--gym-packages", *packages]
    print(f"Playing {run.folder}", flush=True)
    return subprocess.run(command, check=False).returncode == 0


def _tabulate(logs: Path, played: Path, output: Path) -> None:
    command = [sys.executable, "-m", "rl_zoo3.benchmark", "--no-hub", f"--log-dir={logs}", f"--benchmark-dir={played}"]
    # The tool overwrites benchmark.md in its working folder, so that must not be the user's.
    if subprocess.run(command, cwd=logs, stdout=subprocess.DEVNULL, check=False).returncode:
        raise SystemExit("error: The zoo's benchmark tool failed. Its messages are above.")
    page = (played / "benchmark.md").read_text()
    with atomic_write(output) as file:
        file.write(page.encode())
    print(*(line for line in page.splitlines() if line.startswith("|")), f"Wrote {output}.", sep="\n")


def benchmark(args: argparse.Namespace) -> None:
    """Play the runs. The zoo opens their pickles and evaluates their settings, so they must be trusted."""
    runs, problems = _latest(args.log_folder), []
    with tempfile.TemporaryDirectory() as scratch:
        logs, played = Path(scratch, "logs"), Path(scratch, "played")
        for run in runs:
            copy = _copy(run, logs)
            episodes = played / ModelName(run.arguments["algo"], EnvironmentName(run.arguments["env"]))
            if not _play(run, logs, episodes, args):
                problems.append(f"The zoo could not play {run.folder}. Its messages are above.")
            elif load_results(str(episodes)).empty:
                problems.append(f"{run.folder} ended no episode in {args.n_timesteps} steps. Raise -n.")
            else:
                continue
            # The tool would try to play it again.
            shutil.rmtree(copy)
        if len(problems) < len(runs):
            _tabulate(logs, played, args.output)
    if problems:
        raise SystemExit(f"error: {' '.join(problems)}")
