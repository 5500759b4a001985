"""An algorithm's losses under ``torch.compile``."""

import warnings
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch as th

from sb3_options.accelerate.gradients import Gradients, Trainable, differentiate
from sb3_options.accelerate.versions import torch_is_tested


def _with_own_code(function: Callable[..., Any]) -> Callable[..., Any]:
    """The compiler keeps eight versions of a code object and then gives up, which a study's ninth trial would meet."""

    def call(*arguments: Any) -> Any:
        return function(*arguments)

    call.__code__ = call.__code__.replace()
    return call


class CompiledLosses:
    """Compiles a function, not modules, so that saved weights keep their names.

    On CUDA the forward and the backward pass are each replayed as a CUDA graph.
    """

    def __init__(self, policy: Trainable) -> None:
        self._policy = policy
        self._compiled: Callable[..., Any] | None = None
        self._impossible = False

    def differentiate(self, losses: Callable[..., Any], arguments: tuple[Any, ...]) -> Gradients | None:
        """The losses' gradient, or ``None``, after one warning, if they cannot be compiled."""
        if self._impossible:
            return None
        on_cuda = self._policy.device.type == "cuda"
        try:
            if self._compiled is None:
                mode = "reduce-overhead" if on_cuda else None
                self._compiled = th.compile(_with_own_code(losses), fullgraph=True, dynamic=False, mode=mode)
            if on_cuda:
                th.compiler.cudagraph_mark_step_begin()
            # The compiler otherwise refuses even to read a recurrent layer's weights.
            with th._dynamo.config.patch(allow_rnn=True) if torch_is_tested() else nullcontext():
                loss, metrics = self._compiled(*arguments)
            return differentiate(self._policy, loss, metrics)
        except Exception as error:  # Compilers fail in many ways. An error of the losses' own comes again without one.
            self._impossible = True
            reason = next(iter(str(error).strip().splitlines()), "")
            warnings.warn(
                f"compile_update=True has no effect, and training goes on without it: {type(error).__name__}: {reason}",
                stacklevel=2,
            )
            return None
