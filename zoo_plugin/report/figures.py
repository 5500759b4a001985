"""Learning curves as pictures."""

import math
from pathlib import Path
from typing import Any

import pandas as pd
import seaborn
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

#: The most different values in each column of the curves. A picture has a panel for each env and a line for each name.
MAX_DISTINCT = {"env": 200, "name": 200}
_AXIS_LABELS = {"return": "Evaluation return", "success": "Success rate"}


def check_size(curves: pd.DataFrame, source: Path) -> None:
    """Refuse curves that are too many to draw."""
    for column, limit in MAX_DISTINCT.items():
        if (count := curves[column].nunique()) > limit:
            raise ValueError(f"{source} holds {count:,} values of '{column}', and a report takes {limit}. Split it in parts.")


def _add_legend(axes: Axes) -> None:
    # Matplotlib would hide a label that starts with an underscore, and read one with dollar signs as a formula.
    below: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.18), "ncols": 2, "frameon": False}
    lines, title = list(axes.lines), "Mean and range of n runs"
    legend = axes.legend(lines, [""] * len(lines), fontsize="small", title=title, title_fontsize="small", **below)
    for text, line in zip(legend.get_texts(), lines, strict=True):
        text.set(text=line.get_label(), parse_math=False)


def learning_curves(curves: pd.DataFrame, against: str, measure: str = "return") -> Figure:
    """A panel for each env, with the mean over runs and their range.

    :param against: "steps" or "seconds".
    :param measure: "return" or "success".
    """
    envs, names = list(curves.groupby("env")), sorted(set(curves["name"]))
    colours = dict(zip(names, seaborn.color_palette("colorblind" if len(names) <= 10 else "husl", len(names)), strict=True))
    columns = min(len(envs), 3)
    rows = math.ceil(len(envs) / columns)
    # A panel has room for a legend of ten names, and grows for more.
    height = 4.2 + 0.1 * max(curves.groupby("env")["name"].nunique().max() - 10, 0)
    figure = Figure(figsize=(4.6 * columns, height * rows), layout="constrained")
    for index, (env, of_env) in enumerate(envs):
        axes = figure.add_subplot(rows, columns, index + 1)
        for name, of_name in of_env.groupby("name"):
            # Runs reach a step at different times, so a point's time is their median.
            points = of_name.groupby("steps", as_index=False).agg(
                seconds=("seconds", "median"), mean=(measure, "mean"), low=(measure, "min"), high=(measure, "max")
            )
            label = f"{name}, n={of_name.groupby(['seed', 'run']).ngroups}"
            axes.plot(points[against], points["mean"], color=colours[name], label=label, marker=".")
            axes.fill_between(points[against], points["low"], points["high"], color=colours[name], alpha=0.15, linewidth=0)
        axes.set_title(env, parse_math=False)
        axes.set(xlabel=against.capitalize(), ylabel=_AXIS_LABELS[measure], xlim=(0, None))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        _add_legend(axes)
    return figure
