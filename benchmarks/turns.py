"""Timing ``learn`` loops side by side. Each runs in a process of its own, and they take short turns on one core.

A shared machine's speed drifts by tens of percent within a minute. Turns of about a second give all the same share of that.
"""

import multiprocessing
import os
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback


class Timing(NamedTuple):
    #: For each turn, the env steps a second, and the frames a second that got a TD loss.
    steps: np.ndarray
    frames: np.ndarray


class _TakeTurns(BaseCallback):
    """Holds ``learn`` at the start of a rollout, and lets it go on for as many steps as the other end of a pipe says."""

    def __init__(self, pipe: Connection, clock: Callable[[], float]) -> None:
        super().__init__()
        self.pipe, self.clock = pipe, clock
        self.frames = 0.0
        self.turn: tuple[int, int, float] | None = None

    def _on_training_start(self) -> None:
        if (buffer := getattr(self.model, "replay_buffer", None)) is None:
            return
        # Replacing our buffers' ``sample`` would make them take it for a user's own way of sampling.
        method = "sample_to_train" if hasattr(buffer, "sample_to_train") else "sample"
        sample = getattr(buffer, method)

        def counting(*args: Any, **kwargs: Any) -> Any:
            batch = sample(*args, **kwargs)
            self.frames += float(batch.mask.sum()) if hasattr(batch, "mask") else len(batch.rewards)
            return batch

        setattr(buffer, method, counting)

    def _on_rollout_start(self) -> None:
        now = self.model.num_timesteps
        if self.turn is not None:
            first, steps, started = self.turn
            if now < first + steps:
                return
            self.pipe.send((now - first, self.frames, self.clock() - started))
        steps = self.pipe.recv()
        self.frames, self.turn = 0.0, (now, steps, self.clock())

    def _on_step(self) -> bool:
        return True


def _work(build: Callable[[], Any], pipe: Connection, on_gpu: bool) -> None:
    th.set_num_threads(1)
    # With a GPU, the backward pass, the driver and the compiler have threads of their own.
    if hasattr(os, "sched_setaffinity") and not on_gpu:
        # This also holds JAX, which has no setting for it, to one thread's worth.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    # Processor time leaves out whatever else the machine is doing, but also the wait for a GPU.
    build().learn(10_000_000, _TakeTurns(pipe, time.perf_counter if on_gpu else time.process_time))


def take_turns(
    builders: dict[str, Callable[[], Any]], warm_up: int, steps: int, rounds: int, on_gpu: bool = False
) -> dict[str, Timing]:
    """Time each model over ``rounds`` turns of ``steps``, after ``warm_up`` steps. The builders must be picklable."""
    context, pipes, workers = multiprocessing.get_context("spawn"), {}, []
    for name, build in builders.items():
        pipes[name], other_end = context.Pipe()
        workers.append(context.Process(target=_work, args=(build, other_end, on_gpu)))
        workers[-1].start()
        other_end.close()

    def one_round(length: int) -> np.ndarray:
        results = []
        for pipe in pipes.values():
            pipe.send(length)
            results.append(pipe.recv())
        return np.array(results).T

    try:
        for pipe in pipes.values():
            pipe.send(warm_up)
        for pipe in pipes.values():
            pipe.recv()
        done, frames, seconds = np.stack([one_round(steps) for _ in range(rounds)], axis=-1)
    finally:
        for worker in workers:
            worker.kill()
    return dict(zip(builders, map(Timing, done / seconds, frames / seconds), strict=True))
