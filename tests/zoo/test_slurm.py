"""A sweep on a real Slurm, and on a stand-in for what one machine cannot show."""

import os
import signal
import sys
import tempfile
import time
import types
from pathlib import Path

import pytest

# Importing it closes every logging handler, and within a test that would close the stream that pytest captures.
import submitit  # noqa: F401

import slurm
from sb3_options import VMOC
from sweep_helpers import TINY, command, saved_steps, start, wait_for
from zoo_plugin.sweep import folders, worker
from zoo_plugin.sweep import slurm as sweep_slurm
from zoo_plugin.sweep.plan import Run


@pytest.mark.skipif(slurm.why_not() is not None, reason=str(slurm.why_not()))
def test_an_interrupted_job_requeues_and_resumes(tmp_path, monkeypatch, capsys):
    sweep = (
        f"sweep --algo vmoc --env Pendulum-v1 --seeds 2 -n 6000 --checkpoint-freq 1000 --eval-freq -1 {TINY} --slurm time=30"
    )
    first, second = (tmp_path / f"logs/vmoc/Pendulum-v1_{number}" for number in (1, 2))
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as folder, slurm.cluster(Path(folder)) as (env, run):
        monkeypatch.chdir(tmp_path)
        for name in ("SLURM_CONF", "PATH"):
            monkeypatch.setenv(name, env[name])
        monkeypatch.setenv("SQUEUE_PARTITION", "another")
        process = start(sweep, tmp_path, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler))
        wait_for(lambda: saved_steps(first) >= 1000, process)
        jobs = [(folder / "slurm_job").read_text() for folder in (first, second)]
        run("scancel", "--signal=USR2", jobs[0])
        # A pre-emption with a grace time begins with this signal.
        wait_for(lambda: saved_steps(second) >= 1000, process)
        run("scancel", "--signal=TERM", jobs[1])
        wait_for(lambda: run("squeue", "--noheader", "--array", "--format=%T").split() == ["PENDING"] * 2, process)
        stopped_at = [saved_steps(first), saved_steps(second)]

        # Leaving the command and coming back submits nothing twice.
        process.send_signal(signal.SIGINT)
        assert "The jobs go on" in process.communicate()[1]
        # This skips Slurm's two minutes before a restart. A job begun in the second of its requeueing would be killed.
        time.sleep(1)
        for job in jobs:
            run("scontrol", "update", f"jobid={job}", "starttime=now")
        command(sweep)
        assert "Submitted" not in capsys.readouterr().err
        assert all("Restarts=1" in run("scontrol", "show", "job", job) for job in jobs)

        with pytest.raises(SystemExit, match="Slurm refused the jobs"):
            command(f"{sweep} partition=none --seeds 3")
    for seed, (run, step) in enumerate(zip((first, second), stopped_at, strict=True)):
        assert 1000 <= step < 6000 and f"at step {step:,} of 6,000" in (run / "output.txt").read_text()
        model = VMOC.load(run / "Pendulum-v1.zip")
        assert (model.seed, model.num_timesteps, model._n_updates) == (seed, 6000, 295)


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Puts a shell script on the PATH in place of one of Slurm's commands."""
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def install(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    return install


def test_a_job_in_a_hidden_partition_of_another_cluster_is_seen(stand_in, tmp_path, monkeypatch):
    stand_in("sbatch", f"echo sent >> {tmp_path}/sent; echo Submitted batch job 7 on cluster far")
    stand_in("srun", "")
    stand_in("squeue", 'case "$*" in *--all*--clusters=far*) echo CLUSTER: far; echo 7; echo 7_0;; esac')
    claimed, ended, waits = folders.claim(tmp_path, [Run("vmoc", "vmoc", "Pendulum-v1", 0, {})]), [], []

    def interrupt_after_one_look(seconds):
        waits.append(seconds)
        if len(waits) % 2 == 0:
            raise KeyboardInterrupt

    monkeypatch.setattr(sweep_slurm, "time", types.SimpleNamespace(sleep=interrupt_after_one_look, monotonic=time.monotonic))
    for options in (["clusters=far"], []):
        with pytest.raises(SystemExit, match="130"):
            sweep_slurm.run_on_slurm(claimed, tmp_path, sweep_slurm.parameters(options), None, ended.append)
    assert ended == [] and (tmp_path / "sent").read_text() == "sent\n"


@pytest.fixture
def job(tmp_path, monkeypatch):
    """Runs a study's job in this process, with a function in place of its work."""
    monkeypatch.setattr(os, "dup2", lambda *_: None)
    (folder,) = folders.claim(tmp_path, [Run("vmoc", "vmoc", "Pendulum-v1", 0, {}, trials=5)])

    def run(work, minutes):
        task = sweep_slurm._Job()
        task.minutes = minutes
        monkeypatch.setattr(worker, "work", lambda path: work(task, folder))
        task(folder.path)

    return run


def test_a_job_that_keeps_nothing_within_its_time_limit_fails_with_the_reason(job):
    requeued = []

    def warn(task, folder):
        requeued.append(task.checkpoint(folder.path).args == (folder.path,))

    def finish_a_trial_and_warn(task, folder):
        folder.progress = 0.2
        warn(task, folder)

    job(finish_a_trial_and_warn, minutes=3)
    # So far from the limit, the warning is a pre-emption.
    job(warn, minutes=10_000)
    with pytest.raises(SystemExit, match="time=3 ran out before anything was saved"):
        job(warn, minutes=3)
    assert requeued == [True, True]


@pytest.mark.parametrize(("state", "is_requeued"), [("RUNNING", True), ("COMPLETING", False)])
def test_sigterm_requeues_a_job_unless_it_was_cancelled(state, is_requeued, job, stand_in, monkeypatch):
    stand_in("squeue", f"echo {state}")
    raised = []
    monkeypatch.setenv("SUBMITIT_EXECUTOR", "slurm")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setattr(sweep_slurm, "_SECONDS_BETWEEN_SIGNALS", 0)
    monkeypatch.setattr(signal, "raise_signal", raised.append)
    with pytest.raises(SystemExit, match="143"):
        job(lambda *_: sys.exit(128 + signal.SIGTERM), minutes=30)
    assert raised == [signal.SIGUSR2] * is_requeued
