"""Turning a request to stop into a save at a moment when the model is whole, and then an exit."""

import signal
import sys
import threading
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

#: Slurm warns with whichever signal the job asked for, which is usually one of the last two.
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2") if hasattr(signal, name)]


def _calls(frame: FrameType | None, name: str, owner: object) -> bool:
    """Whether the method ``name`` of ``owner`` is on the stack of ``frame``."""
    frames = traceback.walk_stack(frame) if frame else ()
    return any(f.f_code.co_name == name and f.f_locals.get("self") is owner for f, _ in frames)


def is_learning(model: OffPolicyAlgorithm) -> bool:
    return any(_calls(frame, "learn", model) for frame in sys._current_frames().values())


class StopRequests:
    """Catches the signals while ``model`` learns. A second Ctrl-C interrupts at once.

    The same signal often kills the env's workers too, so the save comes before the env is next stepped.

    :param save: Saves the model and cleans up.
    """

    def __init__(self, model: OffPolicyAlgorithm, save: Callable[[], None]) -> None:
        self._model, self._save = model, save
        self._requested: int | None = None
        self._previous: dict[int, Any] = {}
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                # A signal that is ignored, or handled outside Python, stays so.
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._previous[number] = signal.signal(number, self._handle)

    def close(self) -> None:
        """Give the signals back to their earlier handlers."""
        for number, handler in self._previous.items():
            if signal.getsignal(number) == self._handle:
                signal.signal(number, handler)
        if self._requested is not None:
            vars(self._model.env).pop("step", None)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        # SB3 tells no callback when an exception ends learn, so this handler may have outlived it.
        if not is_learning(self._model) or number == self._requested == signal.SIGINT:
            self.close()
            signal.raise_signal(number)
        elif self._requested is None:
            self._requested = number
            if _calls(frame, "step", self._model.env):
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
