"""A replay ring's column of images, each compressed by itself so that any can be read or replaced."""

import copy
from typing import Any

import lz4.block
import numpy as np


def _compress(image: np.ndarray) -> bytes:
    return lz4.block.compress(np.ascontiguousarray(image, np.uint8))


def compressed_size(images: np.ndarray) -> int:
    """The bytes that a batch of images would take."""
    return sum(len(_compress(image)) for image in images)


class CompressedImages:
    """Stands in for a uint8 array of zeros, of shape (rows, envs, *image). Indexing gives an ordinary array, as a copy."""

    dtype = np.dtype(np.uint8)

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._image_shape = shape[2:]
        self._blocks = np.empty(shape[:2], object)
        self._blocks.fill(_compress(np.zeros(self._image_shape)))

    @property
    def shape(self) -> tuple[int, ...]:
        return *self._blocks.shape, *self._image_shape

    def __len__(self) -> int:
        return len(self._blocks)

    def __getitem__(self, index: Any) -> np.ndarray:
        index = np.index_exp[index]
        blocks = np.asarray(self._blocks[index[:2]], object)
        pixels = np.frombuffer(bytearray().join(map(lz4.block.decompress, blocks.flat)), self.dtype)
        return pixels.reshape(*blocks.shape, *self._image_shape)[(*[slice(None)] * blocks.ndim, *index[2:])]

    def __setitem__(self, index: Any, images: Any) -> None:
        places = np.shape(self._blocks[index])
        images = np.broadcast_to(images, (*places, *self._image_shape))
        blocks = [_compress(images[place]) for place in np.ndindex(places)]
        self._blocks[index] = np.array(blocks, object).reshape(places)[()]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def view(self, rows: slice) -> "CompressedImages":
        """Some of the rows, still compressed. Writing to them changes this column."""
        view = copy.copy(self)
        view._blocks = self._blocks[rows]
        return view
