"""Turning a request to stop into a save at a moment when the model is whole, and then an exit."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

#: Slurm warns with whichever signal the job asked for, which is usually one of the last two.
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2") if hasattr(signal, name)]


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _find_call(frame: FrameType | None, name: str, owner: object) -> FrameType | None:
    """The call of ``owner``'s method ``name`` that led to ``frame``, if there is one."""
    return next((call for call in _stack(frame) if call.f_code.co_name == name and call.f_locals.get("self") is owner), None)


def watch_learn(model: OffPolicyAlgorithm) -> Callable[[], bool]:
    """A test of whether the current call of ``learn`` still runs. SB3 tells no callback when an exception ends it."""
    call = _find_call(sys._getframe(), "learn", model)
    return lambda: any(frame is call for top in sys._current_frames().values() for frame in _stack(top))


class StopRequests:
    """Catches the signals while ``model`` learns. A second Ctrl-C interrupts at once.

    The same signal often kills the env's workers too, so the save comes before the env is next stepped.

    :param save: Saves the model and cleans up.
    """

    def __init__(self, model: OffPolicyAlgorithm, save: Callable[[], None]) -> None:
        self._model, self._save = model, save
        self._learning = watch_learn(model)
        self._requested: int | None = None
        self._previous: dict[int, Any] = {}
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                earlier = getattr(signal.getsignal(number), "__self__", None)
                if isinstance(earlier, StopRequests) and not earlier._learning():
                    earlier.close()
                # A signal that is ignored, or handled outside Python, stays so.
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._previous[number] = signal.signal(number, self._handle)

    def close(self) -> None:
        """Give the signals back to their earlier handlers."""
        for number, handler in self._previous.items():
            if signal.getsignal(number) == self._handle and threading.current_thread() is threading.main_thread():
                signal.signal(number, handler)
        if self._requested is not None:
            vars(self._model.env).pop("step", None)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if not self._learning() or number == self._requested == signal.SIGINT:
            self.close()
            signal.raise_signal(number)
        elif self._requested is None:
            self._requested = number
            if _find_call(frame, "step", self._model.env):
                self.obey()
            vars(self._model.env)["step"] = lambda actions: self.obey()

    def obey(self) -> None:
        """If a stop was requested, save, run the handler that was there before (submitit's requeues), and exit."""
        if self._requested is None:
            return
        vars(self._model.env).pop("step", None)
        self._save()
        print(f"Saved at step {self._model.num_timesteps}, unfinished. Run the same command to go on.", file=sys.stderr)
        previous = self._previous[self._requested]
        if callable(previous) and previous is not signal.default_int_handler:
            previous(self._requested, None)
        # Not KeyboardInterrupt, on which the zoo saves a final model and reports success.
        raise SystemExit(128 + self._requested)
