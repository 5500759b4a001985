"""What an env returns: checks that are made before any of it is stored or acted on, and copies of it."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from sb3_options.support.nesting import map_leaves
from sb3_options.support.spaces import ObservationLayout, join, outside

_ADVICE = "Training has stopped, and neither the weights nor the replay buffer hold that value. Fix the env, or wrap it."
#: So many episodes in a row have to end on the next one's first observation before that counts as a sign.
_SUSPECT_EPISODES = 3


def _refuse(bad: np.ndarray, values: np.ndarray, what: str, step: int) -> None:
    if bad.any():
        place = tuple(np.argwhere(bad)[0])
        raise ValueError(f"Env {place[0]} returned {values[place]} {what} at step {step}. {_ADVICE}")


def check_observation(layout: ObservationLayout, observation: Any, step: int) -> None:
    """Refuse NaN, infinity, and a discrete value that its space does not hold."""
    for key, values in layout.batch(observation)[0].items():
        if not layout.is_image(key) or values.dtype.kind == "f":
            what = f"in '{key}'" if values.dtype.kind == "f" else f"in '{key}', outside its space,"
            _refuse(outside(layout.parts[key], values), values, what, step)


def check_rewards(rewards: np.ndarray, step: int) -> None:
    """Refuse NaN and infinity."""
    _refuse(~np.isfinite(rewards), rewards, "as the reward", step)


def own_copy(observation: Any) -> Any:
    """An env may write its next observation into the same array."""
    return map_leaves(lambda part: part.copy() if isinstance(part, np.ndarray) else part, observation)


def _step_and_copy_last(step: Callable[[Any], Any], action: Any) -> Any:
    observation, reward, terminated, truncated, info = step(action)
    return own_copy(observation) if terminated or truncated else observation, reward, terminated, truncated, info


def protect_final_observations(env: VecEnv) -> None:
    """SB3 resets an env before it copies the episode's last observation, so that has to be copied as it is returned."""
    for single in env.unwrapped.envs if isinstance(env.unwrapped, DummyVecEnv) else ():
        if getattr(single.step, "func", None) is not _step_and_copy_last:
            # A wrapper would change what the user finds in ``envs``.
            single.step = partial(_step_and_copy_last, single.step)  # type: ignore[method-assign]


class FinalObservations:
    """Puts each episode's last observation in place of the next one's first, and notices where it has been overwritten."""

    def __init__(self, layout: ObservationLayout, env: VecEnv) -> None:
        self._layout = layout
        #: For each array that may be overwritten out of our reach, how often it has looked so, until it once does not.
        self._suspects = {
            key: 0 for key, shape in layout.shapes.items() if shape and not isinstance(env.unwrapped, DummyVecEnv)
        }

    def __call__(
        self, before: Any, after: Any, dones: np.ndarray, infos: list[dict[str, Any]], normalizer: VecNormalize | None = None
    ) -> Any:
        """:param normalizer: Undo its work on the last observations."""
        layout = self._layout
        previous, batch = layout.batch(before)[0], own_copy(layout.batch(after)[0])
        for index in np.flatnonzero(dones):
            if (final := infos[index].get("terminal_observation")) is not None:
                named = layout.batch(final)[0] if normalizer is None else layout.as_stored(normalizer.unnormalize_obs(final))
                for key, part in named.items():
                    self._watch(key, previous[key][index], part[0], batch[key][index])
                    batch[key][index] = part[0]
        return join(batch, layout.space)

    def _watch(self, key: str, previous: np.ndarray, last: np.ndarray, first: np.ndarray) -> None:
        if key not in self._suspects or np.allclose(last, previous):
            return
        self._suspects[key] += 1
        if not np.allclose(last, first, atol=1e-6):
            del self._suspects[key]
        elif self._suspects[key] == _SUSPECT_EPISODES:
            warnings.warn(
                f"Each episode's last '{key}' equals the next one's first. If the env writes its observations into one array, "
                "its reset has overwritten the last in another process, and wrong values are learnt. Have step return a copy.",
                stacklevel=2,
            )
