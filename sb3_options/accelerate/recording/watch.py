"""Noticing, at every step and so cheaply, that a module is no longer the one that was recorded."""

from collections.abc import Iterator
from itertools import chain
from operator import attrgetter
from typing import Any

from torch import Tensor, nn

from sb3_options.accelerate.recording.arena import block_of

#: The packages whose modules are known to do nothing but run kernels.
_TRUSTED = ("sb3_options.", "torch.nn.modules.", "stable_baselines3.common.torch_layers")
#: Their kernels dwarf the overhead that a recording saves.
_HEAVY = nn.modules.conv._ConvNd

_training, _requires_grad, _tensor_hooks = attrgetter("training"), attrgetter("requires_grad"), attrgetter("_backward_hooks")
_hooks = attrgetter("_forward_hooks", "_forward_pre_hooks", "_backward_hooks")


def recordable(root: nn.Module) -> bool:
    """Whether no code of a user's runs in a module, and a recording would pay."""
    plain = all(type(part).__module__.startswith(_TRUSTED) and "forward" not in vars(part) for part in root.modules())
    hooked = any(table for part in root.modules() for table in _hooks(part)) or any(map(_tensor_hooks, root.parameters()))
    return plain and not hooked and not any(isinstance(part, _HEAVY) for part in root.modules())


def _used_parts(module: nn.Module, used: set[int]) -> Iterator[nn.Module]:
    yield module
    for child in module.children():
        addresses = {block_of(tensor) for tensor in (*child.parameters(), *child.buffers())}
        if not addresses or addresses & used:
            yield from _used_parts(child, used)


class ModuleWatch:
    """What a module consists of now.

    :param used: The addresses of the memory that a recording touches. A part whose tensors all lie elsewhere is left out.
    """

    def __init__(self, root: nn.Module, used: set[int]) -> None:
        self._modules = list(_used_parts(root, used))
        self._parameters = [parameter for part in self._modules for parameter in part.parameters(recurse=False)]
        self._tensors = [*self._parameters, *(buffer for part in self._modules for buffer in part.buffers(recurse=False))]
        self._members: list[Any] = [
            table for part in self._modules for table in (part._modules, part._parameters, part._buffers) if table
        ]
        self._hooks = [table for part in self._modules for table in _hooks(part)]
        self._first = self._look()

    def _look(self) -> tuple[list[Any], ...]:
        return (
            list(map(id, chain.from_iterable(map(dict.values, self._members)))),
            list(map(Tensor.data_ptr, self._tensors)),
            list(map(_requires_grad, self._parameters)),
            list(map(_training, self._modules)),
            [any(self._hooks) or any(map(_tensor_hooks, self._parameters))],
        )

    def changed(self) -> bool:
        """Whether a part has been replaced, moved, frozen, hooked or put in another mode."""
        return self._look() != self._first
