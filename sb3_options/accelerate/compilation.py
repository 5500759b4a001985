"""An algorithm's losses under ``torch.compile``."""

import warnings
from collections.abc import Callable
from typing import Any

import torch as th

from sb3_options.accelerate.gradients import Gradients, Trainable, differentiate
from sb3_options.accelerate.graphs import is_capturing


def _with_own_code(function: Callable[..., Any]) -> Callable[..., Any]:
    """The compiler keeps eight versions of a code object and then gives up, which a study's ninth trial would meet."""

    def call(*arguments: Any) -> Any:
        return function(*arguments)

    call.__code__ = call.__code__.replace()
    return call


class CompiledLosses:
    """Compiles a function, not modules, so that saved weights keep their names."""

    def __init__(self, policy: Trainable) -> None:
        self._policy = policy
        self._compiled: dict[bool, Callable[..., Any]] = {}
        self._impossible = False

    def differentiate(self, losses: Callable[..., Any], arguments: tuple[Any, ...], as_graphs: bool) -> Gradients | None:
        """The losses' gradient, or ``None``, after one warning, if they cannot be compiled.

        :param as_graphs: On CUDA, let the compiler replay the forward and the backward pass as CUDA graphs of its own.
        """
        if self._impossible:
            return None
        as_graphs = as_graphs and self._policy.device.type == "cuda"
        try:
            if as_graphs not in self._compiled:
                mode = "reduce-overhead" if as_graphs else None
                self._compiled[as_graphs] = th.compile(_with_own_code(losses), fullgraph=True, dynamic=False, mode=mode)
            if as_graphs:
                th.compiler.cudagraph_mark_step_begin()
            # The compiler otherwise refuses even to read a recurrent layer's weights.
            with th._dynamo.config.patch(allow_rnn=True):
                loss, metrics = self._compiled[as_graphs](*arguments)
            return differentiate(self._policy, loss, metrics)
        except Exception as error:  # Compilers fail in many ways. An error of the losses' own comes again without one.
            if is_capturing.get():
                # This code has been compiled and run already, so it is the capture that has failed.
                raise
            self._impossible = True
            reason = next(iter(str(error).strip().splitlines()), "")
            warnings.warn(
                f"compile_update=True has no effect, and training goes on without it: {type(error).__name__}: {reason}",
                stacklevel=2,
            )
            return None
