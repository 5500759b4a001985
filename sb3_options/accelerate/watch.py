"""Noticing, at every step and so cheaply, that a module is no longer the one that was recorded."""

from itertools import chain
from operator import attrgetter
from typing import Any

from torch import Tensor, nn

#: The packages whose modules are known to do nothing but run kernels.
_TRUSTED = ("sb3_options.", "torch.nn.modules.", "stable_baselines3.common.torch_layers")

_training, _requires_grad, _tensor_hooks = attrgetter("training"), attrgetter("requires_grad"), attrgetter("_backward_hooks")
_hooks = attrgetter("_forward_hooks", "_forward_pre_hooks", "_backward_hooks")


def is_ours(instance: object) -> bool:
    return type(instance).__module__.startswith("sb3_options.")


def is_plain(root: nn.Module) -> bool:
    """Whether no code of a user's runs in a module."""
    plain = all(type(part).__module__.startswith(_TRUSTED) and "forward" not in vars(part) for part in root.modules())
    hooked = any(table for part in root.modules() for table in _hooks(part)) or any(map(_tensor_hooks, root.parameters()))
    return plain and not hooked


class ModuleWatch:
    """What some modules consist of now."""

    def __init__(self, modules: list[nn.Module]) -> None:
        self._modules = modules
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
