"""Dropping the kernels that only repeat an earlier one, so that each objective may work out what it needs for itself."""

from collections import Counter
from typing import Any

import torch as th
from torch import Tensor
from torch.utils._pytree import tree_map_only

from sb3_options.accelerate.recording.arena import Call, block_of, touched


def without_repeats(calls: list[Call], outputs: Any) -> list[Call]:
    """Calls that give the same outputs."""
    # Memory that is changed in place, or handed out, cannot stand for another result.
    own = touched([outputs, *(call.result for call in calls if call.operator._schema.is_mutable)])
    changes: Counter[int] = Counter()
    earlier: dict[Any, Tensor] = {}
    stand_ins: dict[int, Tensor] = {}

    def redirect(tensor: Tensor) -> Tensor:
        other = stand_ins.get(block_of(tensor))
        return tensor if other is None else other.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def describe(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(map(describe, value))
        if not isinstance(value, Tensor):
            return repr(value)
        return block_of(value), changes[block_of(value)], value.shape, value.stride(), value.storage_offset()

    kept = []
    for operator, args, kwargs, result in calls:
        args, kwargs = tree_map_only(Tensor, redirect, (args, kwargs))
        if operator._schema.is_mutable:
            changes.update(touched([result]))
        elif isinstance(result, Tensor) and result.numel() and block_of(result) not in own:
            first = earlier.setdefault((operator, describe(args), describe(list(kwargs.items()))), result)
            if first is not result and th.Tag.nondeterministic_seeded not in operator.tags:
                stand_ins[block_of(result)] = first
                continue
        kept.append(Call(operator, args, kwargs, result))
    return kept
