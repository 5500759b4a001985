"""Pictures of an option report."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from sb3_options.analysis.options import OptionReport
from sb3_options.envs.four_rooms import MOVES, FourRoomsEnv

#: The most steps that a timeline shows, so that short options stay visible.
_TIMELINE_STEPS = 300


def option_colors(n_options: int) -> np.ndarray:
    """An RGB colour per option."""
    colors = colormaps["tab10"](np.arange(n_options)) if n_options <= 10 else colormaps["turbo"](np.linspace(0, 1, n_options))
    return colors[:, :3]


def _draw_timeline(axes: Any, report: OptionReport, colors: np.ndarray) -> None:
    lines = [line[:_TIMELINE_STEPS] for line in report.timelines]
    image = np.ones((len(lines), max(map(len, lines)), 3))
    for row, line in zip(image, lines, strict=True):
        row[: len(line)] = colors[line]
    axes.imshow(image, aspect="auto", interpolation="nearest")
    axes.hlines(np.arange(len(lines)) + 0.5, -0.5, image.shape[1] - 0.5, color="white", linewidth=3)
    axes.set(title="Running option", xlabel="step", ylabel="episode", yticks=range(len(lines)))


def _draw_table(axes: Any, values: np.ndarray, signed: bool = False, **labels: str) -> None:
    limit = max(np.abs(values).max(), 1e-9)
    shown = axes.imshow(values, aspect="auto", cmap="RdBu_r" if signed else "Blues", vmin=-limit * signed, vmax=limit)
    if values.size <= 64:
        for (row, column), value in np.ndenumerate(values):
            axes.text(
                column, row, f"{value:.2f}", ha="center", va="center", size=8, color="w" if abs(value) > 0.6 * limit else "k"
            )
    else:
        axes.figure.colorbar(shown)
    axes.locator_params(integer=True)
    axes.set(**labels)


def draw_options(report: OptionReport, path: Path) -> None:
    """The timeline, usage, transitions, durations, and what each option does when forced."""
    options, colors = range(len(report.usage)), option_colors(len(report.usage))
    figure = Figure(figsize=(13, 9), layout="constrained")
    panels = figure.subplot_mosaic("TTT\nUMD\nARR", height_ratios=[0.7, 1, 1])
    _draw_timeline(panels["T"], report, colors)
    panels["U"].bar(options, report.usage, color=colors)
    panels["U"].set(title="Share of the steps", xlabel="option")
    panels["U"].locator_params(axis="x", integer=True)
    chances = report.transitions / report.transitions.sum(1, keepdims=True).clip(min=1)
    _draw_table(panels["M"], chances, title="Transitions", xlabel="next option", ylabel="option")
    longest = max(durations.max(initial=1) for durations in report.durations)
    bins = np.arange(0.5, longest + 1, math.ceil(longest / 30)).tolist()
    panels["D"].hist(report.durations, [*bins, 2 * bins[-1] - bins[-2]], stacked=True, color=colors.tolist())
    panels["D"].set(title=f"Durations (mean {report.mean_duration:.1f} steps)", xlabel="steps", ylabel="stretches")
    _draw_table(panels["A"], report.mean_actions, True, title="Mean action when forced", xlabel="action", ylabel="option")
    returns = np.vstack([report.returns, report.random_returns, report.forced_returns])
    names = ["own choice", "random", *(f"only {option}" if len(options) <= 10 else str(option) for option in options)]
    panels["R"].bar(names, returns.mean(1), color=["0.3", "0.7", *colors])
    panels["R"].tick_params(axis="x", labelrotation=90 * (len(options) > 10))
    panels["R"].plot(returns, "k.", alpha=0.5)
    panels["R"].set(title="Return by how options are chosen (a dot per episode)")
    figure.savefig(path, dpi=100)


def write_gif(
    frames: list[np.ndarray], options: Iterable[int], colors: np.ndarray, path: Path, frames_per_second: float
) -> None:
    """Frames under a band that names each one's option."""
    images = []
    for frame, option in zip(frames, options, strict=False):
        image = Image.new("RGB", (frame.shape[1], frame.shape[0] + 24), tuple((255 * colors[option]).astype(int)))
        image.paste(Image.fromarray(frame), (0, 24))
        ImageDraw.Draw(image).text((6, 3), f"option {option}", fill="white", font_size=16)
        images.append(image)
    images[0].save(path, save_all=True, append_images=images[1:], duration=max(1000 / frames_per_second, 20), loop=0)


def write_clip(report: OptionReport, path: Path, frames_per_second: float) -> None:
    """The rendered frames as a GIF, under a band that names the running option."""
    write_gif(report.frames, report.timelines[0], option_colors(len(report.usage)), path, frames_per_second)


def draw_four_rooms(model: Any, env: FourRoomsEnv, path: Path) -> None:
    """Each option's action in every cell. The cells in which an episode would start with it are coloured."""
    observations, (rows, columns) = np.arange(len(env.cells)), np.transpose(env.cells)
    chosen, colors = model.predict(observations, deterministic=True)[1][0], option_colors(model.policy.n_choices)
    width = min(model.policy.n_choices, 4)
    height = math.ceil(model.policy.n_choices / width)
    figure = Figure(figsize=(3.2 * width, 3.4 * height), layout="constrained")
    for option, color in enumerate(colors):
        axes = figure.add_subplot(height, width, option + 1)
        image = np.where(env.walls[..., None], 0.25, 1.0).repeat(3, axis=-1)
        image[rows[chosen == option], columns[chosen == option]] = 0.5 + 0.5 * color
        axes.imshow(image)
        down, right = MOVES[model.predict(observations, deterministic=True, option=option)[0]].T
        axes.quiver(columns, rows, right, down, angles="xy", scale_units="xy", scale=1.5, pivot="middle", width=0.008)
        axes.plot(*env.goal[::-1], "*", color="gold", markeredgecolor="k", markersize=16)
        axes.set(title=f"option {option}", xticks=[], yticks=[])
    figure.savefig(path, dpi=100)
