"""A sweep on a real Slurm."""

import signal
import tempfile
from pathlib import Path

import pytest

# Importing it closes every logging handler, and within a test that would close the stream that pytest captures.
import submitit  # noqa: F401

import slurm
from sb3_options import VMOC
from test_sweep import TINY, command, saved_steps, start, wait_for

pytestmark = pytest.mark.skipif(slurm.why_not() is not None, reason=str(slurm.why_not()))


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
        process = start(sweep, tmp_path, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler))
        wait_for(lambda: saved_steps(first) >= 1000, process)
        job = (first / "slurm_job").read_text()
        run("scancel", "--signal=USR2", job)
        wait_for(lambda: run("squeue", "--noheader", "--format=%T", "--job", job) == "PENDING", process)
        stopped_at = saved_steps(first)

        # Leaving the command and coming back submits nothing twice.
        process.send_signal(signal.SIGINT)
        assert "The jobs go on" in process.communicate()[1]
        run("scontrol", "update", f"jobid={job}", "starttime=now")
        command(sweep)
        assert "Submitted" not in capsys.readouterr().err
        assert "Restarts=1" in run("scontrol", "show", "job", job)

        with pytest.raises(SystemExit, match="Slurm refused the jobs"):
            command(f"{sweep} partition=none --seeds 3")
    assert 1000 <= stopped_at < 6000 and f"at step {stopped_at:,} of 6,000" in (first / "output.txt").read_text()
    for seed, run in enumerate((first, second)):
        model = VMOC.load(run / "Pendulum-v1.zip")
        assert (model.seed, model.num_timesteps, model._n_updates) == (seed, 6000, 295)
