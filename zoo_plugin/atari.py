"""Fitting a block's ``AtariWrapper`` to games that skip frames themselves, so that frames are skipped once.

Runs record this module's wrapper by name, so the name must stay.
"""

from typing import Any

import gymnasium as gym
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.atari_wrappers import AtariWrapper, ClipRewardEnv

from zoo_plugin.blocks import entries

#: What ``AtariWrapper`` skips by default.
_FRAME_SKIP = 4


class SingleSkipAtariWrapper(AtariWrapper):
    """``AtariWrapper`` that takes over the game's own frame skip, instead of multiplying it.

    :param frame_skip: The frames in a step. By default the game's ``frameskip``, or four if that is 1.
    """

    def __init__(self, env: gym.Env, frame_skip: int | None = None, **kwargs: Any) -> None:
        assert env.spec is not None
        own_skip = env.spec.kwargs["frameskip"]
        was_given = own_skip not in (1, gym.spec(env.spec.id).kwargs["frameskip"])
        if was_given and frame_skip not in (None, 1, own_skip):
            raise ValueError(
                f"Both the env's frameskip={own_skip} and AtariWrapper's frame_skip={frame_skip} are set. Keep one."
            )
        if frame_skip is None:
            # A random skip, as in Pong-v4, is part of the task, and only the game can draw it.
            frame_skip = 1 if not isinstance(own_skip, int) else own_skip if own_skip > 1 else _FRAME_SKIP
        if frame_skip > 1:
            # The wrapper also pools the last two frames, without which sprites that blink are never seen.
            # ALE has no public way to change the skip of a game that is made.
            env.unwrapped._frameskip = 1  # type: ignore[attr-defined]
        super().__init__(env, frame_skip=frame_skip, **kwargs)


def _full_name(wrapper: Any) -> Any:
    return f"{wrapper.__module__}.{wrapper.__name__}" if isinstance(wrapper, type) else wrapper


def _arguments(block: dict[str, Any], wrapper: type) -> list[Any]:
    """The arguments of each use that the block makes of a wrapper."""
    return [arguments for name, arguments in entries(block.get("env_wrapper")) if _full_name(name) == _full_name(wrapper)]


def _replaced(block: dict[str, Any], old: type, new: type) -> dict[str, Any]:
    if not _arguments(block, old):
        return block
    wrappers = [
        (_full_name(new) if _full_name(name) == _full_name(old) else name, own) for name, own in entries(block["env_wrapper"])
    ]
    return block | {"env_wrapper": [{name: own} if own else name for name, own in wrappers]}


def as_written(block: dict[str, Any]) -> dict[str, Any]:
    """The block in one form, whether or not :func:`skip_frames_once` has changed it, for comparing it with another."""
    return _replaced(_replaced(block, AtariWrapper, SingleSkipAtariWrapper), SingleSkipAtariWrapper, AtariWrapper)


def is_flickering(env_id: str) -> bool:
    """Whether the id is one of our flickering games."""
    return ExperimentManager.entry_point(env_id).startswith("sb3_options.envs.atari")


def fit_to_flickering(block: dict[str, Any]) -> None:
    """Adapt any algorithm's ``atari`` block to our flickering games, which have skipped and resized frames already."""
    if any(_arguments(block, AtariWrapper)):
        raise ValueError(
            "A flickering game preprocesses its own frames, so AtariWrapper's arguments cannot apply. "
            "Remove them, or list the wrappers that you want, such as ClipRewardEnv, in its place."
        )
    if _arguments(block, AtariWrapper):
        print("The env preprocesses its own frames, so only AtariWrapper's reward clipping is applied.")
        block.update(_replaced(block, AtariWrapper, ClipRewardEnv))


def skip_frames_once(manager: Any, block: dict[str, Any], earlier_block: dict[str, Any]) -> None:
    """Replace the block's ``AtariWrapper`` if the game skips frames. The zoo records the block, so playback follows.

    :param earlier_block: That of the run which this one carries on. Its model keeps the frames a step that it learnt with.
    """
    own_kwargs = gym.spec(manager.env_name.gym_id).kwargs
    all_kwargs = (own_kwargs, block.get("env_kwargs", {}), manager.env_kwargs, manager.eval_env_kwargs)
    skips_frames = "frameskip" in own_kwargs and any(kwargs.get("frameskip", 1) != 1 for kwargs in all_kwargs)
    if skips_frames and not _arguments(earlier_block, AtariWrapper):
        block.update(_replaced(block, AtariWrapper, SingleSkipAtariWrapper))
