"""Running a sweep as a Slurm job array."""

import getpass
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError

from zoo_plugin.sweep.folders import RunFolder

#: The id of the job that a run was last given to.
_JOB_FILE = "slurm_job"
_DEFAULT_MINUTES = 240
#: How often a job may reach its time limit and be requeued. Pre-emptions do not count.
_MOST_TIMEOUTS = 100
#: Many clusters allow no larger array.
_LARGEST_ARRAY = 1000
_LONGEST_WAIT = 30


class _Job(submitit.helpers.Checkpointable):
    """On Slurm's warning the run's checkpoint saves, and hands the signal to submitit, which requeues this."""

    def __call__(self, path: Path) -> None:
        with RunFolder(path).output.open("ab") as output:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(output.fileno(), stream.fileno())
        from zoo_plugin.sweep.worker import work

        work(path)


def parameters(options: list[str]) -> dict[str, Any]:
    """submitit's parameters, from sbatch's long options as ``key=value``."""
    if shutil.which("sbatch") is None:
        raise ValueError("--slurm needs Slurm's sbatch, which is not on the PATH. Run this on the cluster, or leave it out.")
    given = {key.replace("_", "-"): value or True for key, _, value in (option.partition("=") for option in options)}
    if own := given.keys() & {"array", "signal", "output", "error", "ntasks", "nodes", "no-requeue"}:
        raise ValueError(f"The sweep sets sbatch's '{own.pop()}' itself. Leave it out; --jobs limits how many run at once.")
    minutes = str(given.pop("time", _DEFAULT_MINUTES))
    if not minutes.isdigit() or int(minutes) < 3:
        raise ValueError(f"time={minutes} must be a number of minutes, from 3 up, such as time=240.")
    named = {"time": int(minutes), "job_name": given.pop("job-name", "sb3-options"), "wckey": given.pop("wckey", None)}
    return named | {"additional_parameters": {"requeue": True, **given}}


def _queued() -> set[str]:
    """The ids of the user's jobs that wait or run. Unlike submitit's own way, this needs no accounting database."""
    command = ["squeue", "--noheader", "--array", "--user", getpass.getuser(), "--format=%i"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise OSError(f"squeue failed: {result.stderr.strip()}. Run the same command when Slurm answers again.")
    return set(result.stdout.split())


def _job_id(folder: RunFolder) -> str | None:
    file = folder.path / _JOB_FILE
    return file.read_text() if file.exists() else None


def _submit(folders: list[RunFolder], root: Path, settings: dict[str, Any]) -> None:
    executor = submitit.SlurmExecutor(root / "slurm", max_num_timeout=_MOST_TIMEOUTS)
    executor.update_parameters(**settings)
    try:
        jobs = executor.map_array(_Job(), [folder.path for folder in folders])
    except FailedJobError as error:
        raise ValueError(f"Slurm refused the jobs: {str(error).strip()} Check the options after --slurm.") from error
    for folder, job in zip(folders, jobs, strict=True):
        (folder.path / _JOB_FILE).write_text(job.job_id)
    print(f"Submitted {len(jobs)} run(s) as job {jobs[0].job_id.partition('_')[0]}.", file=sys.stderr)


def run_on_slurm(
    folders: list[RunFolder], root: Path, settings: dict[str, Any], jobs: int | None, ended: Callable[[RunFolder], None]
) -> None:
    """Submit the runs that are not in the queue already, and wait for all. Ctrl-C ends only the waiting."""
    queued = _queued()
    new = [folder for folder in folders if _job_id(folder) not in queued]
    for start in range(0, len(new), _LARGEST_ARRAY):
        _submit(new[start : start + _LARGEST_ARRAY], root, settings | {"array_parallelism": jobs or _LARGEST_ARRAY})
    started = time.monotonic()
    try:
        while folders:
            # Short sweeps end promptly, and long ones spare the controller.
            time.sleep(min(1 + (time.monotonic() - started) / 50, _LONGEST_WAIT))
            try:
                queued = _queued()
            except OSError:
                continue
            for folder in folders:
                if _job_id(folder) not in queued:
                    ended(folder)
            folders = [folder for folder in folders if _job_id(folder) in queued]
    except KeyboardInterrupt:
        print("The jobs go on. Run the same command to watch them again, or scancel to stop them.", file=sys.stderr)
        raise SystemExit(130) from None
