"""The episode loop that every analysis plays through. An episode is a whole game, however many lives it has."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, unwrap_vec_normalize

from sb3_options.common.policy import State, StatefulPolicy
from sb3_options.support.masks import has_masks, read_masks

#: The most frames that a clip keeps.
CLIP_FRAMES = 300
#: The attribute by which SB3's ``EpisodicLifeEnv`` knows that its next ``reset`` starts a new game.
_GAME_OVER = "was_real_done"


class Step(NamedTuple):
    """One step of a single env. The first three fields are what ``predict`` was given."""

    observation: Any
    state: State | None
    action_masks: np.ndarray | None
    next_state: State
    #: The reward as the agent got it, after any clipping or normalising.
    reward: float
    #: What the action led to, also where the env has been reset since.
    next_observation: Any
    #: The ``info`` that came with ``observation``.
    info: dict[str, Any]
    #: The return so far. At the last step it is the ``Monitor``'s, if the env has one.
    score: float
    #: The picture before the action, if it was rendered.
    frame: np.ndarray | None


def single_env(env: GymEnv, caller: str) -> VecEnv:
    """A user's env as a ``VecEnv`` of one."""
    if not isinstance(env, VecEnv):
        return DummyVecEnv([lambda: env])
    if env.num_envs != 1:
        raise ValueError(f"{caller} follows one episode at a time. Give it a single env, not {env.num_envs}.")
    return env


def _start_game(env: VecEnv, seed: int | None) -> Any:
    if env.has_attr(_GAME_OVER):
        # Otherwise the wrapper ignores the seed, and goes on with the game that it is in.
        env.env_method("set_wrapper_attr", _GAME_OVER, True)
    if seed is not None:
        env.seed(seed)
    return env.reset()


def play_episode(
    policy: StatefulPolicy,
    env: VecEnv,
    seed: int | None = None,
    deterministic: bool = True,
    options: Iterator[int] | None = None,
    render: bool = False,
) -> Iterator[Step]:
    """Play a new game in a single env. Where a lost life ends the env's episode, the policy's state restarts, as in training.

    :param options: The option to force at each step.
    :param render: Keep the first ``CLIP_FRAMES`` frames.
    """
    observation = _start_game(env, seed)
    is_masked, is_monitored, ends_at_life_loss = has_masks(env), env.env_is_wrapped(Monitor)[0], env.has_attr(_GAME_OVER)
    normalizer, info = unwrap_vec_normalize(env), env.unwrapped.reset_infos[0]
    state, lives, frames_left = None, math.inf, CLIP_FRAMES * render
    monitored_score = rewards_since = 0.0
    while True:
        frame, frames_left = np.asarray(env.get_images()[0]) if frames_left > 0 else None, frames_left - 1
        masks = read_masks(env) if is_masked else None
        forced: dict[str, Any] = {} if options is None else {"option": next(options)}
        action, next_state = policy.predict(observation, state, deterministic=deterministic, action_masks=masks, **forced)
        next_observation, (reward,), (done,), (next_info,) = env.step(action)
        rewards_since += float(reward if normalizer is None else normalizer.get_original_reward()[0])
        if "episode" in next_info:
            # A Monitor's total is the true score, whatever the wrappers outside it do to rewards.
            monitored_score, rewards_since = monitored_score + float(next_info["episode"]["r"]), 0.0
        outcome = next_info["terminal_observation"] if done else next_observation
        yield Step(observation, state, masks, next_state, float(reward), outcome, info, monitored_score + rewards_since, frame)

        # A Monitor inside the wrapper that ends lives reports only whole games. Without one there, the lives tell.
        lost_a_life = ends_at_life_loss and 0 < next_info.get("lives", 0) < lives and not next_info["TimeLimit.truncated"]
        if done and not lost_a_life and ("episode" in next_info or not is_monitored):
            return
        observation, lives = next_observation, next_info.get("lives", 0)
        state, info = (None, env.unwrapped.reset_infos[0]) if done else (next_state, next_info)
