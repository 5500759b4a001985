"""Reading demonstrations: a Minari dataset, a list of episodes, or one of SB3's replay buffers."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_options.networks.heads import ActionHead
from sb3_options.replay.ring import EpisodeBuffer
from sb3_options.support import checks
from sb3_options.support.spaces import ObservationLayout, map_parts, parts

_FIELDS = ("observations", "actions", "rewards", "terminations")


class Episode(NamedTuple):
    """Consecutive steps, in the layout of the replay ring."""

    #: Each part has one entry more than there are steps.
    observations: dict[str, np.ndarray]
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool


def read_episodes(source: Any, layout: ObservationLayout, head: ActionHead) -> list[Episode]:
    """All of the source's episodes, checked."""
    if isinstance(source, ReplayBuffer):
        return list(_from_buffer(source, layout, head))
    if hasattr(source, "iterate_episodes"):
        source = list(source.iterate_episodes())
    if not isinstance(source, list | tuple) or not source:
        raise checks.refuse("demonstrations", source, "a Minari dataset, a list of episodes, or an SB3 ReplayBuffer")
    episodes = []
    for number, episode in enumerate(source):
        try:
            episodes.append(_from_fields(episode, layout, head))
        except ValueError as error:
            raise ValueError(f"Demonstration {number}: {error}") from None
    return episodes


def _from_fields(episode: Any, layout: ObservationLayout, head: ActionHead) -> Episode:
    fields: list[Any] = [episode.get(name) if isinstance(episode, dict) else getattr(episode, name, None) for name in _FIELDS]
    if any(field is None for field in fields):
        raise ValueError(f"It must be a dict, or an object, with {', '.join(_FIELDS)}.")
    observations, actions, rewards, terminations = fields
    if isinstance(observations, list):
        # As an env gave them, one by one.
        steps = [layout.batch(observation)[0] for observation in observations]
        named = {key: np.concatenate([step[key] for step in steps]) for key in layout.shapes}
    else:
        named = layout.batch(observations)[0]
    rewards, terminations = np.ravel(rewards).astype(np.float32), np.ravel(terminations)
    lengths = [min(map(len, named.values())) - 1, len(actions), len(rewards), len(terminations)]
    if len(set(lengths)) > 1 or not lengths[0]:
        raise ValueError(
            f"It has {lengths[0] + 1} observations, {lengths[1]} actions, {lengths[2]} rewards and {lengths[3]} "
            "terminations. Give one of each for every step, and the last observation too."
        )
    if terminations[:-1].any():
        raise ValueError("It terminates before its last step. Split it into episodes.")
    if not all(np.isfinite(values).all() for values in (rewards, *named.values())):
        raise ValueError("It holds NaN or infinity.")
    return Episode(named, head.from_env(np.asarray(actions)), rewards, bool(terminations[-1]))


def _from_buffer(buffer: ReplayBuffer, layout: ObservationLayout, head: ActionHead) -> Iterator[Episode]:
    if buffer.action_space != head.space or not buffer.size():
        raise ValueError(f"The buffer has {buffer.size()} rows of {buffer.action_space}. Give a filled one of {head.space}.")
    rows = (np.arange(buffer.size()) + buffer.pos * buffer.full) % buffer.buffer_size
    ours = isinstance(buffer, EpisodeBuffer)
    if buffer.optimize_memory_usage and not ours:
        # Each next observation is in the following row, and that of the newest step has overwritten the oldest.
        rows = rows[buffer.full :]
        following = map_parts(lambda part: np.roll(part, -1, axis=0), buffer.observations)
    else:
        following = buffer.next_observations
    for env in range(buffer.n_envs):
        now, later = (
            layout.batch(
                {key: part[rows, env].reshape(len(rows), *_shape(layout, key, part)) for key, part in parts(side).items()}
            )[0]
            for side in (buffer.observations, following)
        )
        actions = buffer.actions[rows, env]
        # SB3 has scaled Box actions already, and our own buffers hold any action as the agent does.
        actions = actions if ours or isinstance(head.space, spaces.Box) else head.from_env(actions)
        jumps = np.any([(now[key][1:] != later[key][:-1]).reshape(len(rows) - 1, now[key][0].size).any(1) for key in now], 0)
        for steps in np.split(np.arange(len(rows)), 1 + np.flatnonzero(jumps | (buffer.dones[rows[:-1], env] > 0))):
            named = {key: np.concatenate([now[key][steps], later[key][steps[-1:]]]) for key in now}
            terminated = buffer.dones[rows[steps[-1]], env] > buffer.timeouts[rows[steps[-1]], env]
            shaped = actions[steps].reshape(head.no_actions(len(steps)).shape)
            yield Episode(named, shaped, buffer.rewards[rows[steps], env], bool(terminated))


def _shape(layout: ObservationLayout, key: str, stored: np.ndarray) -> tuple[int, ...]:
    """SB3 stores a ``Discrete`` observation with an axis of one."""
    return () if layout.shapes.get(key) == () else stored.shape[2:]
