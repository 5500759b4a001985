import gc
import os
import runpy
import signal
import sys
import warnings

import pytest
import torch as th
from hypothesis import settings

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("OMP_NUM_THREADS", "1")
th.set_num_threads(1)
# Tracing makes many short-lived objects, and each full collection walks all of torch.
gc.set_threshold(20_000)

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture
def zoo(tmp_path, monkeypatch):
    """Runs one of the zoo's scripts as ``python -m`` would, in this process and an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(script, arguments):
        monkeypatch.setattr(sys, "argv", [script, *arguments.split()])
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*found in sys.modules")
            runpy.run_module(f"rl_zoo3.{script}", run_name="__main__")

    return run


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def in_process(here, monkeypatch):
    """Has a sweep's runs work in this process, which spares each the start of Python."""
    import rl_zoo3

    from zoo_plugin.sweep import local, worker

    def run_locally(waiting, jobs, ended):
        for folder in waiting:
            worker.work(folder.path)
            ended(folder)

    monkeypatch.setattr(local, "run_locally", run_locally)
    # A worker leaves these changed.
    monkeypatch.setattr("rl_zoo3.train.ExperimentManager", rl_zoo3.train.ExperimentManager)
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "orig_argv", [])
    handler = signal.getsignal(signal.SIGINT)
    yield
    signal.signal(signal.SIGINT, handler)
