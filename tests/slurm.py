"""A real Slurm of one machine, on loopback, in a folder of its own."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "srun", "squeue", "scontrol", "scancel", "sinfo")
PATH = f"{os.environ['PATH']}{os.pathsep}/usr/sbin"

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.socket
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=ALL Default=YES State=UP
"""


def why_not():
    """The reason why no Slurm can be started here, if there is one."""
    if missing := [program for program in PROGRAMS if shutil.which(program, path=PATH) is None]:
        return f"needs Slurm and munge, but {missing[0]} is not installed"
    return None if os.geteuid() == 0 else "only root can start Slurm's daemons"


def _free_ports():
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


def _wait(condition, folder):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, [log.read_text() for log in folder.glob("*.out")]
        time.sleep(0.2)


@contextmanager
def cluster(folder):
    """Yields the environment in which Slurm's commands talk to this cluster, and a function that runs one."""
    host = socket.gethostname().partition(".")[0]
    (folder / "slurm.conf").write_text(CONFIGURATION.format(host=host, folder=folder, ports=_free_ports()))
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    env = os.environ | {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": PATH}

    def run(*command):
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60, check=False).stdout.strip()

    with ExitStack() as stack:

        def daemon(name, *options):
            log = stack.enter_context((folder / f"{name}.out").open("w"))
            process = subprocess.Popen([name, *options], env=env, stdout=log, stderr=log)
            stack.callback(process.wait)
            stack.callback(process.kill)

        files = {"key-file": "key", "socket": "socket", "pid-file": "pid", "seed-file": "seed"}
        daemon("munged", "--foreground", "--force", *(f"--{flag}={folder}/munge.{suffix}" for flag, suffix in files.items()))
        _wait((folder / "munge.socket").exists, folder)
        daemon("slurmctld", "-D")
        daemon("slurmd", "-D", "-N", host)
        _wait(lambda: run("sinfo", "--noheader", "--format=%T") == "idle", folder)
        try:
            yield env, run
        finally:
            run("scancel", "--user=root")
            _wait(lambda: not run("squeue", "--noheader"), folder)
