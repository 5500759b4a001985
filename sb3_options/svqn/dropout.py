"""Hiding replayed frames, as a flickering env would."""

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_options.support.spaces import TensorObservation, parts


def droppable_keys(space: spaces.Space) -> list[str]:
    """The images or, if there are none, the ``Box`` parts other than the previous reward."""
    boxes = {key: part for key, part in parts(space).items() if isinstance(part, spaces.Box) and key != "previous_reward"}
    return [key for key, part in boxes.items() if is_image_space(part)] or list(boxes)


def drop_frames(observations: TensorObservation, keys: list[str], largest_share: float) -> TensorObservation:
    """Windows, (time, batch, ...), with those parts of some frames set to 0."""
    named = parts(observations)
    length, n_windows = named[keys[0]].shape[:2]
    draws = th.rand(length + 1, n_windows, device=named[keys[0]].device)
    kept = draws[1:] >= largest_share * draws[0]
    for key in keys:
        named[key] = named[key] * kept.view(*kept.shape, *[1] * (named[key].dim() - 2))
    return named if isinstance(observations, dict) else named.popitem()[1]
