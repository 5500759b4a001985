"""Torch's commonest kernels by their shortest way: Python's own bindings, writing straight into the result."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch as th
from torch import Tensor

from sb3_options.accelerate.recording.small_kernels import Step

_FEW_COLUMNS = 32


def _with_out(function: Callable[..., Any], out: Tensor, *args: Any, **kwargs: Any) -> list[Step]:
    return [partial(function, *args, **kwargs, out=out)]


def _product(function: Callable[..., Any], out: Tensor, first: Tensor, second: Tensor) -> list[Step]:
    if not out.shape[-1] < _FEW_COLUMNS <= out.shape[-2] // 2:
        return _with_out(function, out, first, second)
    # BLAS is several times slower at a result with few columns than at its transpose.
    transposed = out.new_empty(out.mT.shape)
    return [
        partial(function, second.mT, first.mT, out=transposed),
        partial(out.numpy().__setitem__, ..., transposed.mT.numpy()),
    ]


def _layer_norm(results: list[Tensor], values: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> list[Step]:
    """Torch's own kernel cannot write into a given tensor."""
    if len(shape) != 1 or weight is not None or bias is not None or values.dtype != th.float32:
        return []
    out, mean, inverse_std = results
    sums, scale = mean.numpy(), inverse_std.numpy()
    return [
        partial(th.sum, values, -1, True, out=mean),
        partial(np.divide, sums, shape[0], sums),
        partial(th.sub, values, mean, out=out),
        partial(th.linalg.vector_norm, out, 2, -1, True, out=inverse_std),
        partial(np.square, scale, scale),
        partial(np.add, scale, eps * shape[0], scale),
        partial(np.divide, shape[0], scale, scale),
        partial(np.sqrt, scale, scale),
        partial(th.mul, out, inverse_std, out=out),
    ]


aten = th.ops.aten
#: Each takes the result and the operator's arguments, and returns the steps.
_KERNELS: dict[Any, Callable[..., list[Step]]] = {
    **{getattr(aten, name).default: partial(_with_out, getattr(th, name)) for name in ("addmm", "baddbmm", "dot")},
    aten.mm.default: partial(_product, th.mm),
    aten.bmm.default: partial(_product, th.bmm),
    aten.sum.dim_IntList: partial(_with_out, th.sum),
    aten.relu_.default: lambda out, _: [out.relu_],
    aten.rand_like.default: lambda out, _, **__: [out.uniform_],
    aten.randn_like.default: lambda out, _, **__: [out.normal_],
    aten.native_layer_norm.default: _layer_norm,
}


def directly(operator: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> list[Step] | None:
    """Steps that do what the operator does, or ``None`` if there is no shorter way."""
    return (_KERNELS[operator](result, *args, **kwargs) or None) if operator in _KERNELS else None
