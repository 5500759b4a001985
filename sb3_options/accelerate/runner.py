"""The one way in: it calls an algorithm's functions plainly, from a recording or a CUDA graph, or compiled."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from sb3_options.accelerate.compilation import CompiledLosses
from sb3_options.accelerate.gradients import Gradients, Trainable, differentiate
from sb3_options.accelerate.graphs import Graphs
from sb3_options.accelerate.optimization import GuardedOptimizer
from sb3_options.accelerate.versions import recording_works

Losses = Callable[..., tuple[Tensor, dict[str, Tensor]]]


def _call(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    return function(*arguments)


class Runner:
    """See :func:`accelerate`."""

    def __init__(self, policy: Trainable, record: bool, compile_losses: bool) -> None:
        self._policy, self._record, self._compile_losses = policy, record, compile_losses
        self._optimizer = GuardedOptimizer(policy)
        self._compiled = CompiledLosses(policy) if compile_losses else None
        self.forget()

    def __reduce__(self) -> tuple[Any, ...]:
        # Recordings and compiled functions are bound to the original's memory, so a copy starts without them.
        return Runner, (self._policy, self._record, self._compile_losses)

    def forget(self) -> None:
        """Drop the recordings, because a Python value that the functions read has changed."""
        self._acting: Any = _call
        self._updating: Any = _call
        self._stepping: Graphs | None = None
        if self._record and self._policy.device.type == "cuda":
            self._acting, self._stepping = Graphs(self._policy), Graphs(self._policy, steps_optimizer=True)
        elif self._record and recording_works():
            # It imports private parts of torch, which another version may lack.
            from sb3_options.accelerate.recording import Replayer

            self._acting, self._updating = Replayer(self._policy), Replayer(self._policy)

    def act(self, step: Callable[..., Any], *arguments: Any) -> Any:
        """``step(*arguments)``. The next call may overwrite the tensors that it returns."""
        return self._acting(step, arguments)

    def repeat(self, gradient_step: Callable[..., Any], *arguments: Any) -> tuple[tuple[str, ...], Tensor]:
        """``gradient_step(*arguments)``: a method that returns what :meth:`update` did, and otherwise only runs kernels."""
        if self._stepping is None:
            return gradient_step(*arguments)
        self._optimizer.send_learning_rates()
        names, values = self._stepping(gradient_step, arguments)
        return names, values.clone()

    def update(self, losses: Losses, *arguments: Any, max_grad_norm: float | None) -> tuple[tuple[str, ...], Tensor]:
        """Take an optimiser step on ``losses(*arguments)``, if it is finite. Return the metrics' names and values."""

        def gradients_of(*arguments: Any) -> Gradients:
            return differentiate(self._policy, *losses(*arguments))

        # One CUDA graph cannot hold another.
        captured = self._stepping is not None and self._stepping.enabled
        gradients = self._compiled and self._compiled.differentiate(losses, arguments, as_graphs=not captured)
        gradients = gradients or self._updating(gradients_of, arguments)
        self._optimizer.step(gradients, max_grad_norm)
        return gradients.metric_names, gradients.metrics.clone()


def accelerate(policy: Trainable, record: bool, compile_losses: bool) -> Runner:
    """A runner for functions of a policy's tensors.

    :param record: Replay the kernels of an earlier call where that gives the same result: on CUDA, as a graph.
    :param compile_losses: Run the losses through ``torch.compile``.
    """
    return Runner(policy, record, compile_losses)
