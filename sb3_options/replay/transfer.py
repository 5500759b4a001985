"""Moving a batch from the host to a device in one copy."""

from itertools import accumulate
from typing import Any, TypeVar

import numpy as np
import torch as th
from torch import Tensor

from sb3_options.support.nesting import flatten, map_leaves

#: Each tensor starts at a multiple of this many bytes, which suits any dtype and vectorised kernels.
_ALIGNMENT = 16

Batch = TypeVar("Batch")


def _is_on_host(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and leaf.is_cpu


def send(batch: Batch, device: th.device) -> Batch:
    """The nested tuples and dicts of ``batch``, with every tensor on ``device``. On CUDA the host does not wait."""
    return batch if device.type == "cpu" else _send_packed(batch, device)


def _send_packed(batch: Batch, device: th.device) -> Batch:
    tensors, pinned = list(filter(_is_on_host, flatten(batch))), device.type == "cuda"
    *starts, size = accumulate((tensor.nbytes + -tensor.nbytes % _ALIGNMENT for tensor in tensors), initial=0)
    block = th.empty(size, dtype=th.uint8, pin_memory=pinned)
    memory = block.numpy()
    for start, values in zip(starts, map(Tensor.numpy, tensors), strict=True):
        np.ndarray(values.shape, values.dtype, memory, start)[...] = values
    sent = block.to(device, non_blocking=pinned)
    views = (
        sent[start : start + tensor.nbytes].view(tensor.dtype).view(tensor.shape)
        for start, tensor in zip(starts, tensors, strict=True)
    )
    return map_leaves(lambda leaf: next(views) if _is_on_host(leaf) else leaf, batch)
