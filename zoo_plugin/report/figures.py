"""Learning curves as pictures."""

import math
from typing import Any

import pandas as pd
import seaborn
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter


def learning_curves(curves: pd.DataFrame, against: str) -> Figure:
    """A panel for each env, with the mean over runs and their range. ``against`` is "steps" or "seconds"."""
    envs, names = list(curves.groupby("env")), sorted(set(curves["name"]))
    colours = dict(zip(names, seaborn.color_palette("colorblind" if len(names) <= 10 else "husl", len(names)), strict=True))
    columns = min(len(envs), 3)
    rows = math.ceil(len(envs) / columns)
    figure = Figure(figsize=(4.6 * columns, 4.2 * rows), layout="constrained")
    for index, (env, of_env) in enumerate(envs):
        axes = figure.add_subplot(rows, columns, index + 1)
        for name, of_name in of_env.groupby("name"):
            # Runs reach a step at different times, so a point's time is their median.
            points = of_name.groupby("steps", as_index=False).agg(
                seconds=("seconds", "median"), mean=("return", "mean"), low=("return", "min"), high=("return", "max")
            )
            label = f"{name}, n={of_name.groupby(['seed', 'run']).ngroups}"
            axes.plot(points[against], points["mean"], color=colours[name], label=label, marker=".")
            axes.fill_between(points[against], points["low"], points["high"], color=colours[name], alpha=0.15, linewidth=0)
        axes.set(title=env, xlabel=against.capitalize(), ylabel="Evaluation return", xlim=(0, None))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        below: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.18), "ncols": 2, "frameon": False}
        axes.legend(fontsize="small", title="Mean and range of n runs", title_fontsize="small", **below)
    return figure
