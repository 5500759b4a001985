"""Running a sweep on this machine."""

import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Any

import joblib

from zoo_plugin.sweep.folders import RunFolder

if sys.platform == "win32":
    # There, SIGTERM kills at once. Ctrl-Break can be handled, and is sent to a process group.
    _STOP_SIGNAL, _CREATION_FLAGS = signal.CTRL_BREAK_EVENT, subprocess.CREATE_NEW_PROCESS_GROUP
else:
    _STOP_SIGNAL, _CREATION_FLAGS = signal.SIGTERM, 0


def run_locally(folders: list[RunFolder], jobs: int, ended: Callable[[RunFolder], None]) -> None:
    """Work through the runs, ``jobs`` at a time. Each has a process of its own, so no crash takes another with it.

    SIGTERM and Ctrl-C go on to the runs, which save. Once they have, this exits with 128 plus the signal.
    """
    processes: list[subprocess.Popen[bytes]] = []
    received: list[int] = []
    launching = threading.RLock()

    def stop(number: int, _: Any) -> None:
        with launching:
            received.append(number)
            for process in processes:
                process.send_signal(_STOP_SIGNAL)

    def run_one(folder: RunFolder) -> None:
        command = [sys.executable, "-u", "-m", "zoo_plugin.sweep.worker", str(folder.path)]
        with launching:
            if received:
                return
            with folder.output.open("ab") as output:
                process = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, creationflags=_CREATION_FLAGS
                )
            processes.append(process)
        process.wait()
        if not received:
            ended(folder)

    previous = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        joblib.Parallel(jobs, backend="threading", batch_size=1)(map(joblib.delayed(run_one), folders))
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if received:
        print("Stopped. Run the same command to go on.", file=sys.stderr)
        raise SystemExit(128 + received[0])
