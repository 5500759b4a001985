"""Filing demonstrations in a model's replay buffer, as if its own policy had played them."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.vec_env import VecNormalize

from sb3_options.common.policy import State, StatefulPolicy
from sb3_options.replay.demonstrations import Episode
from sb3_options.replay.ring import EpisodeBuffer
from sb3_options.support.spaces import join


class _Step(NamedTuple):
    episode: Episode
    time: int
    state: State
    next_state: State


@th.no_grad()
def _follow(policy: StatefulPolicy, episode: Episode, normalizer: VecNormalize | None) -> Iterator[_Step]:
    """The options that the policy would have run, and its memory of the demonstrator's observations and actions."""
    state = policy.initial_state(1)
    for time in range(len(episode.actions)):
        observation = _observations(policy, [(episode, time)])
        inputs = policy.obs_to_tensor(observation if normalizer is None else normalizer.normalize_obs(observation))[0]
        after = policy.step(inputs, tuple(map(policy.to_tensor, state)), False)[1]
        next_state = policy.with_action(tuple(part.cpu().numpy() for part in after), episode.actions[time : time + 1])
        yield _Step(episode, time, state, next_state)
        state = next_state


def _observations(policy: StatefulPolicy, places: list[tuple[Episode, int]]) -> Any:
    named = {key: np.stack([episode.observations[key][time] for episode, time in places]) for key in policy.layout.shapes}
    return join(named, policy.observation_space)


def file_episodes(
    buffer: EpisodeBuffer, policy: StatefulPolicy, episodes: list[Episode], normalizer: VecNormalize | None
) -> None:
    """Share the steps out among the buffer's envs. A few are stored twice, to fill the last row."""
    n_rows = math.ceil(sum(len(episode.actions) for episode in episodes) / buffer.n_envs)
    if n_rows > buffer.buffer_size:
        raise ValueError(
            f"The demonstrations do not fit in the replay buffer. Raise buffer_size above {n_rows * buffer.n_envs:,}."
        )
    policy.set_training_mode(False)
    steps = [step for episode in episodes for step in _follow(policy, episode, normalizer)]
    buffer.cut_episodes()
    for row in range(n_rows):
        own = [steps[(row + env * n_rows) % len(steps)] for env in range(buffer.n_envs)]
        buffer.add(
            _observations(policy, [(step.episode, step.time) for step in own]),
            _observations(policy, [(step.episode, step.time + 1) for step in own]),
            np.stack([step.episode.actions[step.time] for step in own]),
            np.array([step.episode.rewards[step.time] for step in own]),
            np.array([step.time + 1 == len(step.episode.actions) for step in own]),
            [
                {"TimeLimit.truncated": step.time + 1 == len(step.episode.actions) and not step.episode.terminated}
                for step in own
            ],
            state=tuple(map(np.concatenate, zip(*(step.state for step in own), strict=True))),
            next_state=tuple(map(np.concatenate, zip(*(step.next_state for step in own), strict=True))),
        )
    buffer.cut_episodes()
