"""Running a sweep as a Slurm job array."""

import math
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import submitit
from submitit.core.utils import FailedJobError

from zoo_plugin.sweep.folders import RunFolder

#: Holds the id of the job that a run was last given to and, on a second line, any clusters that were named.
_JOB_FILE = "slurm_job"
_DEFAULT_MINUTES = 240
#: How often a job may reach its time limit and be requeued. Pre-emptions do not count.
_MAX_TIMEOUTS = 100
#: Many clusters allow no larger array.
_LARGEST_ARRAY = 1000
_LONGEST_WAIT_SECONDS = 30
#: submitit asks for a warning 90 seconds before the time limit. Slurm may send it a minute early, and a job starts slowly.
_EARLIEST_WARNING_SECONDS = 180
#: How long a job that has saved on SIGTERM waits for the warning to follow.
_SECONDS_BETWEEN_SIGNALS = 3


class _Job(submitit.helpers.Checkpointable):
    """On Slurm's warning the run's checkpoint saves, and hands the signal to submitit, which requeues this."""

    #: The time limit. A job that an earlier release submitted has none on record.
    minutes: float = math.inf
    #: What the folder had kept when this process began.
    _kept_at_start: int | None = None

    def __call__(self, path: Path) -> None:
        folder = RunFolder(path)
        with folder.output.open("ab") as output:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(output.fileno(), stream.fileno())
        self._kept_at_start = folder.kept_work()
        from zoo_plugin.sweep import worker

        try:
            worker.work(path)
        except SystemExit as stop:
            if stop.code == 128 + signal.SIGTERM:
                _requeue_unless_cancelled()
            raise

    def checkpoint(self, path: Path) -> submitit.helpers.DelayedSubmission:
        """submitit asks this for what to requeue."""
        seconds_left = self.minutes * 60 - (time.time() - psutil.Process().create_time())
        if seconds_left < _EARLIEST_WARNING_SECONDS and RunFolder(path).kept_work() == self._kept_at_start:
            raise SystemExit(
                f"error: time={self.minutes} ran out before anything was saved, so a requeued job would only start over. "
                "Raise it above the length of one trial, one evaluation or a run without a checkpoint."
            )
        self._kept_at_start = None
        return super().checkpoint(path)


def _requeue_unless_cancelled() -> None:
    """Both scancel and a pre-emption begin with SIGTERM. Only the second leaves the job running, or sends the warning."""
    time.sleep(_SECONDS_BETWEEN_SIGNALS)
    if _squeue("--format=%T", f"--jobs={submitit.JobEnvironment().job_id}") == {"RUNNING"}:
        signal.raise_signal(getattr(signal, f"SIG{submitit.JobEnvironment.USR_SIG}"))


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


def _squeue(*options: str) -> set[str]:
    """The words that squeue prints. Unlike submitit's own way to follow jobs, this needs no accounting database."""
    # Variables such as SQUEUE_PARTITION would hide jobs, as a hidden partition does without --all.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    command = ["squeue", "--noheader", "--array", "--all", *options]
    result = subprocess.run(command, capture_output=True, text=True, check=False, env=variables)
    if result.returncode:
        raise OSError(f"squeue failed: {result.stderr.strip()}. Run the same command when Slurm answers again.")
    return set(result.stdout.split())


class _Submission(NamedTuple):
    """The job that a run was last given to."""

    job_id: str
    #: The value of sbatch's ``--clusters``, if it had one.
    clusters: str = ""


def _submissions(folders: list[RunFolder]) -> dict[RunFolder, _Submission]:
    files = {folder: folder.path / _JOB_FILE for folder in folders}
    return {folder: _Submission(*file.read_text().split("\n")[:2]) for folder, file in files.items() if file.exists()}


def _in_queue(submissions: dict[RunFolder, _Submission]) -> dict[RunFolder, _Submission]:
    """Those whose job waits or runs."""
    queues = {
        clusters: _squeue("--format=%i", f"--user={os.getuid()}", *([f"--clusters={clusters}"] if clusters else []))
        for clusters in {submission.clusters for submission in submissions.values()}
    }
    return {folder: job for folder, job in submissions.items() if job.job_id in queues[job.clusters]}


def _submit(folders: list[RunFolder], root: Path, settings: dict[str, Any]) -> None:
    executor, task = submitit.SlurmExecutor(root / "slurm", max_num_timeout=_MAX_TIMEOUTS), _Job()
    executor.update_parameters(**settings)
    task.minutes = settings["time"]
    try:
        jobs = executor.map_array(task, [folder.path for folder in folders])
    except FailedJobError as error:
        raise ValueError(f"Slurm refused the jobs: {str(error).strip()} Check the options after --slurm.") from error
    options = settings["additional_parameters"]
    clusters = os.environ.get("SBATCH_CLUSTERS") or options.get("clusters") or options.get("cluster", "")
    for folder, job in zip(folders, jobs, strict=True):
        (folder.path / _JOB_FILE).write_text(f"{job.job_id}\n{clusters}".strip())
    print(f"Submitted {len(jobs)} run(s) as job {jobs[0].job_id.partition('_')[0]}.", file=sys.stderr)


def run_on_slurm(
    folders: list[RunFolder], root: Path, settings: dict[str, Any], jobs: int | None, ended: Callable[[RunFolder], None]
) -> None:
    """Submit the runs that are not in the queue already, and wait for all. Ctrl-C ends only the waiting."""
    queued = _in_queue(_submissions(folders))
    new = [folder for folder in folders if folder not in queued]
    for start in range(0, len(new), _LARGEST_ARRAY):
        _submit(new[start : start + _LARGEST_ARRAY], root, settings | {"array_parallelism": jobs or _LARGEST_ARRAY})
    started, waiting = time.monotonic(), _submissions(folders)
    try:
        while waiting:
            # Short sweeps end promptly, and long ones spare the controller.
            time.sleep(min(1 + (time.monotonic() - started) / 50, _LONGEST_WAIT_SECONDS))
            try:
                queued = _in_queue(waiting)
            except OSError:
                continue
            for folder in waiting:
                if folder not in queued:
                    ended(folder)
            waiting = queued
    except KeyboardInterrupt:
        print("The jobs go on. Run the same command to watch them again, or scancel to stop them.", file=sys.stderr)
        raise SystemExit(130) from None
