"""What a recurrent agent remembers, and what that is worth when it sees less."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch as th
from matplotlib.figure import Figure
from scipy import stats
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from sb3_options.support.masks import masks_from
from sb3_options.support.spaces import parts
from sb3_options.svqn.policies import MlpPolicy

#: The most frames that one picture shows, and the most dimensions of a vector.
_FRAMES, _DIMENSIONS = 12, 8


class Recollection(NamedTuple):
    """Part of an episode: per part of the observation, arrays with time first, in the networks' units."""

    observed: dict[str, np.ndarray]
    reconstructed: dict[str, np.ndarray]
    blanked: np.ndarray


@th.no_grad()
def recollect(policy: MlpPolicy, env: VecEnv, steps: int, deterministic: bool) -> Recollection:
    """Play up to ``steps`` steps of an episode in a single env, decoding the belief state at each."""
    observation: Any = env.reset()
    state, info = None, env.unwrapped.reset_infos[0]
    observed, reconstructed, blanked = [], [], []
    with masks_from(env):
        for _ in range(steps):
            tensors, tensor_state, _ = policy._inputs(observation, state, None)
            belief, _ = policy.perceive(tensors, tensor_state)
            observed.append(parts(policy.encoder.preprocessor(tensors)))
            reconstructed.append(policy.belief.model.decode(belief[:, : policy.latent_dim]))
            blanked.append(info.get("blanked", False))
            action, state = policy.predict(observation, state, deterministic=deterministic)
            observation, _, dones, (info,) = env.step(action)
            if dones[0]:
                break
    return _as_arrays(observed, reconstructed, blanked)


@th.no_grad()
def foresee(policy: MlpPolicy, env: VecEnv, steps: int, deterministic: bool) -> Recollection:
    """Play as :func:`recollect` does, and set what each step brought beside what the belief had expected of it.

    Vectors are given as their change, since a line through the last observation would look as good as any prediction.
    """
    predictor, observation = policy.predictor, env.reset()
    assert predictor is not None
    state, happened, expected = None, [], []
    with masks_from(env):
        for _ in range(steps):
            tensors, tensor_state, _ = policy._inputs(observation, state, None)
            action, state = policy.predict(observation, state, deterministic=deterministic)
            taken = policy.head.encode(policy.to_tensor(state[-1]).reshape(1, -1))
            belief = policy.perceive(tensors, tensor_state)[0]
            changes, others, reward = predictor.expect(belief, taken, policy.belief.last_changes(belief))
            observation, rewards, dones, (info,) = env.step(action)
            after = policy.obs_to_tensor(info["terminal_observation"] if dones[0] else observation)[0]
            moved = {key: parts(after)[key].float() - parts(tensors)[key].float() for key in changes}
            shown = parts(policy.encoder.preprocessor(after))
            happened.append(_named(moved, {key: shown[key] for key in others}, th.as_tensor(rewards)))
            expected.append(_named(changes, others, reward))
            if dones[0]:
                break
    return _as_arrays(happened, expected, [False] * len(happened))


def _named(changes: dict[str, Tensor], others: dict[str, Tensor], rewards: Tensor) -> dict[str, Tensor]:
    named = {f"change of {key}": part for key, part in changes.items()} | {f"next {key}": part for key, part in others.items()}
    return named | {"reward": rewards.reshape(1, 1)}


def _as_arrays(observed: list[dict[str, Tensor]], modelled: list[dict[str, Tensor]], blanked: list[bool]) -> Recollection:
    decoded = {key: th.cat([step[key] for step in modelled]).cpu().numpy() for key in observed[0]}
    seen = {key: th.cat([step[key] for step in observed]).cpu().numpy().reshape(decoded[key].shape) for key in decoded}
    return Recollection(seen, decoded, np.array(blanked))


def _draw_images(figure: Any, key: str, recollection: Recollection, verb: str) -> None:
    times = np.arange(len(recollection.blanked))[-_FRAMES:]
    observed = recollection.observed[key]
    low, high = observed.min(), max(observed.max(), observed.min() + 1e-6)
    rows = figure.subplots(2, len(times), squeeze=False)
    for row, label, frames in zip(rows, (key, verb), (observed, recollection.reconstructed[key]), strict=True):
        row[0].set_ylabel(label)
        for axes, time in zip(row, times, strict=True):
            frame = ((frames[time] - low) / (high - low)).clip(0, 1)
            axes.imshow(frame.transpose(1, 2, 0) if len(frame) == 3 else frame[-1], cmap="gray", vmin=0, vmax=1)
            axes.set(xticks=[], yticks=[])
    for axes, time in zip(rows[0], times, strict=True):
        axes.set_title(f"{time}{' blanked' * int(recollection.blanked[time])}", fontsize=9)


def _draw_vector(figure: Any, key: str, recollection: Recollection, verb: str) -> None:
    observed, reconstructed = recollection.observed[key], recollection.reconstructed[key]
    axes = figure.subplots()
    shown = min(observed.shape[1], _DIMENSIONS)
    for dimension in range(shown):
        axes.plot(observed[:, dimension], "o", color=f"C{dimension}", markersize=4)
        axes.plot(reconstructed[:, dimension], color=f"C{dimension}")
    for time in np.flatnonzero(recollection.blanked):
        axes.axvspan(time - 0.5, time + 0.5, color="0.9", linewidth=0, zorder=0)
    which = f" (first {shown} of {observed.shape[1]})" if shown < observed.shape[1] else ""
    grey = ", blanked steps (grey)" * bool(recollection.blanked.any())
    axes.set(xlabel="step", title=f"{key}{which}: observed (dots), {verb} (lines){grey}")


def draw_reconstruction(recollection: Recollection, path: Path, verb: str = "reconstructed") -> None:
    """Each part of the observations beside its reconstruction, or its prediction."""
    figure = Figure(figsize=(13, 2.6 * len(recollection.observed)), layout="constrained")
    panels = np.ravel(figure.subfigures(len(recollection.observed), 1, squeeze=False))
    for panel, (key, values) in zip(panels, recollection.observed.items(), strict=True):
        (_draw_images if values.ndim == 4 else _draw_vector)(panel, key, recollection, verb)
    figure.savefig(path, dpi=100)


def draw_visibility(returns: dict[float, list[float]], title: str, path: Path) -> None:
    """The mean return, with its 95% interval, against the probability of seeing an observation."""
    table = np.array(list(returns.values()))
    episodes = table.shape[1]
    margin = stats.t.ppf(0.975, episodes - 1) * stats.sem(table, axis=1) if episodes > 1 else None
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    axes.errorbar(list(returns), table.mean(1), margin, marker="o", capsize=3)
    axes.set(xlabel="probability of seeing an observation", ylabel=f"return ({episodes} episodes, 95% interval)", title=title)
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=100)
