"""NumPy in place of torch's kernels on small tensors. It works on the same memory, and starts several times sooner."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch as th
from torch import Tensor

Step = Callable[[], Any]

#: Above this many elements, torch's vectorised loops win back its overhead.
_LARGEST = 16_384
#: A reduction over at most so few neighbours, in an array of more than so many, is written out slice by slice.
_FEW, _MANY = 6, 256
#: Torch's code for a loss that is averaged.
_MEAN = 1

_ELEMENTWISE = {
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "tanh": np.tanh,
    "abs": np.absolute,
    "lt": np.less,
    "ge": np.greater_equal,
    "eq": np.equal,
    "reciprocal": np.reciprocal,
}


def _elementwise(function: Any, out: np.ndarray, *inputs: Any) -> list[Step]:
    return [partial(function, *inputs, out)]


def _add(function: Any, out: np.ndarray, first: Any, second: Any, alpha: float = 1) -> list[Step]:
    if alpha == 1:
        return [partial(function, first, second, out)]
    if alpha == -1:
        return [partial(np.subtract if function is np.add else np.add, first, second, out)]
    scaled = np.empty(np.shape(second), out.dtype)
    return [partial(np.multiply, second, alpha, scaled), partial(function, first, scaled, out)]


def _addcmul(out: np.ndarray, base: Any, first: Any, second: Any, value: float = 1) -> list[Step]:
    product = np.empty(np.broadcast_shapes(first.shape, second.shape), out.dtype)
    return [partial(np.multiply, first, second, product), *_add(np.add, out, base, product, value)]


def _clamp(out: np.ndarray, values: Any, low: Any = None, high: Any = None) -> list[Step]:
    bounds = [(function, bound) for function, bound in ((np.maximum, low), (np.minimum, high)) if bound is not None]
    return [partial(function, out if done else values, bound, out=out) for done, (function, bound) in enumerate(bounds)]


def _extreme(function: Any, out: np.ndarray, first: Any, second: Any) -> list[Step]:
    return [partial(function, first, second, out=out)]


def _roll(out: np.ndarray, values: Any, shifts: Sequence[int], dims: Sequence[int]) -> list[Step]:
    if len(dims) != 1:
        return []
    return [partial(np.concatenate, np.split(values, [-shifts[0] % values.shape[dims[0]]], dims[0])[::-1], dims[0], out)]


def _reduce(function: Any, out: np.ndarray, values: Any, dims: Sequence[int] | None = None, keep: bool = False) -> list[Step]:
    if dims and len(dims) == 1 and values.size > _MANY and 1 < values.shape[dims[0]] <= _FEW:
        axis = dims[0]
        if values.strides[axis] == values.itemsize:
            # NumPy would start its inner loop anew for every few elements.
            (first, *others), flat = np.moveaxis(values, axis, 0), out.squeeze(axis) if keep else out
            return [partial(function, flat if done else first, other, out=flat) for done, other in enumerate(others)]
    return [partial(function.reduce, values, tuple(dims) if dims and values.ndim else None, None, out, keep)]


def _mean(out: np.ndarray, values: Any, *axes: Any) -> list[Step]:
    return [*_reduce(np.add, out, values, *axes), partial(np.divide, out, values.size // out.size, out)]


def _copy(out: np.ndarray, values: Any) -> list[Step]:
    return [partial(out.__setitem__, ..., values)]


def _pad(out: np.ndarray, values: Any, widths: Sequence[int], fill: float = 0) -> list[Step]:
    if min(widths) < 0:
        return []
    starts = [*widths[::2], *[0] * values.ndim][: values.ndim][::-1]
    inner = out[tuple(slice(start, start + size) for start, size in zip(starts, values.shape, strict=True))]
    return _copy(out, fill) + _copy(inner, values)


def _log_softmax(out: np.ndarray, values: Any, dim: int, half_to_float: bool) -> list[Step]:
    reduced, exponentials = np.empty_like(out.sum(dim, keepdims=True)), np.empty_like(out)
    return [
        *_reduce(np.maximum, reduced, values, [dim], True),
        partial(np.subtract, values, reduced, out),
        partial(np.exp, out, exponentials),
        *_reduce(np.add, reduced, exponentials, [dim], True),
        partial(np.log, reduced, reduced),
        partial(np.subtract, out, reduced, out),
    ]


def _log_softmax_backward(out: np.ndarray, gradient: Any, log_probs: Any, dim: int, dtype: Any) -> list[Step]:
    total = np.empty_like(out.sum(dim, keepdims=True))
    return [
        *_reduce(np.add, total, gradient, [dim], True),
        partial(np.exp, log_probs, out),
        *_addcmul(out, gradient, out, total, -1),
    ]


def _mse(out: np.ndarray, values: Any, targets: Any) -> list[Step]:
    errors = np.empty(values.shape, out.dtype)
    return [partial(np.subtract, values, targets, errors), partial(np.square, errors, errors), *_mean(out, errors)]


def _mse_backward(out: np.ndarray, gradient: Any, values: Any, targets: Any, reduction: int) -> list[Step]:
    factors = (gradient, 2 / values.size if reduction == _MEAN else 2)
    return [partial(np.subtract, values, targets, out), *(partial(np.multiply, out, factor, out) for factor in factors)]


def _slice_backward(out: np.ndarray, gradient: Any, shape: Any, dim: int, *bounds: int) -> list[Step]:
    return _copy(out, 0) + _copy(out[(slice(None),) * (dim % out.ndim) + (slice(*bounds),)], gradient)


def _softmax(out: np.ndarray, *arguments: Any) -> list[Step]:
    return [*_log_softmax(out, *arguments), partial(np.exp, out, out)]


def _lerp(out: np.ndarray, start: Any, end: Any, weight: Any) -> list[Step]:
    # Unlike start + weight * (end - start), this is exact at both ends.
    keep, part = np.empty(np.shape(weight), out.dtype), np.empty_like(out)
    return [
        partial(np.subtract, 1, weight, keep),
        partial(np.multiply, end, weight, part),
        partial(np.multiply, start, keep, out),
        partial(np.add, out, part, out),
    ]


def _where(out: np.ndarray, condition: Any, chosen: Any, otherwise: Any) -> list[Step]:
    return [lambda: out.__setitem__(..., np.where(condition, chosen, otherwise))]


def _threshold(out: np.ndarray, values: Any, threshold: float, fill: float) -> list[Step]:
    low = np.empty(out.shape, bool)
    return [partial(np.less_equal, values, threshold, low), *_where(out, low, fill, values)]


def _hardtanh_backward(out: np.ndarray, gradient: Any, values: Any, low: float, high: float) -> list[Step]:
    return [lambda: np.multiply(gradient, (values > low) & (values < high), out)]


def _dot(out: np.ndarray, first: Any, second: Any) -> list[Step]:
    # NumPy's own would go to its BLAS, which may start threads.
    products = np.empty(first.shape, out.dtype)
    return [partial(np.multiply, first, second, products), *_reduce(np.add, out, products)]


def _index(out: np.ndarray, values: Any, indices: list[Any]) -> list[Step]:
    places = tuple(slice(None) if index is None else index for index in indices)
    return [lambda: out.__setitem__(..., values[places])]


#: These take whole numbers and booleans too. Elsewhere NumPy would promote them otherwise than torch does.
_ANY_TYPE = {"lt", "ge", "eq", "where", "index", "argmax", "clone"}
#: By the operator's name. Each takes the result's array and the operator's arguments, and returns the steps.
_KERNELS: dict[str, Callable[..., list[Step]]] = {
    **{name: partial(_elementwise, function) for name, function in _ELEMENTWISE.items()},
    "add": partial(_add, np.add),
    "sub": partial(_add, np.subtract),
    "rsub": lambda out, first, second: _add(np.subtract, out, second, first),
    "addcmul": _addcmul,
    "clamp": _clamp,
    "hardtanh": lambda out, values, low=-1, high=1: _clamp(out, values, low, high),
    "pow": lambda out, base, exponent: (
        _elementwise(np.square, out, base) if isinstance(exponent, int) and exponent == 2 else []
    ),
    "sum": partial(_reduce, np.add),
    "amin": partial(_reduce, np.minimum),
    "amax": partial(_reduce, np.maximum),
    "mean": _mean,
    "clone": lambda out, values, memory_format=None: _copy(out, values),
    "copy": lambda out, _, values: _copy(out, values),
    "zero": lambda out, _: _copy(out, 0),
    "cat": lambda out, parts, dim=0: [partial(np.concatenate, parts, dim, out)],
    "stack": lambda out, parts, dim=0: [partial(np.concatenate, [np.expand_dims(part, dim) for part in parts], dim, out)],
    "constant_pad_nd": _pad,
    "_log_softmax": _log_softmax,
    "_log_softmax_backward_data": _log_softmax_backward,
    "mse_loss": _mse,
    "mse_loss_backward": _mse_backward,
    "slice_backward": _slice_backward,
    "minimum": partial(_extreme, np.minimum),
    "maximum": partial(_extreme, np.maximum),
    "roll": _roll,
    "_softmax": _softmax,
    "lerp": _lerp,
    "where": _where,
    "threshold": _threshold,
    "hardtanh_backward": _hardtanh_backward,
    "tanh_backward": lambda out, gradient, tanh: [lambda: np.multiply(gradient, 1 - tanh * tanh, out)],
    "index": _index,
    "softplus": lambda out, values, beta=1: [
        lambda: np.add(np.maximum(values, 0), np.log1p(np.exp(-beta * abs(values))) / beta, out)
    ],
    "softplus_backward": lambda out, gradient, values, beta, _: [lambda: np.divide(gradient, 1 + np.exp(-beta * values), out)],
    "dot": _dot,
    "argmax": lambda out, values, dim: [partial(values.argmax, dim, out)],
}


class _UnsuitableError(Exception):
    pass


def _arrays(value: Any, types: tuple[th.dtype, ...]) -> Any:
    if isinstance(value, list):
        return [_arrays(item, types) for item in value]
    if not isinstance(value, Tensor):
        return value
    if value.dtype not in types or not 0 < value.numel() <= _LARGEST:
        raise _UnsuitableError
    return value.numpy()


def with_numpy(operator: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> list[Step] | None:
    """Steps that do what the operator does, or ``None`` if it is better left to torch."""
    name = operator.overloadpacket.__name__.removesuffix("_")
    if name not in _KERNELS:
        return None
    types = (th.float32, th.int64, th.bool) if name in _ANY_TYPE else (th.float32,)
    try:
        return _KERNELS[name](_arrays(result, types), *_arrays(args, types), **kwargs) or None
    except (_UnsuitableError, TypeError):
        # A TypeError is an argument that the stand-in does not take, such as a dtype or a rounding mode.
        return None
