"""Where each option takes the agent when it runs alone: the data, a picture and clips."""

import csv
import math
from collections.abc import Iterator, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from stable_baselines3.common.vec_env import VecEnv

from sb3_options.analysis.episodes import play_episode
from sb3_options.analysis.option_figures import option_colors, write_gif
from sb3_options.support.spaces import parts


class OptionPath(NamedTuple):
    """One deterministic episode with one option forced."""

    option: int
    episode: int
    #: (steps + 1, entries): the chosen entries of each observation, the last one included.
    points: np.ndarray
    frames: list[np.ndarray]


def _entries(observation: Any) -> np.ndarray:
    return np.concatenate([np.ravel(part) for part in parts(observation).values()]).astype(float)


def follow_options(
    model: Any, env: VecEnv, entries: Sequence[int] | None, n_episodes: int, seed: int, render: bool
) -> Iterator[OptionPath]:
    """Each option's paths, from the same starts.

    :param entries: Two places in the flattened observation; by default the first two, or the only one.
    :param render: Keep the frames of each option's first episode.
    """
    size = len(_entries(env.reset()))
    entries = list(entries or range(min(size, 2)))
    if not all(0 <= entry < size for entry in entries):
        raise ValueError(f"The observation has {size} entries. Choose entries from 0 to {size - 1}, not {entries}.")
    for option in range(model.policy.n_choices):
        for episode in range(n_episodes):
            points, frames = [], []
            for step in play_episode(model.policy, env, seed + episode, options=repeat(option), render=render and not episode):
                points.append(_entries(step.observation)[entries])
                if step.frame is not None:
                    frames.append(step.frame)
            points.append(_entries(step.next_observation)[entries])
            yield OptionPath(option, episode, np.array(points), frames)


def draw_paths(paths: list[OptionPath], labels: Sequence[str], path: Path) -> None:
    """A panel for each option, with the others' paths in grey behind it. A single entry is drawn against the step."""
    n_options = paths[-1].option + 1
    colors, columns = option_colors(n_options), n_options if n_options <= 5 else math.ceil(math.sqrt(2 * n_options))
    rows, side = math.ceil(n_options / columns), max(1.7, min(3.2, 13 / columns))
    figure = Figure(figsize=(side * columns + 0.5, side * rows + 0.5), layout="constrained")
    panels = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).ravel()
    lines = [one.points.T if len(labels) == 2 else np.vstack([np.arange(len(one.points)), one.points.T]) for one in paths]
    backdrop = np.hstack([np.pad(line, ((0, 0), (0, 1)), constant_values=np.nan) for line in lines])
    for option, panel in enumerate(panels[:n_options]):
        panel.plot(*backdrop, color="0.88", linewidth=0.6)
        panel.set_title(f"option {option}", size=10)
    for one, line in zip(paths, lines, strict=True):
        panels[one.option].plot(*line, color=colors[one.option], linewidth=1)
        panels[one.option].plot(*line[:, -1], "o", color=colors[one.option], markeredgecolor="k", markersize=5)
    for panel in panels[n_options:]:
        panel.set_axis_off()
    figure.supxlabel(labels[0] if len(labels) == 2 else "step", size=10)
    figure.supylabel(labels[-1], size=10)
    figure.savefig(path, dpi=100)


def write_paths(
    model: Any, paths: Iterator[OptionPath], entries: Sequence[int] | None, folder: Path, frame_rate: float
) -> None:
    """Write ``paths.png``, ``paths.csv``, and ``option_<k>.gif`` for each path that has frames."""
    kept, colors = [], option_colors(model.policy.n_choices)
    for one in paths:
        if one.frames:
            write_gif(one.frames, [one.option] * len(one.frames), colors, folder / f"option_{one.option}.gif", frame_rate)
        # Many options' frames would not fit in memory together.
        kept.append(one._replace(frames=[]))
    labels = [f"entry {entry}" for entry in entries or range(kept[0].points.shape[1])]
    with (folder / "paths.csv").open("w", newline="") as file:
        rows = ([one.option, one.episode, step, *point] for one in kept for step, point in enumerate(one.points.tolist()))
        csv.writer(file).writerows([["option", "episode", "step", *labels], *rows])
    draw_paths(kept, labels, folder / "paths.png")
