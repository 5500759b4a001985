"""A replay buffer in a checkpoint: a chain of files, each with the rows that were new at one save."""

import uuid
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.her import HerReplayBuffer

from sb3_options.replay.files import final_frame_arrays, read_final_frames
from sb3_options.replay.ring import ILLEGAL_ACTIONS, EpisodeBuffer
from sb3_options.support.files import Archive, atomic_write, read_archive, write_archive

FORMAT = "checkpoint buffer file"
FORMAT_VERSION = 1
#: HER rewrites these for old rows as episodes end, so they are saved whole.
_HER_ARRAYS = ("ep_start", "ep_length", "_current_ep_start")


def _columns(buffer: ReplayBuffer, rows: slice) -> dict[str, Any]:
    """Views of the arrays with an entry per row and env."""
    if isinstance(buffer, EpisodeBuffer):
        return buffer.view(rows)
    found = {}
    for name, value in vars(buffer).items():
        for key, array in value.items() if isinstance(value, dict) else [("", value)]:
            if isinstance(array, np.ndarray) and array.shape[:2] == (buffer.buffer_size, buffer.n_envs):
                found[f"{name}/{key}".rstrip("/")] = array
    return {name: array[rows] for name, array in found.items() if array.dtype != object and name not in _HER_ARRAYS}


def check_supported(buffer: ReplayBuffer) -> None:
    if isinstance(buffer, HerReplayBuffer) and buffer.copy_info_dict:
        raise ValueError("HER's copy_info_dict=True keeps Python objects, which a checkpoint cannot hold. Set it to False.")


def _write_rows(folder: Path, buffer: ReplayBuffer, start: int, stop: int) -> str:
    arrays = _columns(buffer, slice(start, stop))
    for name, array in arrays.items():
        # The extremes show NaN and infinity without a temporary array as large as the rows.
        if array.dtype.kind == "f" and array.size and not np.isfinite([array.min(), array.max()]).all():
            raise ValueError(f"The env has put NaN or infinity into the buffer's {name}, so the previous checkpoint is kept.")
    if isinstance(buffer, EpisodeBuffer):
        places = ((row, env) for row in range(start, stop) for env in range(buffer.n_envs))
        arrays |= final_frame_arrays(buffer, filter(buffer.final_frames.__contains__, places))
    name = f"buffer-{uuid.uuid4().hex}.npz"
    with atomic_write(folder / name) as file:
        write_archive(file, {"format": FORMAT, "version": FORMAT_VERSION, "start": start, "stop": stop}, arrays)
    return name


def save(folder: Path, buffer: ReplayBuffer, chain: list[dict[str, Any]], new_rows: int) -> dict[str, Any]:
    """Write the newest ``new_rows`` rows, and return the buffer's entry for the checkpoint.

    :param chain: The entry's ``chain`` at the last save. Links whose rows have all been overwritten are dropped.
    """
    new_rows, size = min(new_rows, buffer.size()), buffer.buffer_size
    if new_rows == buffer.size():
        chain = []
    if new_rows > 0:
        # The row before the new ones has been continued or cut since it was saved.
        start = buffer.pos - min(new_rows + 1, buffer.size())
        spans = [(start, buffer.pos)] if start >= 0 else [(start + size, size), (0, buffer.pos)]
        if buffer.optimize_memory_usage and not isinstance(buffer, EpisodeBuffer):
            # SB3 keeps the newest next observation one row ahead.
            spans.append((buffer.pos, buffer.pos + 1))
        chain = [
            *chain,
            {"rows": new_rows, "files": [_write_rows(folder, buffer, *span) for span in spans if span[0] < span[1]]},
        ]
    while sum(link["rows"] for link in chain[1:]) >= size:
        chain = chain[1:]
    whole = {name: getattr(buffer, name) for name in _HER_ARRAYS} if isinstance(buffer, HerReplayBuffer) else {}
    return {"chain": chain, "pos": buffer.pos, "full": buffer.full, "whole": whole}


def files(folder: Path) -> list[Path]:
    return list(folder.glob(f"buffer-{'[0-9a-f]' * 32}.npz"))


def remove_unused(folder: Path, chain: list[dict[str, Any]]) -> None:
    """Delete the buffer files that ``chain`` does not name, and what a killed save left half-written."""
    used = {name for link in chain for name in link["files"]}
    for path in [*files(folder), *folder.glob(".*.partial")]:
        if path.name not in used:
            path.unlink(missing_ok=True)


def _read_rows(buffer: ReplayBuffer, archive: Archive) -> None:
    start, stop = archive.header["start"], archive.header["stop"]
    if isinstance(buffer, EpisodeBuffer):
        if ILLEGAL_ACTIONS in archive.names:
            buffer.enable_masks()
        for place in np.ndindex(stop - start, buffer.n_envs):
            buffer.final_frames.pop((start + place[0], place[1]), None)
        read_final_frames(buffer, archive)
    for name, column in _columns(buffer, slice(start, stop)).items():
        archive.read_into(name, column)


def restore(folder: Path, buffer: ReplayBuffer, entry: dict[str, Any]) -> None:
    """Fill the buffer from :func:`save`'s entry, and cut its open episodes."""
    buffer.reset()
    for name in (name for link in entry["chain"] for name in link["files"]):
        if not (folder / name).exists():
            raise ValueError(f"The checkpoint in {folder} lacks its file {name}. Copy the whole folder.")
        with read_archive(folder / name, FORMAT, FORMAT_VERSION) as archive:
            _read_rows(buffer, archive)
    buffer.pos, buffer.full = entry["pos"], entry["full"]
    vars(buffer).update(entry["whole"])
    if isinstance(buffer, EpisodeBuffer) or buffer.size() == 0:
        return
    last = buffer.pos - 1
    if isinstance(buffer, HerReplayBuffer):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The last trajectory")
            buffer.truncate_last_trajectory()
    elif isinstance(buffer, NStepReplayBuffer):
        buffer.timeouts[last, buffer.dones[last] == 0] = 1
    elif buffer.optimize_memory_usage:
        # Its next observation is about to be overwritten, so SB3 itself ends the episode here.
        buffer.dones[last] = 1
