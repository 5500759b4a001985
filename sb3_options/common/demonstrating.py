"""Filing demonstrations in a model's replay buffer, as if its own policy had played them."""

import math
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.vec_env import VecNormalize

from sb3_options.common.policy import State, StatefulPolicy
from sb3_options.replay.demonstrations import Episode, progress
from sb3_options.replay.hindsight import decode_info
from sb3_options.replay.ring import ILLEGAL_ACTIONS, EpisodeBuffer
from sb3_options.support.spaces import join

#: A longer episode is followed in pieces of this many steps, side by side, each after a run-up of half as many.
_LONGEST_PIECE = 2048
#: The policy acts on about this many numbers at a time.
_BATCH_ENTRIES = 1 << 21


class _Steps:
    """The episodes, one after another. A frame is a step's observation and masks, or an episode's last."""

    def __init__(self, episodes: list[Episode], n_actions: int) -> None:
        self.lengths = np.array([len(episode.rewards) for episode in episodes])
        self.frames = {
            f"observations/{key}": np.concatenate([episode.observations[key] for episode in episodes])
            for key in episodes[0].observations
        }
        if any(episode.action_masks is not None for episode in episodes):
            masks = [
                np.ones((len(one.rewards) + 1, n_actions), bool) if one.action_masks is None else one.action_masks
                for one in episodes
            ]
            self.frames[ILLEGAL_ACTIONS] = ~np.concatenate(masks)
        self.actions = np.concatenate([episode.actions for episode in episodes])
        self.rewards = np.concatenate([episode.rewards for episode in episodes])
        self.infos = {} if episodes[0].infos is None else {"infos": np.concatenate([episode.infos for episode in episodes])}
        numbers = np.repeat(np.arange(len(episodes)), self.lengths)
        #: For each step: its frame, its place in its episode, whether it is the last, and whether the task ends with it.
        self.frame_of = np.arange(len(numbers)) + numbers
        self.times = np.arange(len(numbers)) - (self.lengths.cumsum() - self.lengths)[numbers]
        self.dones = self.times + 1 == self.lengths[numbers]
        self.terminated = self.dones & np.array([episode.terminated for episode in episodes])[numbers]

    def observations(self, frames: np.ndarray, policy: StatefulPolicy) -> Any:
        return join(
            {key: self.frames[f"observations/{key}"][frames] for key in policy.layout.shapes}, policy.observation_space
        )


@th.no_grad()
def _follow(policy: StatefulPolicy, steps: _Steps, normalizer: VecNormalize | None) -> State:
    """The policy's state after each step: the option that it would have run, and its memory of the demonstrator's steps."""
    states = policy.initial_state(len(steps.times))
    starts = np.flatnonzero(steps.times % _LONGEST_PIECE == 0)
    firsts, stops = starts - np.minimum(steps.times[starts], _LONGEST_PIECE // 2), np.append(starts[1:], len(steps.times))
    width = max(_BATCH_ENTRIES // max(sum(map(math.prod, policy.layout.shapes.values())), 1024), 1)
    with progress(len(steps.times), "Following") as bar:
        # With the longest first, those that go on are always the first rows.
        for pieces in np.array_split(np.argsort(firsts - stops), math.ceil(len(starts) / width)):
            state, places = policy.initial_state(len(pieces)), firsts[pieces]
            while running := np.count_nonzero(places < stops[pieces]):
                pieces, places = pieces[:running], places[:running]
                observation = steps.observations(steps.frame_of[places], policy)
                inputs = policy.obs_to_tensor(observation if normalizer is None else normalizer.normalize_obs(observation))[0]
                after = policy.follow(inputs, tuple(policy.to_tensor(part[:running]) for part in state))
                state = policy.with_action(tuple(part.cpu().numpy() for part in after), steps.actions[places])
                own = places >= starts[pieces]
                for kept, part in zip(states, state, strict=True):
                    kept[places[own]] = part[own]
                bar.update(np.count_nonzero(own))
                places = places + 1
    return states


def file_episodes(
    buffer: EpisodeBuffer, policy: StatefulPolicy, episodes: list[Episode], normalizer: VecNormalize | None
) -> None:
    """Share the steps out among the buffer's envs. A few are stored twice, to fill the last row."""
    steps = _Steps(episodes, policy.head.size)
    n_rows = math.ceil(len(steps.times) / buffer.n_envs)
    if n_rows > buffer.buffer_size:
        raise ValueError(
            f"The demonstrations do not fit in the replay buffer. Raise buffer_size above {n_rows * buffer.n_envs:,}."
        )
    policy.set_training_mode(False)
    states = _follow(policy, steps, normalizer)
    # The step that each row and env gets.
    places = np.arange(n_rows * buffer.n_envs).reshape(-1, n_rows).T % len(steps.times)
    after, before = tuple(part[places] for part in states), tuple(part[places - 1] for part in states)
    for part, initial in zip(before, policy.initial_state(1), strict=True):
        part[steps.times[places] == 0] = initial[0]
    if ILLEGAL_ACTIONS in steps.frames:
        buffer.enable_masks()
    if type(buffer).add is EpisodeBuffer.add:
        _add_at_once(buffer, steps, places, before, after)
    else:
        _add_row_by_row(buffer, policy, steps, places, before, after)


def _add_at_once(buffer: EpisodeBuffer, steps: _Steps, places: np.ndarray, before: State, after: State) -> None:
    frames, dones = steps.frame_of[places], steps.dones[places]
    episode_steps = np.minimum(steps.times[places], np.arange(len(places))[:, None])
    columns = {
        **{name: values[frames] for name, values in steps.frames.items()},
        **{name: values[places] for name, values in steps.infos.items()},
        "actions": steps.actions[places].reshape(*places.shape, -1),
        "rewards": steps.rewards[places],
        "dones": dones,
        "timeouts": dones & ~steps.terminated[places] & buffer.handle_timeout_termination,
        "episode_steps": episode_steps,
        **buffer.state_entries(before, after, episode_steps > 0),
    }
    ends = np.argwhere(np.vstack([dones[:-1], np.ones_like(dones[0])])).tolist()
    finals = {
        (row, env): {name: np.array(values[frames[row, env] + 1]) for name, values in steps.frames.items()}
        for row, env in ends
    }
    buffer.add_episodes(columns, finals)


def _add_row_by_row(
    buffer: EpisodeBuffer, policy: StatefulPolicy, steps: _Steps, places: np.ndarray, before: State, after: State
) -> None:
    """For a user's buffer, whose own ``add`` has to see each row."""
    buffer.cut_episodes()
    for row, own in enumerate(places):
        frames = steps.frame_of[own], steps.frame_of[own] + 1
        infos = [decode_info(steps.infos["infos"][step]) if steps.infos else {} for step in own]
        masks = [~steps.frames[ILLEGAL_ACTIONS][side] if ILLEGAL_ACTIONS in steps.frames else None for side in frames]
        buffer.add(
            steps.observations(frames[0], policy),
            steps.observations(frames[1], policy),
            steps.actions[own],
            steps.rewards[own],
            steps.dones[own],
            [
                info | {"TimeLimit.truncated": cut}
                for info, cut in zip(infos, (steps.dones > steps.terminated)[own], strict=True)
            ],
            state=tuple(part[row] for part in before),
            next_state=tuple(part[row] for part in after),
            action_masks=masks[0],
            next_action_masks=masks[1],
        )
    buffer.cut_episodes()
