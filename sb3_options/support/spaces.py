"""Observation and action spaces: which ones work, and one layout for all of them."""

import math
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first

from sb3_options.support import checks

#: One array, or one per key.
Observation = np.ndarray | dict[str, np.ndarray]
TensorObservation = th.Tensor | dict[str, th.Tensor]

_SIMPLE_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
#: The most numbers in a part of an observation that does not count as wide.
NARROW = 64
_ONLY_PART = "observation"
#: Larger bounds of an action stand for "no bound": float32 could not tell ordinary actions apart between them.
_LARGEST_ACTION = 1e30


def parts(value: Any) -> dict[str, Any]:
    """The named parts of a space or an observation. A simple one has a single part."""
    if isinstance(value, dict | spaces.Dict):
        return dict(value.items())
    if isinstance(value, tuple | spaces.Tuple):
        return {str(index): part for index, part in enumerate(value)}
    return {_ONLY_PART: value}


def subspace(name: str, keys: Any, space: spaces.Space) -> spaces.Dict:
    """The parts of a ``Dict`` space that the setting ``name`` lists."""
    if not isinstance(space, spaces.Dict):
        raise ValueError(f"{name} needs a Dict observation space, not {space}. Leave it out.")
    if not isinstance(keys, list | tuple) or not keys:
        raise checks.refuse(name, keys, f"a list of some of the observation's keys, {list(space.keys())}")
    checks.check_names(f"key in {name}", keys, space.keys())
    return spaces.Dict([(key, part) for key, part in space.items() if key in keys])


def join(named_parts: dict[str, Any], space: spaces.Space) -> Any:
    """Undo :func:`parts`. The parts of a ``Tuple`` stay a dict, which is what features extractors take."""
    return named_parts if isinstance(space, spaces.Dict | spaces.Tuple) else named_parts[_ONLY_PART]


def map_parts(function: Callable[[Any], Any], observation: Any) -> Any:
    """Apply ``function`` to an array, or to each array of a dict."""
    if isinstance(observation, dict):
        return {key: function(part) for key, part in observation.items()}
    return function(observation)


class ObservationLayout:
    """Brings observations into the layout of buffers and networks: batch first, channels first, no float64."""

    def __init__(self, space: spaces.Space) -> None:
        self.space = space
        self.parts = {key: _channels_first(part) for key, part in parts(space).items()}
        self.shapes: dict[str, tuple[int, ...]] = {key: tuple(part.shape or ()) for key, part in self.parts.items()}
        self.dtypes = {
            key: np.dtype("float32" if part.dtype == np.float64 else part.dtype) for key, part in self.parts.items()
        }
        self._images = {key for key, part in self.parts.items() if is_image_space(part)}

    def is_image(self, key: str) -> bool:
        return key in self._images

    @property
    def has_images(self) -> bool:
        """Whether any part is a uint8 image."""
        return bool(self._images)

    @property
    def image_bytes(self) -> int:
        return sum(math.prod(self.shapes[key]) for key in self._images)

    @property
    def vector_sizes(self) -> dict[str, int]:
        """The number of entries in each ``Box`` part that has too few axes for an image."""
        boxes = {key: part.shape for key, part in self.parts.items() if isinstance(part, spaces.Box)}
        return {key: math.prod(shape) for key, shape in boxes.items() if len(shape) < 3}

    @property
    def grid_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape, after any one-hot encoding, of each wide part that is not a vector, an image or a single ``Discrete``."""
        return {
            key: (spaces.flatdim(part),) if isinstance(part, spaces.MultiDiscrete) else self.shapes[key]
            for key, part in self.parts.items()
            if self.shapes[key] and spaces.flatdim(part) > NARROW and key not in {*self.vector_sizes, *self._images}
        }

    def batch(self, observation: Any) -> tuple[dict[str, np.ndarray], bool]:
        """Return the observation's parts, each with a batch axis, and whether they had one already.

        No value is rounded to a whole number: a ``VecNormalize`` makes fractions in a space of integers.
        """
        # A simple observation may be typed as a tuple of numbers.
        simple = not isinstance(self.space, spaces.Dict | spaces.Tuple) and not isinstance(observation, dict)
        given = {_ONLY_PART: observation} if simple else parts(observation)
        if given.keys() != self.shapes.keys():
            raise ValueError(f"The observation has the parts {list(given)}, but the model's space has {list(self.shapes)}.")
        batch, vectorized = {}, False
        for key, shape in self.shapes.items():
            array = np.asarray(given[key])
            if array.dtype != self.dtypes[key] and (array.dtype.kind not in "iub" or self.dtypes[key].kind == "f"):
                array = array.astype(np.float32)
            if key in self._images and array.ndim >= 3 and array.shape[-3:] != shape:
                array = np.moveaxis(array, -1, -3)
            if shape not in (array.shape, array.shape[1:]):
                raise ValueError(
                    f"Unexpected shape {np.shape(given[key])} for '{key}'. Pass one observation of shape {shape}, "
                    "or several stacked along a first axis."
                )
            vectorized = vectorized or array.shape != shape
            batch[key] = np.ascontiguousarray(array.reshape(-1, *shape))
        return batch, vectorized

    def as_stored(self, observation: Any) -> dict[str, np.ndarray]:
        """The parts of :meth:`batch`, in the dtypes of their spaces."""
        batch = self.batch(observation)[0]
        for key, dtype in self.dtypes.items():
            if batch[key].dtype != dtype:
                batch[key] = (batch[key].round() if dtype.kind != "f" else batch[key]).astype(dtype)
        return batch

    def extractor_space(self) -> spaces.Space:
        """The space that a features extractor is built for."""
        joined = join({key: _one_axis(part) for key, part in self.parts.items()}, self.space)
        return spaces.Dict(list(joined.items())) if isinstance(joined, dict) else joined


def _one_axis(space: spaces.Space) -> spaces.Space:
    """SB3's extractors know neither a scalar ``Box`` nor a ``MultiDiscrete`` with several axes."""
    if isinstance(space, spaces.MultiDiscrete):
        return spaces.MultiDiscrete(space.nvec.flatten())
    return spaces.flatten_space(space) if isinstance(space, spaces.Box) and not space.shape else space


def _channels_first(space: spaces.Space) -> spaces.Space:
    if isinstance(space, spaces.Box) and is_image_space(space) and not is_image_space_channels_first(space):
        height, width, channels = space.shape
        return spaces.Box(0, 255, (channels, height, width), np.uint8)
    return space


def choice_sizes(space: spaces.Space) -> tuple[int, ...]:
    """The number of alternatives in each of the choices that a discrete action consists of. A ``Box`` has none."""
    if isinstance(space, spaces.MultiBinary):
        return (2,) * int(spaces.flatdim(space))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return tuple(np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist())
    return ()


def action_size(space: spaces.Space) -> int:
    """The number of alternatives in all of a discrete action's choices, or of a continuous action's dimensions."""
    return sum(choice_sizes(space)) or int(spaces.flatdim(space))


def describe_space(space: spaces.Space) -> str:
    """A simple space in words that are stored in files, and so must not change with Gymnasium's version."""
    if isinstance(space, spaces.Discrete):
        return f"Discrete({space.n}, start={space.start})"
    if isinstance(space, spaces.MultiDiscrete):
        return f"MultiDiscrete({space.nvec.tolist()}, start={space.start.tolist()})"
    if isinstance(space, spaces.Box):
        bounds = zlib.crc32(space.low.tobytes() + space.high.tobytes())
        return f"Box{space.shape} of {space.dtype} from {space.low.min():g} to {space.high.max():g} (bounds {bounds:08x})"
    return f"{type(space).__name__}{space.shape}"


def outside(space: spaces.Space, values: np.ndarray) -> np.ndarray:
    """Where the values are NaN or infinite, or are not among those of a discrete space."""
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return ~np.isfinite(values)
    return ~(
        (values >= space.start) & (values < space.start + (space.n if isinstance(space, spaces.Discrete) else space.nvec))
    )


def check_spaces(observation_space: spaces.Space, action_space: spaces.Space) -> None:
    """Refuse what the algorithms cannot handle, naming the wrapper that helps."""
    for key, part in parts(observation_space).items():
        if isinstance(part, spaces.Dict | spaces.Tuple):
            raise ValueError(
                f"The observation space is nested at '{key}'. Wrap the env in sb3_options.envs.FlattenNestedObservation."
            )
        if not isinstance(part, _SIMPLE_SPACES):
            raise ValueError(
                f"'{key}' is a {type(part).__name__} space, but observations must be made of Box, Discrete, MultiDiscrete "
                "and MultiBinary. Convert it with gymnasium.wrappers.TransformObservation."
            )
    if not isinstance(action_space, _SIMPLE_SPACES):
        raise ValueError(
            f"The action space must be Box, Discrete, MultiDiscrete or MultiBinary, not {action_space}. "
            "Map one of those to your actions with gymnasium.wrappers.TransformAction."
        )
    if isinstance(action_space, spaces.Box) and not (action_space.is_bounded() and action_space.low.dtype.kind == "f"):
        raise ValueError(
            f"A Box action space needs a float dtype and finite bounds, unlike {action_space}. "
            "Give it those with gymnasium.wrappers.TransformAction."
        )
    if isinstance(action_space, spaces.Box) and np.abs([action_space.low, action_space.high]).max() > _LARGEST_ACTION:
        raise ValueError(
            f"The action bounds {action_space.low.min():g} to {action_space.high.max():g} are too wide to scale actions to. "
            "Give the env the bounds that its actions really have, with gymnasium.wrappers.TransformAction."
        )


def as_rows(frames: TensorObservation) -> TensorObservation:
    """(time, batch, ...) to (time * batch, ...)."""
    return map_parts(lambda part: part.flatten(0, 1), frames)
