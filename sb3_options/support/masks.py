"""Action masks, by sb3-contrib's convention: an env's ``action_masks()`` says which discrete actions are legal."""

import reprlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

from sb3_options.support.spaces import action_size, choice_sizes

_source: ContextVar[VecEnv | None] = ContextVar("action mask source", default=None)


def has_masks(env: VecEnv) -> bool:
    return bool(choice_sizes(env.action_space)) and env.has_attr("action_masks")


def _flags(action_masks: Any, n_actions: int) -> np.ndarray:
    with suppress(ValueError):
        masks = np.array(action_masks, ndmin=2)
        if masks.dtype == bool or (masks.dtype.kind in "iuf" and ((masks == 0) | (masks == 1)).all()):
            return masks.astype(bool, copy=False)
    raise ValueError(
        f"The action masks are {reprlib.repr(action_masks)}. Give True or False for each of the {n_actions} actions."
    )


def check_masks(action_masks: Any, action_space: spaces.Space, n_envs: int) -> np.ndarray:
    """Return the masks as booleans of shape (envs, actions), or say what is wrong with them."""
    if not (sizes := choice_sizes(action_space)):
        raise ValueError(f"action_masks needs Discrete actions, not {action_space}. Leave it out.")
    masks = _flags(action_masks, action_size(action_space))
    # An env may give its own mask a batch axis, as MaskablePPO allows.
    masks = masks[:, 0] if masks.ndim == 3 and masks.shape[1] == 1 else masks
    shape = (n_envs, action_size(action_space))
    if masks.shape not in (shape, (1, shape[1])):
        raise ValueError(f"The action masks have shape {masks.shape}. Give one flag per env and action: {shape}.")
    possible = np.logical_or.reduceat(masks, np.cumsum([0, *sizes[:-1]]), axis=1).all(1)
    if not possible.all():
        raise ValueError(f"The action mask of env {possible.argmin()} allows no action. Allow at least one in each choice.")
    return masks if masks.shape == shape else masks.repeat(n_envs, axis=0)


def read_masks(env: VecEnv) -> np.ndarray:
    """The legal actions of each env, now."""
    return check_masks(env.env_method("action_masks"), env.action_space, env.num_envs)


@contextmanager
def masks_from(env: VecEnv) -> Iterator[None]:
    """Have ``predict`` ask ``env`` for masks when it is given none: for loops, such as SB3's, that pass none."""
    token = _source.set(env if has_masks(env) else None)
    try:
        yield
    finally:
        _source.reset(token)


def ambient_masks() -> np.ndarray | None:
    """The masks of the env that :func:`masks_from` named, if any."""
    env = _source.get()
    return None if env is None else read_masks(env)
