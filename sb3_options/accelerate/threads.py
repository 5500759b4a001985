"""How many of torch's threads training uses."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch as th

#: Up to this many weights, a policy's kernels take less time than handing them out to several threads does.
_SMALL = 2_000_000


@contextmanager
def threads_for(policy: Any) -> Iterator[None]:
    """One thread for a small policy on a CPU that reads no images. The user's setting is put back afterwards."""
    before = th.get_num_threads()
    is_small = sum(weight.numel() for weight in policy.network_parameters) <= _SMALL and not policy.layout.has_images
    th.set_num_threads(1 if is_small and policy.device.type == "cpu" else before)
    try:
        yield
    finally:
        th.set_num_threads(before)
