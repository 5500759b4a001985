"""What an agent's options do, measured over whole episodes."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, repeat
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv

from sb3_options.analysis.episodes import play_episode, single_env
from sb3_options.common.forcing import PolicyWithOptions
from sb3_options.support import checks

#: An option counts as used if it holds this share of the steps.
USED_SHARE = 0.05


class Episode(NamedTuple):
    options: np.ndarray
    #: (steps, options, action size): what each option would have done.
    actions: np.ndarray
    total_reward: float
    frames: list[np.ndarray]


@dataclass(frozen=True)
class OptionReport:
    """The result of :func:`option_report`."""

    #: Each episode's option at each step.
    timelines: list[np.ndarray]
    #: Each option's share of the steps.
    usage: np.ndarray
    #: (options, options): how many steps of the row's option were followed by one of the column's.
    transitions: np.ndarray
    #: For each option, the length of every stretch for which it ran.
    durations: list[np.ndarray]
    #: (options, action size): each option's mean action over the visited states, or its share of each discrete action.
    mean_actions: np.ndarray
    #: The standard deviation of the action across the used options, averaged over visited states and dimensions.
    action_spread: float
    #: The episodes' returns; (options, episodes) with each option forced throughout; and with options drawn at random.
    returns: np.ndarray
    forced_returns: np.ndarray
    random_returns: np.ndarray
    #: The start of the first episode, if it was rendered.
    frames: list[np.ndarray]

    @property
    def mean_duration(self) -> float:
        return float(np.concatenate(self.durations).mean())


def _own_episode(policy: PolicyWithOptions, env: VecEnv, seed: int, render: bool) -> Episode:
    """One episode in which the agent chooses its options."""
    options, actions, frames = [], [], []
    for step in play_episode(policy, env, seed, render=render):
        options.append(step.next_state[0][0])
        actions.append(
            [
                policy.predict(step.observation, step.state, None, True, step.action_masks, option)[0].ravel()
                for option in range(policy.n_choices)
            ]
        )
        if step.frame is not None:
            frames.append(step.frame)
    return Episode(np.array(options), np.array(actions, dtype=float), step.score, frames)


def _forced_return(policy: PolicyWithOptions, env: VecEnv, seed: int, options: Iterator[int]) -> float:
    return [step.score for step in play_episode(policy, env, seed, options=options)][-1]


def _random_options(durations: np.ndarray, usage: np.ndarray, generator: np.random.Generator) -> Iterator[int]:
    """Options as often and as long as the agent's own, but blind to the state."""
    while True:
        yield from repeat(int(generator.choice(len(usage), p=usage)), generator.choice(durations))


def option_report(model: Any, env: GymEnv, *, n_episodes: int = 5, seed: int = 0, render: bool = False) -> OptionReport:
    """Play deterministic episodes with the agent's own options, with each one forced, and with random ones.

    Where a wrapper ends the episode at each lost life, as ``AtariWrapper`` does, an episode here is the whole game.

    :param env: A single env, wrapped as in training.
    :param n_episodes: The number of episodes of each kind. All kinds start from the same seeds.
    :param render: Keep the first episode's frames. The env must have ``render_mode="rgb_array"``.
    """
    if not isinstance(getattr(model, "policy", None), PolicyWithOptions):
        raise ValueError(f"option_report needs a VMOC model or another with options, not {type(model).__name__}.")
    venv, policy = single_env(env, "option_report"), model.policy
    if render and venv.render_mode != "rgb_array":
        raise ValueError(f"render=True needs an env made with render_mode='rgb_array', not {venv.render_mode!r}.")
    seeds, options = range(seed, seed + checks.whole(1)("n_episodes", n_episodes)), range(policy.n_choices)
    episodes = [_own_episode(policy, venv, start, render and start == seed) for start in seeds]
    timelines = [episode.options for episode in episodes]
    usage = np.bincount(np.concatenate(timelines), minlength=len(options)) / sum(map(len, timelines))
    segments = np.array([(option, len(list(steps))) for line in timelines for option, steps in groupby(line)])
    forced = [[_forced_return(policy, venv, start, repeat(option)) for start in seeds] for option in options]
    random_options = _random_options(segments[:, 1], usage, np.random.default_rng(seed))
    random_returns = [_forced_return(policy, venv, start, random_options) for start in seeds]
    transitions = np.zeros((len(options), len(options)), dtype=int)
    for line in timelines:
        np.add.at(transitions, (line[:-1], line[1:]), 1)
    actions = np.concatenate([episode.actions for episode in episodes])
    if isinstance(model.action_space, spaces.Discrete):
        actions = actions == model.action_space.start + np.arange(model.action_space.n)
    return OptionReport(
        timelines=timelines,
        usage=usage,
        transitions=transitions,
        durations=[segments[segments[:, 0] == option, 1] for option in options],
        mean_actions=actions.mean(0),
        action_spread=float(actions[:, usage >= min(USED_SHARE, usage.max())].std(1).mean()),
        returns=np.array([episode.total_reward for episode in episodes]),
        forced_returns=np.array(forced),
        random_returns=np.array(random_returns),
        frames=episodes[0].frames,
    )
