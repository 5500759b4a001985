"""Deciding when a recording of a function may stand in for the function."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch as th
from torch import Tensor, nn

from sb3_options.accelerate.recording.arena import block_of, touched
from sb3_options.accelerate.recording.outline import outline
from sb3_options.accelerate.recording.tape import NotReplayableError, Recorder, Tape
from sb3_options.accelerate.watch import ModuleWatch, is_plain
from sb3_options.support.nesting import copied, flatten

#: How many like calls make it worth recording the first time, which costs about as much as they do.
_PATIENCE = 16
#: The replays before a recording is first checked against the function. The gap then doubles, up to the second number.
_FIRST_CHECK, _LONGEST_GAP = 64, 2048
#: How many kinds of call are told apart, such as updates with and without the policy's loss.
_KINDS = 16


def _recordable(root: nn.Module) -> bool:
    # The kernels of convolutions dwarf the overhead that a recording saves.
    return is_plain(root) and not any(isinstance(part, nn.modules.conv._ConvNd) for part in root.modules())


def _used_parts(module: nn.Module, used: set[int]) -> Iterator[nn.Module]:
    """A module and its parts, but for those whose tensors all lie outside the ``used`` blocks of memory."""
    yield module
    for child in module.children():
        addresses = {block_of(tensor) for tensor in (*child.parameters(), *child.buffers())}
        if not addresses or addresses & used:
            yield from _used_parts(child, used)


class _Recording:
    """One call of a function, which has run and can be run again on other arguments of the same shapes."""

    def __init__(self, root: nn.Module, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        arguments = copied(arguments)
        self._slots = [leaf.numpy() if isinstance(leaf, Tensor) else None for leaf in flatten(arguments)]
        with Recorder() as recorder:
            self.outputs = function(*arguments)
        self._calls = recorder.calls
        self.outline = outline(recorder.calls, [*flatten(arguments), *root.parameters(), *root.buffers()])
        self.replays, self.next_check = 0, _FIRST_CHECK

    def prepare(self, root: nn.Module) -> None:
        """:raises NotReplayableError: If a tensor's value decided which kernels ran."""
        self.watch = ModuleWatch(list(_used_parts(root, touched(self._calls))))
        self._tape = Tape(self._calls, self.outputs)
        self._calls = []

    def replay(self, leaves: list[Any]) -> Any:
        for slot, leaf in zip(self._slots, leaves, strict=True):
            if slot is not None:
                slot[...] = leaf.numpy()
        self.replays += 1
        return self._tape()


class Replayer:
    """Calls a function of tensors, through a recording of an earlier call wherever that gives the same.

    A replayed call returns the same tensors as the last, overwritten. Nothing is recorded off the CPU, or if the module
    has a user's code or hooks in it. A recording holds the Python values that the function read. So now and then the
    function is called instead, and if it runs other kernels or other constants, recording ends with a warning.

    :param module: Holds every tensor that the function uses besides its arguments.
    """

    def __init__(self, module: nn.Module) -> None:
        self._root = module
        #: For each kind of call, its recording, or else how often it has been seen.
        self._kinds: dict[tuple[Any, ...], _Recording | int] = {}
        self._patience = _PATIENCE
        self._enabled = True

    @property
    def is_replaying(self) -> bool:
        return any(isinstance(known, _Recording) for known in self._kinds.values())

    def __call__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """``function(*arguments)``."""
        if not self._enabled or th.is_anomaly_enabled() or th.is_autocast_enabled("cpu"):
            return function(*arguments)
        leaves = flatten(arguments)
        shapes = [(leaf.shape, leaf.dtype, leaf.is_cpu) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        kind = (th.is_grad_enabled(), getattr(function, "__name__", None), *shapes)
        known = self._kinds.get(kind, 0)
        if isinstance(known, _Recording):
            if not known.watch.changed():
                return known.replay(leaves) if known.replays < known.next_check else self._check(known, function, arguments)
            # If the module keeps changing, or attempts keep failing, recordings become rare.
            known, self._patience = 0, 2 * self._patience
        if len(self._kinds) == _KINDS and kind not in self._kinds:
            self._kinds.clear()
        self._kinds[kind] = known + 1
        if known >= self._patience:
            if _recordable(self._root) and all(leaf.is_cpu for leaf in leaves if isinstance(leaf, Tensor)):
                return self._record(kind, function, arguments)
            self._patience *= 2
        return function(*arguments)

    def _record(self, kind: tuple[Any, ...], function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        recording = self._kinds[kind] = _Recording(self._root, function, arguments)
        try:
            recording.prepare(self._root)
        except NotReplayableError:
            self._stop()
        return recording.outputs

    def _check(self, recording: _Recording, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        fresh = _Recording(self._root, function, arguments)
        if fresh.outline != recording.outline:
            self._stop()
            warnings.warn(
                f"A Python value that training reads has changed, and for up to {recording.next_check:,} steps a recording "
                "went on using the old one. Training continues without recording. Pass record_update=False to avoid "
                "that delay, or keep the value in one of the policy's buffers.",
                stacklevel=2,
            )
        recording.replays, recording.next_check = 0, min(2 * recording.next_check, _LONGEST_GAP)
        return fresh.outputs

    def _stop(self) -> None:
        self._enabled = False
        self._kinds.clear()
