"""One block of memory for a recording's intermediate tensors, reused as soon as each is dead, so that it stays in cache."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch as th
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

_CACHE_LINE = 64


class Call(NamedTuple):
    """A kernel that ran. Its result is new memory, unless it changed an argument in place."""

    operator: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    result: Any


def _tensors(value: Any) -> Iterator[Tensor]:
    return (leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor) and leaf.numel())


def block_of(tensor: Tensor) -> int:
    """The address of the memory that a tensor and its views share."""
    return tensor.untyped_storage().data_ptr()


def _size(tensor: Tensor) -> int:
    return -(-tensor.untyped_storage().nbytes() // _CACHE_LINE) * _CACHE_LINE


def touched(calls: list[Any]) -> set[int]:
    """The addresses of all the memory that the calls read or write, or that other nested values hold."""
    return {block_of(tensor) for tensor in _tensors(calls)}


def _may_overwrite_first(call: Call) -> bool:
    """Whether the result can take the first argument's place, element for element."""
    if th.Tag.pointwise not in call.operator.tags and call.operator is not th.ops.aten.threshold_backward.default:
        return False
    first, result = call.args[0], call.result
    if not (isinstance(first, Tensor) and isinstance(result, Tensor)):
        return False
    layouts = {(part.shape, part.stride(), part.storage_offset(), part.dtype, _size(part)) for part in (first, result)}
    return len(layouts) == 1 and sum(block_of(part) == block_of(first) for part in _tensors((call.args, call.kwargs))) == 1


def _plan(calls: list[Call], outputs: Any) -> tuple[dict[int, int], int]:
    """Each intermediate block's offset in the arena, and the arena's size."""
    last_use = {block_of(tensor): index for index, call in enumerate(calls) for tensor in _tensors(call[1:])}
    last_use |= {block_of(tensor): len(calls) for tensor in _tensors(outputs)}
    offsets: dict[int, int] = {}
    free: dict[int, list[int]] = defaultdict(list)
    end = 0
    for index, call in enumerate(calls):
        dying = {block_of(tensor): _size(tensor) for tensor in _tensors(call[1:]) if last_use[block_of(tensor)] == index}
        for tensor in () if call.operator._schema.is_mutable else _tensors(call.result):
            if _may_overwrite_first(call) and (first := block_of(call.args[0])) in dying and first in offsets:
                free[dying.pop(first)].append(offsets[first])
            if not free[_size(tensor)]:
                free[_size(tensor)].append(end)
                end += _size(tensor)
            # The block freed last is the likeliest to be in cache.
            offsets[block_of(tensor)] = free[_size(tensor)].pop()
        for block in filter(offsets.__contains__, dying):
            free[dying[block]].append(offsets[block])
    return offsets, end


def relocate(calls: list[Call], outputs: Any) -> tuple[list[Call], Any]:
    """The same calls and outputs, with every tensor that a call made moved into an arena. Their values do not move."""
    offsets, size = _plan(calls, outputs)
    # NumPy asks the kernel for huge pages.
    arena = th.from_numpy(np.zeros(size + _CACHE_LINE, np.uint8))
    start = -arena.data_ptr() % _CACHE_LINE

    def moved(tensor: Tensor) -> Tensor:
        if not tensor.numel() or block_of(tensor) not in offsets:
            return tensor
        offset = start + offsets[block_of(tensor)]
        block = th.from_numpy(arena.numpy()[offset : offset + _size(tensor)]).view(tensor.dtype)
        return block.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    return tree_map_only(Tensor, moved, (calls, outputs))
