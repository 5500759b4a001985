"""Hindsight experience replay: reading stored steps as if their goal had been one that the episode went on to reach."""

import json
import reprlib
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.her.goal_selection_strategy import GoalSelectionStrategy

from sb3_options.support import checks

#: The room for a step's ``info``, as JSON.
INFO_BYTES = 512
#: The entries that SB3 adds to an ``info``, and ``compute_reward`` has no use for.
_SB3_ENTRIES = ("terminal_observation", "episode", "TimeLimit.truncated")


class Ring(Protocol):
    """What relabelling needs of a replay buffer."""

    buffer_size: int

    @property
    def columns(self) -> dict[str, np.ndarray]: ...
    def steps_behind(self, rows: np.ndarray, envs: np.ndarray) -> np.ndarray: ...
    def steps_to_end(self, rows: np.ndarray, envs: np.ndarray) -> np.ndarray: ...
    def read_next(self, name: str, rows: np.ndarray, envs: np.ndarray) -> np.ndarray: ...


class Hindsight:
    """Takes the arguments of SB3's ``HerReplayBuffer``.

    :param n_sampled_goal: The number of relabelled steps for each real one.
    :param goal_selection_strategy: ``"future"``, ``"final"`` or ``"episode"``.
    :param copy_info_dict: Store each step's ``info``, for ``compute_reward``.
    """

    def __init__(
        self,
        n_sampled_goal: int = 4,
        goal_selection_strategy: GoalSelectionStrategy | str = "future",
        copy_info_dict: bool = False,
    ) -> None:
        self.share = 1 - 1 / (1 + checks.whole(0)("n_sampled_goal", n_sampled_goal))
        name = getattr(goal_selection_strategy, "name", goal_selection_strategy)
        self.strategy = checks.choice("future", "final", "episode")("goal_selection_strategy", name)
        self.copy_info_dict = checks.flag("copy_info_dict", copy_info_dict)
        #: Its first env's ``compute_reward`` pays the new goals.
        self.env: VecEnv | None = None

    def draw(self, ring: Ring, rows: np.ndarray, envs: np.ndarray) -> "NewGoals":
        """Goals for a share of the batch, each for the steps from its row on."""
        chosen = np.flatnonzero(np.random.random(len(rows)) < self.share)
        rows, envs = rows[chosen], envs[chosen]
        last = ring.steps_to_end(rows, envs)
        first: Any = {"future": 0, "final": last, "episode": -ring.steps_behind(rows, envs)}[self.strategy]
        places = (rows + np.random.randint(first, last + 1)) % ring.buffer_size
        return NewGoals(self, chosen, ring.read_next("observations/achieved_goal", places, envs))


@dataclass
class NewGoals:
    """The goals of the ``chosen`` members of a batch."""

    hindsight: Hindsight
    chosen: np.ndarray
    goals: np.ndarray

    def show(self, frames: dict[str, np.ndarray]) -> None:
        """Put them into frames of shape (times, batch, ...)."""
        frames["observations/desired_goal"][:, self.chosen] = self.goals

    def pay(self, ring: Ring, rewards: np.ndarray, rows: np.ndarray, envs: np.ndarray) -> None:
        """Replace the rewards of the steps at ``rows``. Both are (..., batch)."""
        if self.hindsight.env is None:
            raise ValueError("Relabelling goals needs the env's compute_reward. Pass env= to load, or call set_env.")
        shape = rows[..., self.chosen].shape
        rows, members = rows[..., self.chosen].ravel(), np.broadcast_to(np.arange(len(self.chosen)), shape).ravel()
        envs = envs[self.chosen][members]
        stored = ring.columns["infos"][rows, envs] if self.hindsight.copy_info_dict else [b"{}"] * len(rows)
        if len(rows):
            goals = ring.read_next("observations/achieved_goal", rows, envs), self.goals[members]
            # SB3 gives a Discrete goal an axis of one, and envs have come to rely on it.
            arguments = [part[:, None] if part.ndim == 1 else part for part in goals]
            paid = self.hindsight.env.env_method(
                "compute_reward", *arguments, np.array([decode_info(info) for info in stored]), indices=[0]
            )
            rewards[..., self.chosen] = _checked_rewards(paid[0], len(rows)).reshape(shape)


def _checked_rewards(paid: Any, n_goals: int) -> np.ndarray:
    with suppress(TypeError, ValueError):
        rewards = np.asarray(paid, np.float32)
        if rewards.size == n_goals and np.isfinite(rewards).all():
            return rewards
    raise ValueError(
        f"The env's compute_reward got {n_goals} goals at once, and returned {reprlib.repr(paid)}. It must return an array of "
        f"shape ({n_goals},), with a finite reward for each row. Reduce over the last axis alone, as with axis=-1."
    )


def check_env(space: spaces.Space, env: VecEnv | None) -> None:
    if not isinstance(space, spaces.Dict) or not {"achieved_goal", "desired_goal"} <= set(space.keys()):
        raise ValueError(f"replay_buffer_class=HerReplayBuffer needs the keys 'achieved_goal' and 'desired_goal' in {space}.")
    if env is not None and not env.has_attr("compute_reward"):
        raise ValueError("replay_buffer_class=HerReplayBuffer needs an env with compute_reward(achieved, desired, infos).")


def encode_info(info: dict[str, Any]) -> bytes:
    """An ``info`` as JSON, which a buffer's file can hold without a pickle."""
    own = {key: value for key, value in info.items() if key not in _SB3_ENTRIES}
    try:
        text = json.dumps(own, default=lambda value: value.tolist(), separators=(",", ":")).encode()
    except AttributeError:
        raise ValueError(
            f"copy_info_dict=True stores numbers, arrays and text, unlike {own}. Drop the rest in a wrapper."
        ) from None
    if len(text) > INFO_BYTES:
        raise ValueError(
            f"copy_info_dict=True has room for {INFO_BYTES} bytes a step, and this info takes {len(text):,}. "
            "Drop what compute_reward does not need in a wrapper."
        )
    return text


def decode_info(text: bytes) -> dict[str, Any]:
    return {key: np.array(value) if isinstance(value, list) else value for key, value in json.loads(text or b"{}").items()}
