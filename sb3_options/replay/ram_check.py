"""Preparing the process's memory for a run."""

import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from sb3_options.replay.images import compressed_size
from sb3_options.replay.ring import EpisodeBuffer

_MEMBERSHIPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
#: By the controller's name, which is empty in version 2: the limit's file, and the statistic of what cannot be evicted.
_CGROUP_FILES = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}
#: Images count for at least this share of their size, since a first frame may be blank. Atari's shrink to less.
_COMPRESSED_SHARE = 0.15


def keep_temporaries_on_heap() -> None:
    """Stop glibc from handing an update's temporary tensors back to the kernel, only to fault them in again.

    Its thresholds for that rise by themselves to the size of the largest block freed so far, up to 32 MB.
    """
    np.empty(31 << 20, dtype=np.uint8)


def _room_in_cgroups() -> Iterator[int]:
    """The bytes left under each limit that a container or a cluster job has put on this process."""
    for membership in _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else []:
        _, controller, group = membership.split(":", 2)
        if controller in _CGROUP_FILES:
            limit_name, used_name = _CGROUP_FILES[controller]
            for ancestor in (Path(group), *Path(group).parents):
                folder = _CGROUPS / controller / ancestor.relative_to("/")
                if (folder / limit_name).exists() and (limit := (folder / limit_name).read_text().strip()) != "max":
                    statistics = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                    yield max(int(limit) - int(statistics.get(used_name, 0)), 0)


def reserve(buffer: EpisodeBuffer, steps: int, observation: Any) -> None:
    """Allocate the buffer. Raise if ``steps`` more transitions cannot fit, and warn if the whole buffer might not.

    :param observation: A batch of observations, which shows how far their images compress, or ``None``.
    """
    available = min([psutil.virtual_memory().available, *_room_in_cgroups()])
    free_rows, layout = buffer.buffer_size - buffer.size(), buffer.layout
    fitting = (buffer.size() + available // buffer.row_bytes) * buffer.n_envs
    message = (
        f"A replay buffer of {buffer.buffer_size * buffer.n_envs:,} transitions takes "
        f"{buffer.buffer_size * buffer.row_bytes / 1e9:,.1f} GB{' before compression' * layout.has_images}, and "
        f"{available / 1e9:,.1f} GB are available. Lower buffer_size to well under {fitting:,}."
    )
    shown = {} if observation is None else layout.as_stored(observation)
    compressed = sum(compressed_size(images) for key, images in shown.items() if layout.is_image(key))
    raw = layout.image_bytes * buffer.n_envs
    least_row_bytes = buffer.row_bytes - raw + max(compressed, _COMPRESSED_SHARE * raw)
    if min(free_rows, math.ceil(steps / buffer.n_envs)) * least_row_bytes > available:
        raise ValueError(message)
    try:
        _ = buffer.columns
    except MemoryError as error:
        raise ValueError(message) from error
    if free_rows * buffer.row_bytes > available:
        warnings.warn(f"{message} This run may not fill it.", stacklevel=2)
