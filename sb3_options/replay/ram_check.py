"""Preparing the process's memory for a run."""

import math
import warnings

import numpy as np
import psutil

from sb3_options.replay.ring import EpisodeBuffer


def keep_temporaries_on_heap() -> None:
    """Stop glibc from handing an update's temporary tensors back to the kernel, only to fault them in again.

    Its thresholds for that rise by themselves to the size of the largest block freed so far, up to 32 MB.
    """
    np.empty(31 << 20, dtype=np.uint8)


def reserve(buffer: EpisodeBuffer, steps: int) -> None:
    """Allocate the buffer. Raise if ``steps`` more transitions cannot fit, and warn if only the whole buffer cannot."""
    available = psutil.virtual_memory().available
    free_rows = buffer.buffer_size - buffer.size()
    fitting = (buffer.size() + available // buffer.row_bytes) * buffer.n_envs
    message = (
        f"A replay buffer of {buffer.buffer_size * buffer.n_envs:,} transitions takes "
        f"{buffer.buffer_size * buffer.row_bytes / 1e9:,.1f} GB, and {available / 1e9:,.1f} GB are available. "
        f"Lower buffer_size to well under {fitting:,}."
    )
    if min(free_rows, math.ceil(steps / buffer.n_envs)) * buffer.row_bytes > available:
        raise ValueError(message)
    try:
        _ = buffer.columns
    except MemoryError as error:
        raise ValueError(message) from error
    if free_rows * buffer.row_bytes > available:
        warnings.warn(f"{message} This run is too short to fill it.", stacklevel=2)
