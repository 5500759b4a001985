"""Writing files so that a crash loses nothing, and archives of arrays that need no pickle."""

import io
import json
import math
import os
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

PathOrFile = str | os.PathLike[str] | io.BufferedIOBase

_HEADER = "header.json"
#: An array is written and read in pieces of about so many entries, so that no second copy of it is made.
_PIECE = 1 << 22


def check_version(kind: str, found: Any, supported: int, source: Any) -> None:
    """Refuse a file that is not ours, or that a later release wrote."""
    if not isinstance(found, int):
        raise ValueError(f"{source} is not an sb3-options {kind}. Open it with the library that wrote it.")
    if found > supported:
        raise ValueError(
            f"{source} is a {kind} in format {found}, but this release reads formats up to {supported}. Upgrade sb3-options."
        )


def _sync_folder(folder: Path) -> None:
    # Windows and some network file systems cannot do this, and order the rename by themselves.
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def atomic_write(target: PathOrFile, default_suffix: str = "") -> Iterator[Any]:
    """Open a binary file that takes the place of ``target`` only once it is whole and on disk.

    :param default_suffix: Added to a path that has none, as SB3 does.
    """
    if not isinstance(target, str | os.PathLike):
        yield target
        return
    path = Path(target)
    path = (path if path.suffix else path.with_name(path.name + default_suffix)).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
        _sync_folder(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def find_file(source: PathOrFile, default_suffix: str) -> Any:
    """The path as given, or with the suffix that :func:`atomic_write` added. An open file is passed through."""
    if not isinstance(source, str | os.PathLike):
        return source
    path, suffixed = Path(source), Path(f"{os.fspath(source)}{default_suffix}")
    return suffixed if not path.is_file() and suffixed.is_file() else path


def _pieces(shape: tuple[int, ...]) -> Iterator[tuple[Any, tuple[int, ...]]]:
    """The index and the shape of each piece of an array."""
    step = max(_PIECE // max(math.prod(shape[1:]), 1), 1)
    for start in range(0, shape[0], step):
        yield slice(start, start + step), (min(step, shape[0] - start), *shape[1:])


def write_archive(file: IO[bytes], header: dict[str, Any], arrays: Mapping[str, Any]) -> None:
    """Write a JSON header and arrays, or what can be sliced as arrays, as an ``.npz`` archive."""
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_HEADER, json.dumps(header))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                if isinstance(array, np.ndarray):
                    np.lib.format.write_array(member, array, allow_pickle=False)
                    continue
                description = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
                np.lib.format.write_array_header_1_0(member, description)
                for index, _ in _pieces(array.shape):
                    member.write(array[index].tobytes())


class Archive:
    """An open archive that :func:`write_archive` wrote."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self.header: dict[str, Any] = json.loads(archive.read(_HEADER))
        self.names = [name.removesuffix(".npy") for name in archive.namelist() if name != _HEADER]

    def read(self, name: str) -> np.ndarray:
        with self._archive.open(f"{name}.npy") as member:
            return np.lib.format.read_array(member, allow_pickle=False)

    def read_into(self, name: str, target: Any) -> None:
        """Fill an array, or what can be sliced as one."""
        with self._archive.open(f"{name}.npy") as member:
            np.lib.format.read_magic(member)
            shape, _, dtype = np.lib.format.read_array_header_1_0(member)
            if shape != target.shape or dtype != target.dtype:
                raise ValueError(
                    f"The file holds '{name}' as {dtype} {shape}, but the model needs {target.dtype} {target.shape}. "
                    "Use the spaces and the network sizes that it was saved with."
                )
            for index, piece in _pieces(shape):
                target[index] = np.frombuffer(member.read(math.prod(piece) * dtype.itemsize), dtype).reshape(piece)


@contextmanager
def read_archive(source: Any, kind: str, version: int) -> Iterator[Archive]:
    """Open an archive whose header says ``{"format": kind, "version": version or less}``."""
    try:
        with zipfile.ZipFile(source) as file:
            archive = Archive(file) if _HEADER in file.namelist() else None
            found = archive.header.get("version") if archive and archive.header.get("format") == kind else None
            check_version(kind, found, version, source)
            assert archive is not None
            yield archive
    except (zipfile.BadZipFile, EOFError) as error:
        raise ValueError(
            f"{source} is truncated, damaged or not an sb3-options {kind} ({error}). Use another copy."
        ) from error
