"""Reading demonstrations: a Minari dataset, a list of episodes, or a replay buffer. All pass the same checks."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from tqdm import tqdm

from sb3_options.networks.heads import ActionHead
from sb3_options.replay.hindsight import decode_info, encode_info
from sb3_options.replay.ring import ILLEGAL_ACTIONS, EpisodeBuffer
from sb3_options.support import checks
from sb3_options.support.masks import check_masks
from sb3_options.support.spaces import ObservationLayout, join, outside, parts

_FIELDS = ("observations", "actions", "rewards", "terminations")
#: The share of its range by which rounding may have put an action beyond its bounds.
_TOLERANCE = 1e-4


class Episode(NamedTuple):
    """Consecutive steps, in the layout of the replay ring."""

    #: Each part has one entry more than there are steps, as have any action masks.
    observations: dict[str, np.ndarray]
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool
    action_masks: np.ndarray | None
    infos: np.ndarray | None


def progress(total: int, doing: str) -> tqdm:
    """A progress bar that shows only if the work takes a while."""
    return tqdm(total=total, desc=f"{doing} demonstrations", unit=" steps", unit_scale=True, delay=2)


def read_episodes(source: Any, layout: ObservationLayout, head: ActionHead, with_infos: bool) -> list[Episode]:
    """All of the source's episodes, checked."""
    if isinstance(source, ReplayBuffer) and source.size():
        _check_spaces(source, layout, head)
        given, total = _from_buffer(source, head, with_infos), source.size() * source.n_envs
    elif hasattr(source, "iterate_episodes") and len(source):
        _check_spaces(source, layout, head)
        given, total = source.iterate_episodes(), source.total_steps
    elif isinstance(source, list | tuple) and source:
        given, total = iter(source), 0
    else:
        raise checks.refuse("demonstrations", source, "a Minari dataset, a list of episodes, or a filled SB3 ReplayBuffer")
    episodes = []
    with progress(total, "Reading") as bar:
        for number, episode in enumerate(given):
            try:
                episodes.append(
                    _from_fields(episode if isinstance(episode, dict) else _attributes(episode), layout, head, with_infos)
                )
            except ValueError as error:
                raise ValueError(f"Demonstration {number}: {error}") from None
            bar.update(len(episodes[-1].rewards))
    return episodes


def _attributes(episode: Any) -> dict[str, Any]:
    return {name: getattr(episode, name, None) for name in (*_FIELDS, "truncations", "action_masks", "infos")}


def _is_same(first: spaces.Space, second: spaces.Space) -> bool:
    if isinstance(first, spaces.Box) and isinstance(second, spaces.Box):
        return first.shape == second.shape and np.allclose([first.low, first.high], [second.low, second.high])
    return first == second


def _check_spaces(source: Any, layout: ObservationLayout, head: ActionHead) -> None:
    """Other bounds may mean other units."""
    theirs = ObservationLayout(source.observation_space).parts
    same_observations = theirs.keys() == layout.parts.keys() and all(
        _is_same(theirs[key], layout.parts[key]) for key in theirs
    )
    for kind, same, given, needed in (
        ("actions", _is_same(source.action_space, head.space), source.action_space, head.space),
        ("observations", same_observations, source.observation_space, layout.space),
    ):
        if not same:
            raise ValueError(
                f"The demonstrations' {kind} are from {given}, but the env's are from {needed}. "
                "Convert them to the env's units, and give them as a list of episodes."
            )


def _refuse_steps(bad: np.ndarray, values: np.ndarray, what: str) -> None:
    if bad.any():
        step = np.argwhere(bad)[0][0]
        raise ValueError(
            f"Step {step} has {np.array2string(values[step], threshold=12)} {what}. Correct it, or leave the episode out."
        )


def _from_fields(fields: dict[str, Any], layout: ObservationLayout, head: ActionHead, with_infos: bool) -> Episode:
    if any(fields.get(name) is None for name in _FIELDS):
        raise ValueError(f"It must be a dict, or an object, with {', '.join(_FIELDS)}.")
    observations, actions = _observations(fields["observations"], layout), np.asarray(fields["actions"])
    rewards, terminations = np.ravel(fields["rewards"]).astype(np.float32), np.ravel(fields["terminations"])
    lengths = [len(actions), len(rewards), len(terminations)]
    if len({*lengths, *(len(part) - 1 for part in observations.values())}) > 1 or not lengths[0]:
        raise ValueError(
            f"It has {min(map(len, observations.values()))} observations, {lengths[0]} actions, {lengths[1]} rewards and "
            f"{lengths[2]} terminations. Give one of each for every step, and the last observation too."
        )
    for name in ("terminations", "truncations"):
        if (early := np.flatnonzero(np.ravel(np.asarray(fields.get(name)))[: len(rewards) - 1])).size:
            raise ValueError(f"Its {name} end it at step {early[0]}, before its last. Split it into episodes.")
    _refuse_steps(~np.isfinite(rewards), rewards, "as its reward, where NaN and infinity cannot be learnt from")
    own_actions = _actions(actions, head)
    masks, infos = _masks(fields, own_actions, head), _infos(fields.get("infos"), len(rewards)) if with_infos else None
    return Episode(observations, own_actions, rewards, bool(terminations[-1]), masks, infos)


def _observations(given: Any, layout: ObservationLayout) -> dict[str, np.ndarray]:
    if isinstance(given, list) and given:
        # As an env gave them, one by one.
        if len(given) > 2 and all(one is given[0] for one in given) and isinstance(given[0], np.ndarray | dict):
            raise ValueError("All its observations are one object, which the env has written each into. Keep a copy of each.")
        steps = [layout.batch(observation)[0] for observation in given]
        given = {key: np.concatenate([step[key] for step in steps]) for key in layout.shapes}
    named, stored = layout.batch(given)[0], layout.as_stored(given)
    for key, space in layout.parts.items():
        bad = outside(space, named[key]) | (named[key] != stored[key])
        if isinstance(space, spaces.MultiBinary):
            bad |= (named[key] < 0) | (named[key] > 1)
        _refuse_steps(bad, named[key], f"as '{key}', which is NaN, infinite or outside {space}")
    return stored


def _actions(actions: np.ndarray, head: ActionHead) -> np.ndarray:
    if actions.dtype.kind in "iufb" and actions.size == len(actions) * np.prod(head.space.shape):
        space, shaped = head.space, actions.reshape(-1, *head.space.shape)
        if isinstance(space, spaces.Box):
            margin = _TOLERANCE * (space.high - space.low)
            bad = ~((shaped >= space.low - margin) & (shaped <= space.high + margin))
        else:
            bad = outside(spaces.Discrete(2) if isinstance(space, spaces.MultiBinary) else space, shaped) | (shaped % 1 != 0)
        _refuse_steps(bad, shaped, f"as its action, which is outside {space}")
    return head.from_env(actions)


def _masks(fields: dict[str, Any], actions: np.ndarray, head: ActionHead) -> np.ndarray | None:
    if (given := fields.get("action_masks")) is None:
        return None
    masks = check_masks(given[: len(actions)], head.space, len(actions))
    taken = actions.reshape(len(actions), -1) + np.cumsum([0, *getattr(head, "sizes", ())[:-1]])
    _refuse_steps(~np.take_along_axis(masks, taken, 1), actions, "as its action's index, which its mask forbids")
    # All false stands for unknown legal actions.
    last = np.asarray(given[len(actions)], bool) if len(given) > len(actions) else np.zeros_like(masks[0])
    return np.vstack([masks, last])


def _infos(infos: Any, n_steps: int) -> np.ndarray:
    """Each step's ``info``, from a list of them or from Minari's dict of arrays. That of the reset may come first."""
    if isinstance(infos, dict):
        infos = [{key: values[time] for key, values in infos.items()} for time in range(-n_steps, 0)]
    if infos is None or len(infos) not in (n_steps, n_steps + 1):
        raise ValueError("copy_info_dict=True needs its infos, one for each step. Give them, or turn that setting off.")
    return np.array([encode_info(info) for info in infos[-n_steps:]])


def _from_buffer(buffer: Any, head: ActionHead, with_infos: bool) -> Iterator[dict[str, Any]]:
    """Each unbroken run of one env's steps, oldest first."""
    rows = (np.arange(buffer.size()) + buffer.pos * buffer.full) % buffer.buffer_size
    ours, shapes = (
        isinstance(buffer, EpisodeBuffer),
        {key: part.shape for key, part in parts(buffer.observation_space).items()},
    )
    present, ahead = parts(buffer.observations), buffer.optimize_memory_usage and not ours
    # There each next observation is in the following row, and that of the newest step has overwritten the oldest.
    rows, following = (rows[buffer.full :], present) if ahead else (rows, parts(buffer.next_observations))
    shapes = buffer.layout.shapes if ours else shapes
    for env in range(buffer.n_envs):
        now = {key: part[rows, env].reshape(-1, *shapes[key]) for key, part in present.items()}
        later = {
            key: part[(rows + ahead) % buffer.buffer_size, env].reshape(-1, *shapes[key]) for key, part in following.items()
        }
        ends = np.any([(now[key][1:] != later[key][:-1]).any(tuple(range(1, now[key].ndim))) for key in now], 0)
        ends |= buffer.episode_steps[rows[1:], env] == 0 if ours else (buffer.dones + buffer.timeouts)[rows[:-1], env] > 0
        for steps in np.split(np.arange(len(rows)), 1 + np.flatnonzero(ends)):
            named = {key: np.concatenate([now[key][steps], later[key][steps[-1:]]]) for key in now}
            yield {"observations": join(named, buffer.observation_space)} | _steps_of(
                buffer, rows[steps], env, head, with_infos
            )


def _steps_of(buffer: Any, rows: np.ndarray, env: int, head: ActionHead, with_infos: bool) -> dict[str, Any]:
    ours, actions = isinstance(buffer, EpisodeBuffer), buffer.actions[rows, env]
    if isinstance(head.space, spaces.Box):
        # Every buffer holds these scaled to [-1, 1].
        low, high = head.space.low.ravel(), head.space.high.ravel()
        actions = low + (actions.astype(float) + 1) / 2 * (high - low)
    elif ours:
        actions = actions + np.ravel(getattr(head.space, "start", 0))
    fields = {
        "actions": actions,
        "rewards": buffer.rewards[rows, env],
        "terminations": buffer.dones[rows, env] > buffer.timeouts[rows, env],
    }
    if ours and buffer.masked:
        last = buffer.read_next(ILLEGAL_ACTIONS, rows[-1:], np.array([env]))
        fields["action_masks"] = ~np.vstack([buffer.columns[ILLEGAL_ACTIONS][rows, env], last])
    if with_infos and ours and "infos" in buffer.columns:
        fields["infos"] = [decode_info(info) for info in buffer.columns["infos"][rows, env]]
    elif with_infos and getattr(buffer, "copy_info_dict", False):
        fields["infos"] = buffer.infos[rows, env]
    return fields
