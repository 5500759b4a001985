"""Holding back the signals that ask a process to stop, until its run has been saved."""

import signal
import threading
from types import FrameType
from typing import Any, NoReturn

#: Slurm warns with whichever signal the job asked for, usually USR1 or USR2. On Windows a process can only send BREAK.
_NAMES = ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGBREAK")
_SIGNALS = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]


class StopSignals:
    """Notes the signals in ``received`` instead of acting on them. A second Ctrl-C interrupts at once."""

    def __init__(self) -> None:
        self.received: list[int] = []
        self._earlier_handlers: dict[int, Any] = {}
        # Python lets only its main thread handle signals.
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                # A signal that is ignored, or handled outside Python, stays so.
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._earlier_handlers[number] = signal.signal(number, self._note)

    def _note(self, number: int, _: FrameType | None) -> None:
        if number not in self.received:
            self.received.append(number)
        elif number == signal.SIGINT:
            raise KeyboardInterrupt

    def close(self) -> None:
        """Give the signals back to their earlier handlers."""
        for number, handler in self._earlier_handlers.items():
            if signal.getsignal(number) == self._note:
                signal.signal(number, handler)

    def exit(self) -> NoReturn:
        """Run the earlier handler of each signal that came (submitit's requeues the job), then exit."""
        for number in self.received:
            handler = self._earlier_handlers[number]
            if callable(handler) and handler is not signal.default_int_handler:
                handler(number, None)
        # On KeyboardInterrupt the zoo would save a final model and report success.
        raise SystemExit(128 + self.received[0])
