"""Running a function of tensors again as a CUDA graph: one launch in the place of hundreds, and no Python between them."""

import gc
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch as th
from torch import Tensor

from sb3_options.accelerate.gradients import Trainable, optimized_parameters
from sb3_options.accelerate.optimization import can_be_captured, optimizer_outline
from sb3_options.accelerate.watch import ModuleWatch, is_ours, is_plain
from sb3_options.support.nesting import copied, flatten

#: The plain calls before a capture. They set up what a graph cannot: libraries' handles, the optimiser's state, compiled code.
_WARM_UP = 4
#: A graph holds the Python values that the function read, so after this many replays it is captured anew.
_LIFETIME = 2048
#: How many kinds of call are told apart, such as updates with and without the policy's loss.
_KINDS = 16
#: Torch's own answer is lost once a capture has failed.
is_capturing = ContextVar("is capturing", default=False)


@contextmanager
def _capture(graph: th.cuda.CUDAGraph, device: th.device) -> Iterator[None]:
    # Collecting another model's graph would spoil the capture.
    collecting = gc.isenabled()
    gc.disable()
    # Graphs would otherwise share cuBLAS's scratch memory, which is freed with the first of them.
    th._C._cuda_clearCublasWorkspaces()
    token = is_capturing.set(True)
    try:
        # Other threads, such as one that renders the env, may go on using the GPU.
        with th.cuda.device(device), th.cuda.graph(graph, stream=th.cuda.Stream(), capture_error_mode="thread_local"):
            yield
    finally:
        is_capturing.reset(token)
        th._C._cuda_clearCublasWorkspaces()
        if collecting:
            gc.enable()


class _Graph:
    """One call of a function, which has not run yet, and can be run on any arguments of the same shapes."""

    def __init__(self, policy: Trainable, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        arguments, self._graph = copied(arguments), th.cuda.CUDAGraph()
        self._slots = [leaf for leaf in flatten(arguments) if isinstance(leaf, Tensor)]
        self._parameters = optimized_parameters(policy)
        before = [parameter.grad for parameter in self._parameters]
        with _capture(self._graph, policy.device):
            self._outputs = function(*arguments)
        self._gradients = [parameter.grad for parameter in self._parameters]
        self._sets_gradients = any(old is not new for old, new in zip(before, self._gradients, strict=True))
        self.watch, self.replays = ModuleWatch(list(policy.modules())), 0

    def replay(self, leaves: list[Any]) -> Any:
        for slot, leaf in zip(self._slots, (leaf for leaf in leaves if isinstance(leaf, Tensor)), strict=True):
            slot.copy_(leaf)
        self._graph.replay()
        if self._sets_gradients:
            for parameter, gradient in zip(self._parameters, self._gradients, strict=True):
                parameter.grad = gradient
        self.replays += 1
        return self._outputs


class Graphs:
    """Calls a method of a policy on CUDA, or of its algorithm, through a graph of an earlier call.

    A replayed call returns the same tensors as the last, overwritten. A graph would leave out whatever a user's class or
    hook does in Python, so with any of those nothing is captured.

    :param steps_optimizer: Whether the method takes an optimiser step.
    """

    def __init__(self, policy: Trainable, steps_optimizer: bool = False) -> None:
        self._policy, self._steps_optimizer = policy, steps_optimizer
        #: For each kind of call, its graph, or else how often it has been seen.
        self._kinds: dict[tuple[Any, ...], _Graph | int] = {}
        #: False once the method has been found unfit for a graph.
        self.enabled = True

    @property
    def is_replaying(self) -> bool:
        return any(isinstance(known, _Graph) for known in self._kinds.values())

    def __call__(self, method: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """``method(*arguments)``."""
        if not self.enabled or th.is_anomaly_enabled() or th.is_autocast_enabled("cuda"):
            return method(*arguments)
        leaves = flatten(arguments)
        shapes = [(leaf.shape, leaf.dtype) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        optimizer = optimizer_outline(self._policy.optimizer) if self._steps_optimizer else None
        kind = (th.is_grad_enabled(), getattr(method, "__name__", None), optimizer, *shapes)
        known = self._kinds.get(kind, 0)
        if isinstance(known, _Graph):
            if known.replays < _LIFETIME and not known.watch.changed():
                return known.replay(leaves)
            known = 0
        if not self._may_capture(method):
            self.enabled = False
            self._kinds.clear()
            return method(*arguments)
        if len(self._kinds) == _KINDS and kind not in self._kinds:
            self._kinds.clear()
        if known < _WARM_UP:
            self._kinds[kind] = known + 1
            # Compiled code is made for one memory layout, which has to be the one that a capture will have.
            return method(*copied(arguments))
        try:
            graph = self._kinds[kind] = _Graph(self._policy, method, arguments)
        except RuntimeError as error:
            # Nothing runs during a capture, so the call is still to be made.
            self.enabled = False
            self._kinds.clear()
            reason = next(iter(str(error).strip().splitlines()), "")
            warnings.warn(f"A CUDA graph could not be captured, and training goes on without graphs: {reason}", stacklevel=2)
            return method(*arguments)
        return graph.replay(leaves)

    def _may_capture(self, method: Any) -> bool:
        # A capture takes over the random generator, which a study's trials share when they run in threads.
        alone = threading.current_thread() is threading.main_thread()
        fit = not self._steps_optimizer or can_be_captured(self._policy.optimizer)
        possible = self._policy.device.type == "cuda" and hasattr(th._C, "_cuda_clearCublasWorkspaces")
        return possible and alone and fit and is_ours(method.__self__) and is_plain(self._policy)
