"""The kernels that one call of a function ran, kept with the memory that they ran on."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch as th
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from sb3_options.accelerate.recording.arena import Call, block_of, relocate
from sb3_options.accelerate.recording.small_kernels import Step, with_numpy

#: These depend on shapes alone.
_CONSTANTS = {"eye", "arange", "zeros", "ones", "full", "zeros_like", "ones_like", "full_like", "new_zeros", "new_full"}


class NotReplayableError(Exception):
    """The function did something that a fixed list of kernels cannot repeat."""


class Recorder(TorchDispatchMode):
    """Notes every kernel that runs within it, those of a backward pass too."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []

    def __torch_dispatch__(self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        # A view shows whatever its base holds, and so needs no step.
        if not _is_view(operator, args, result):
            self.calls.append(Call(operator, _pinned(args), _pinned(kwargs or {}), _pinned(result)))
        return result


class Tape:
    """Runs the kernels again on what their inputs hold now, and returns the outputs: the same tensors each time.

    :raises NotReplayableError: If a value decided which kernels ran.
    """

    def __init__(self, calls: list[Call], outputs: Any) -> None:
        calls, self._outputs = relocate(calls, outputs)
        self._steps = [step for call in calls for step in _steps(call)]

    def __call__(self) -> Any:
        # No tensor here needs a gradient, but some kernels keep what their backward pass needs only in this mode.
        with th.enable_grad(), np.errstate(all="ignore"):
            for step in self._steps:
                step()
        return self._outputs


def _is_view(operator: Any, args: Sequence[Any], result: Any) -> bool:
    if operator._schema.is_mutable:
        return th.Tag.inplace_view in operator.tags
    # Some operators, such as unsafe_split, do not declare it.
    first = result[0] if isinstance(result, list | tuple) and result else result
    both_tensors = args and isinstance(args[0], Tensor) and isinstance(first, Tensor)
    return bool(both_tensors and block_of(first) == block_of(args[0]))


def _pinned(value: Any) -> Any:
    """Tensors as new views, which keep their shape whatever the function goes on to do to its own."""
    if isinstance(value, Tensor):
        return value.detach()
    if isinstance(value, dict):
        return {key: _pinned(item) for key, item in value.items()}
    return [_pinned(item) for item in value] if isinstance(value, list | tuple) else value


def _steps(call: Call) -> list[Step]:
    operator, args, kwargs, result = call
    if {th.Tag.data_dependent_output, th.Tag.dynamic_output_shape} & set(operator.tags) and not _indexes_by_number(call):
        raise NotReplayableError(f"{operator} lets values decide what runs")
    if operator.overloadpacket in (th.ops.aten.empty, th.ops.aten.empty_like):
        return []
    if operator.overloadpacket.__name__ in _CONSTANTS:
        return [partial(result.numpy().__setitem__, ..., operator(*args, **kwargs).numpy())]
    if (steps := with_numpy(*call)) is not None:
        return steps
    if operator._schema.is_mutable:
        return [partial(operator, *args, **kwargs)]
    results = result if isinstance(result, list) else [result]
    if all(isinstance(tensor, Tensor) for tensor in results) and (found := _out_variant(operator, len(results))):
        variant, names = found
        return [partial(variant, *args, **kwargs, **dict(zip(names, results, strict=True)))]
    return [partial(_run_and_copy, partial(operator, *args, **kwargs), results)]


def _indexes_by_number(call: Call) -> bool:
    return call.operator is th.ops.aten.index.Tensor and all(index is None or index.dtype == th.long for index in call.args[1])


def _out_variant(operator: Any, n_results: int) -> tuple[Any, list[str]] | None:
    """The overload that writes into given tensors, and the names that it takes them by."""

    def inputs(overload: Any) -> list[tuple[str, str]]:
        return [(argument.name, str(argument.type)) for argument in overload._schema.arguments if not argument.is_out]

    for name in operator.overloadpacket.overloads():
        variant = getattr(operator.overloadpacket, name)
        outputs = [argument for argument in variant._schema.arguments if argument.is_out]
        # The variants that torch generates only copy a fresh result. Those of reductions to a scalar may resize theirs.
        usable = th.Tag.generated not in variant.tags and operator.overloadpacket is not th.ops.aten.mse_loss
        if (
            usable
            and [str(output.type) for output in outputs] == ["Tensor"] * n_results
            and inputs(variant) == inputs(operator)
        ):
            return variant, [output.name for output in outputs]
    return None


def _run_and_copy(kernel: Callable[[], Any], results: list[Tensor | None]) -> None:
    fresh = kernel()
    for result, values in zip(results, fresh if isinstance(fresh, list | tuple) else [fresh], strict=True):
        if result is not None:
            result.copy_(values)
