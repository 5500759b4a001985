"""Deciding when a recording of a function may stand in for the function."""

from collections.abc import Callable
from typing import Any

import torch as th
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from sb3_options.accelerate.recording.arena import touched
from sb3_options.accelerate.recording.tape import NotReplayableError, Recorder, Tape
from sb3_options.accelerate.recording.watch import ModuleWatch, recordable

#: How many like calls in a row make it worth recording the first time, which costs about as much as they do.
_PATIENCE = 16


def _leaves(value: Any) -> list[Any]:
    """Torch's ``tree_leaves`` is too slow to call at every step."""
    if isinstance(value, tuple | dict):
        return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in _leaves(item)]
    return [value]


class Replayer:
    """Calls a function of tensors, through a recording of an earlier call wherever that must give the same.

    A replayed call returns the same tensors as the last, overwritten. Nothing is recorded off the CPU, or if the module
    has a user's code or hooks in it.

    :param module: Holds every tensor that the function uses besides its arguments.
    """

    def __init__(self, module: nn.Module) -> None:
        self._root = module
        self._signature: list[Any] = []
        self._tape: Tape | None = None
        self._repeats, self._patience = 0, _PATIENCE
        self.enabled = True

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy of a recording would run on memory that nothing else sees.
        return Replayer, (self._root,)

    def __call__(self, function: Callable[..., Any], arguments: tuple[Any, ...], settings: Any = None) -> Any:
        """``function(*arguments)``. ``settings`` must hold whatever else decides which kernels it runs."""
        leaves = _leaves(arguments)
        signature = [settings, th.is_grad_enabled(), th.is_anomaly_enabled() or th.is_autocast_enabled("cpu")]
        signature += [(leaf.shape, leaf.dtype, leaf.is_cpu) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        if signature != self._signature or (self._tape is not None and self._watch.changed()):
            self._signature, self._tape, self._repeats = signature, None, 0
        if self._tape is not None:
            for slot, leaf in zip(self._slots, leaves, strict=True):
                if slot is not None:
                    slot[...] = leaf.numpy()
            return self._tape()
        self._repeats += 1
        if self.enabled and self._repeats > self._patience and not signature[2]:
            # If attempts fail, or settings keep changing, they become rare.
            self._patience *= 2
            if recordable(self._root) and all(leaf.is_cpu for leaf in leaves if isinstance(leaf, Tensor)):
                return self._record(function, arguments)
        return function(*arguments)

    def _record(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        arguments = tree_map_only(Tensor, lambda leaf: leaf.clone(memory_format=th.contiguous_format), arguments)
        self._slots = [leaf.numpy() if isinstance(leaf, Tensor) else None for leaf in _leaves(arguments)]
        with Recorder() as recorder:
            outputs = function(*arguments)
        self._watch = ModuleWatch(self._root, touched(recorder.calls))
        try:
            self._tape = Tape(recorder.calls, outputs)
        except NotReplayableError:
            self.enabled = False
        return outputs
