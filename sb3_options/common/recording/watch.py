"""Noticing, at every step and so cheaply, that a module is no longer the one that was recorded."""

from itertools import chain
from operator import attrgetter
from typing import Any

from torch import Tensor, nn

#: The packages whose modules are known to do nothing but run kernels.
_TRUSTED = ("sb3_options.", "torch.nn.modules.", "stable_baselines3.common.torch_layers")
#: Their kernels dwarf the overhead that a recording saves.
_HEAVY = nn.modules.conv._ConvNd

_training, _requires_grad, _tensor_hooks = attrgetter("training"), attrgetter("requires_grad"), attrgetter("_backward_hooks")


class ModuleWatch:
    """What a module consists of now."""

    def __init__(self, root: nn.Module) -> None:
        self._modules = list(root.modules())
        self._parameters = list(root.parameters())
        self._tensors = [*self._parameters, *root.buffers()]
        self._members = [
            table for part in self._modules for table in (part._modules, part._parameters, part._buffers) if table
        ]
        self._hooks = [
            table for part in self._modules for table in (part._forward_hooks, part._forward_pre_hooks, part._backward_hooks)
        ]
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

    def recordable(self) -> bool:
        """Whether no code of a user's runs in it, and a recording would pay."""
        plain = all(type(part).__module__.startswith(_TRUSTED) and "forward" not in vars(part) for part in self._modules)
        return plain and not self._first[-1][0] and not any(isinstance(part, _HEAVY) for part in self._modules)
