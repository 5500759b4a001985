"""Nested tuples and dicts of arrays. Torch's own functions for them are private, and too slow for every step."""

from collections.abc import Callable
from typing import Any

import torch as th


def map_leaves(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Apply ``function`` to the matching arrays of equally nested tuples and dicts. ``None`` stays as it is."""
    if isinstance(first, dict):
        return {key: map_leaves(function, value, *(other[key] for other in others)) for key, value in first.items()}
    if isinstance(first, tuple):
        mapped = (map_leaves(function, *leaves) for leaves in zip(first, *others, strict=True))
        return first._make(mapped) if hasattr(first, "_make") else tuple(mapped)
    return None if first is None else function(first, *others)


def copied(value: Any) -> Any:
    """With each tensor in contiguous memory of its own."""
    return map_leaves(lambda leaf: leaf.clone(memory_format=th.contiguous_format) if th.is_tensor(leaf) else leaf, value)


def flatten(value: Any) -> list[Any]:
    """The leaves in order, and each container's type, on which a function may branch."""
    if isinstance(value, tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return [type(value), *(leaf for item in items for leaf in flatten(item))]
    return [value]
