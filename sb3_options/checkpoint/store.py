"""A checkpoint's main file: nested state as a JSON header and arrays, without pickle.

Replacing this one file is what commits a checkpoint. The files of buffer rows that it names never change.
"""

from pathlib import Path
from typing import Any

import numpy as np
import torch as th

from sb3_options.support.files import Archive, atomic_write, read_archive, write_archive
from sb3_options.upgrade import FORMAT_VERSION

FORMAT = "checkpoint"
_STATE = "state.npz"


def _pack(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """``value`` as JSON, with what JSON lacks as ``{kind: contents}``, and arrays moved to ``arrays``."""
    if isinstance(value, th.Tensor | np.ndarray | bytes):
        name = str(len(arrays))
        if isinstance(value, bytes):
            arrays[name] = np.frombuffer(value, np.uint8)
            return {"bytes": name}
        arrays[name] = value.detach().cpu().numpy() if isinstance(value, th.Tensor) else value
        return {"tensor" if isinstance(value, th.Tensor) else "array": name}
    if isinstance(value, dict):
        return {"dict": [[key, _pack(item, arrays)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        items = [_pack(item, arrays) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    return value.item() if isinstance(value, np.generic) else value


def _unpack(value: Any, archive: Archive) -> Any:
    if isinstance(value, list):
        return [_unpack(item, archive) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, contents),) = value.items()
    if kind == "dict":
        return {key: _unpack(item, archive) for key, item in contents}
    if kind == "tuple":
        return tuple(_unpack(contents, archive))
    array = archive.read(contents)
    return th.from_numpy(array) if kind == "tensor" else array.tobytes() if kind == "bytes" else array


def write(folder: Path, state: dict[str, Any], finished: bool) -> None:
    arrays: dict[str, np.ndarray] = {}
    header = {"format": FORMAT, "version": FORMAT_VERSION, "finished": finished, "state": _pack(state, arrays)}
    with atomic_write(folder / _STATE) as file:
        write_archive(file, header, arrays)


def read(folder: Path) -> dict[str, Any]:
    """The state that was written, with its format under ``"version"``."""
    with read_archive(folder / _STATE, FORMAT, FORMAT_VERSION) as archive:
        return _unpack(archive.header["state"], archive) | {"version": archive.header["version"]}


def exists(folder: Path) -> bool:
    return (folder / _STATE).exists()


def remove(folder: Path) -> None:
    (folder / _STATE).unlink(missing_ok=True)


def saved_steps(folder: Path) -> int:
    """The step that the folder's run would resume from."""
    return read(folder)["model"]["counters"]["num_timesteps"] if exists(folder) else 0


def is_finished(folder: Path) -> bool:
    """Whether the folder's run has reached its total."""
    if not exists(folder):
        return False
    with read_archive(folder / _STATE, FORMAT, FORMAT_VERSION) as archive:
        return archive.header["finished"]
