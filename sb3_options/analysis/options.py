"""What an agent's options do, measured over whole episodes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_options.common.forcing import AlgorithmWithOptions
from sb3_options.support import checks
from sb3_options.support.masks import masks_from

#: An option counts as used if it holds this share of the steps.
USED_SHARE = 0.05
#: The most frames that a clip keeps.
CLIP_FRAMES = 300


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


def _play(
    model: AlgorithmWithOptions, env: VecEnv, seed: int, choose: Callable[[], int] | None = None, render: bool = False
) -> Episode:
    """One episode, with the model's own options or with those of ``choose``."""
    env.seed(seed)
    observation: Any = env.reset()
    state, done, total, options, actions = None, False, 0.0, [], []
    frames: list[np.ndarray] = []
    while not done:
        if render and len(frames) < CLIP_FRAMES:
            frames.append(np.asarray(env.get_images()[0]))
        before: Any = state
        action, state = model.predict(observation, before, deterministic=True, option=None if choose is None else choose())
        options.append(state[0][0])
        if choose is None:
            actions.append(
                [
                    model.predict(observation, before, deterministic=True, option=k)[0].ravel()
                    for k in range(model.policy.n_choices)
                ]
            )
        observation, reward, (done,), (info,) = env.step(action)
        # A Monitor's total is the true score, whatever the wrappers outside it do to rewards.
        total = info["episode"]["r"] if "episode" in info else total + reward[0]
    return Episode(np.array(options), np.array(actions, dtype=float), float(total), frames)


def _random_options(durations: np.ndarray, usage: np.ndarray, generator: np.random.Generator) -> Callable[[], int]:
    """Options as often and as long as the agent's own, but blind to the state."""
    planned: list[int] = []

    def choose() -> int:
        if not planned:
            planned.extend([int(generator.choice(len(usage), p=usage))] * generator.choice(durations))
        return planned.pop()

    return choose


def option_report(
    model: AlgorithmWithOptions, env: GymEnv, *, n_episodes: int = 5, seed: int = 0, render: bool = False
) -> OptionReport:
    """Play deterministic episodes with the agent's own options, with each one forced, and with random ones.

    :param env: A single env, wrapped as in training.
    :param n_episodes: The number of episodes of each kind. All kinds start from the same seeds.
    :param render: Keep the first episode's frames. The env must have ``render_mode="rgb_array"``.
    """
    if not isinstance(model, AlgorithmWithOptions):
        raise ValueError(f"option_report needs a VMOC model or another with options, not {type(model).__name__}.")
    single: Any = env
    venv = env if isinstance(env, VecEnv) else DummyVecEnv([lambda: single])
    if venv.num_envs != 1:
        raise ValueError(f"option_report follows one episode at a time. Give it a single env, not {venv.num_envs}.")
    if render and venv.render_mode != "rgb_array":
        raise ValueError(f"render=True needs an env made with render_mode='rgb_array', not {venv.render_mode!r}.")
    seeds, every = range(seed, seed + checks.whole(1)("n_episodes", n_episodes)), range(model.policy.n_choices)
    with masks_from(venv):
        episodes = [_play(model, venv, start, render=render and start == seed) for start in seeds]
        timelines = [episode.options for episode in episodes]
        usage = np.bincount(np.concatenate(timelines), minlength=len(every)) / sum(map(len, timelines))
        stretches = np.array([(option, len(list(steps))) for line in timelines for option, steps in groupby(line)])
        forced = [[_play(model, venv, start, partial(int, option)).total_reward for start in seeds] for option in every]
        blind = _random_options(stretches[:, 1], usage, np.random.default_rng(seed))
        random_returns = [_play(model, venv, start, blind).total_reward for start in seeds]
    transitions = np.zeros((len(every), len(every)), dtype=int)
    for line in timelines:
        np.add.at(transitions, (line[:-1], line[1:]), 1)
    actions = np.concatenate([episode.actions for episode in episodes])
    if isinstance(model.action_space, spaces.Discrete):
        actions = actions == model.action_space.start + np.arange(model.action_space.n)
    return OptionReport(
        timelines=timelines,
        usage=usage,
        transitions=transitions,
        durations=[stretches[stretches[:, 0] == option, 1] for option in every],
        mean_actions=actions.mean(0),
        action_spread=float(actions[:, usage >= min(USED_SHARE, usage.max())].std(1).mean()),
        returns=np.array([episode.total_reward for episode in episodes]),
        forced_returns=np.array(forced),
        random_returns=np.array(random_returns),
        frames=episodes[0].frames,
    )
