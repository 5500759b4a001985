"""Replay buffers on disk: an ``.npz`` archive of the filled rows, with a JSON header."""

import pickle
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from sb3_options.replay.ring import EpisodeBuffer
from sb3_options.support.files import Archive, PathOrFile, atomic_write, find_file, read_archive, write_archive
from sb3_options.support.spaces import describe_space

FORMAT = "replay buffer"
FORMAT_VERSION = 1


def final_frame_arrays(buffer: EpisodeBuffer, places: Iterable[tuple[int, int]]) -> dict[str, np.ndarray]:
    """The side table's entries at the given (row, env) places, as arrays for an archive."""
    places = list(places)
    arrays = {"final_places": np.array(places, dtype=np.int64).reshape(-1, 2)}
    for name, (shape, dtype) in buffer.frame_specs().items():
        arrays[f"final/{name}"] = np.array([buffer.final_frames[place][name] for place in places], dtype).reshape(-1, *shape)
    return arrays


def read_final_frames(buffer: EpisodeBuffer, archive: Archive) -> None:
    """Put what :func:`final_frame_arrays` wrote into the side table."""
    arrays = {name: archive.read(f"final/{name}") for name in buffer.frame_specs()}
    for index, (row, env) in enumerate(archive.read("final_places").tolist()):
        buffer.final_frames[row, env] = {name: np.array(values[index]) for name, values in arrays.items()}


def _describe_spaces(buffer: EpisodeBuffer) -> dict[str, str]:
    named = {f"observations/{key}": part for key, part in buffer.layout.parts.items()} | {"actions": buffer.action_space}
    return {name: describe_space(space) for name, space in named.items()}


def save_buffer(buffer: EpisodeBuffer, path: PathOrFile) -> None:
    """Write the filled rows straight from the buffer's memory."""
    header = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "rows": buffer.buffer_size,
        "n_envs": buffer.n_envs,
        "pos": buffer.pos,
        "full": buffer.full,
        "masked": buffer.masked,
        "columns": sorted(buffer.columns),
        "spaces": _describe_spaces(buffer),
    }
    arrays = buffer.view(slice(buffer.size()))
    with atomic_write(path, ".pkl") as file:
        write_archive(file, header, arrays | final_frame_arrays(buffer, buffer.final_frames))


def _is_pickle(source: Any) -> bool:
    with open(source, "rb") if isinstance(source, Path) else nullcontext(source) as file:
        start, first_byte = file.tell(), file.read(1)
        file.seek(start)
    return first_byte == pickle.PROTO


def load_buffer(path: PathOrFile, make_buffer: Callable[[int, int], EpisodeBuffer]) -> EpisodeBuffer:
    """Read a file into a new buffer, made by ``make_buffer(buffer_size, n_envs)``. Its open episodes are cut."""
    source = find_file(path, ".pkl")
    if _is_pickle(source):
        raise ValueError(
            f"{path} is a pickle, such as the buffer that SB3's SAC, TD3 or DQN saves, and has no options or recurrent "
            "states. Load a buffer that this algorithm saved."
        )
    with read_archive(source, FORMAT, FORMAT_VERSION) as archive:
        header = archive.header
        buffer = make_buffer(header["rows"] * header["n_envs"], header["n_envs"])
        if header["masked"]:
            buffer.enable_masks()
        if missing := set(buffer.columns) - set(header["columns"]):
            raise ValueError(
                f"The buffer in {path} lacks {sorted(missing)}. Load it into the algorithm and the spaces that saved it."
            )
        for name, space in _describe_spaces(buffer).items():
            if header["spaces"][name] != space:
                raise ValueError(
                    f"The buffer in {path} has {name} from {header['spaces'][name]}, but the model needs {space}."
                )
        buffer.pos, buffer.full = header["pos"], header["full"]
        for name, column in buffer.view(slice(buffer.size())).items():
            archive.read_into(name, column)
        read_final_frames(buffer, archive)
    return buffer
