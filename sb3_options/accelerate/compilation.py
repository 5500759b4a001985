"""An algorithm's losses under ``torch.compile``."""

import warnings
from collections.abc import Callable
from typing import Any

import torch as th

from sb3_options.accelerate.gradients import Gradients, differentiate
from sb3_options.common.policy import StatefulPolicy


class CompiledLosses:
    """Compiles a function, not modules, so that saved weights keep their names.

    On CUDA the forward and the backward pass are each replayed as a CUDA graph.
    """

    def __init__(self, policy: StatefulPolicy) -> None:
        self._policy = policy
        self._compiled: Callable[..., Any] | None = None
        self._impossible = False

    def __reduce__(self) -> tuple[Any, ...]:
        # The compiled function is bound to the original model.
        return CompiledLosses, (self._policy,)

    def differentiate(self, losses: Callable[..., Any], arguments: tuple[Any, ...]) -> Gradients | None:
        """The losses' gradient, or ``None``, after one warning, if they cannot be compiled."""
        if self._impossible:
            return None
        on_cuda = self._policy.device.type == "cuda"
        try:
            if self._compiled is None:
                self._compiled = th.compile(losses, fullgraph=True, dynamic=False, mode="reduce-overhead" if on_cuda else None)
            if on_cuda:
                th.compiler.cudagraph_mark_step_begin()
            # The compiler otherwise refuses even to read a recurrent layer's weights.
            with th._dynamo.config.patch(allow_rnn=True):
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
