"""Pictures of what a recurrent agent remembers, and of what that is worth when it sees less."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from sb3_options.analysis.belief_report import BeliefTrace

#: The most frames that one picture shows, and the most dimensions of a vector.
_FRAMES, _DIMENSIONS = 12, 8


def _draw_images(figure: Any, key: str, trace: BeliefTrace, verb: str) -> None:
    times = np.arange(len(trace.blanked))[-_FRAMES:]
    observed = trace.observed[key]
    low, high = observed.min(), max(observed.max(), observed.min() + 1e-6)
    rows = figure.subplots(2, len(times), squeeze=False)
    for row, label, frames in zip(rows, (key, verb), (observed, trace.modelled[key]), strict=True):
        row[0].set_ylabel(label)
        for axes, time in zip(row, times, strict=True):
            frame = ((frames[time] - low) / (high - low)).clip(0, 1)
            axes.imshow(frame.transpose(1, 2, 0) if len(frame) == 3 else frame[-1], cmap="gray", vmin=0, vmax=1)
            axes.set(xticks=[], yticks=[])
    for axes, time in zip(rows[0], times, strict=True):
        axes.set_title(f"{time}{' blanked' * int(trace.blanked[time])}", fontsize=9)


def _draw_vector(figure: Any, key: str, trace: BeliefTrace, verb: str) -> None:
    observed, modelled = trace.observed[key], trace.modelled[key]
    axes = figure.subplots()
    shown = min(observed.shape[1], _DIMENSIONS)
    for dimension in range(shown):
        axes.plot(observed[:, dimension], "o", color=f"C{dimension}", markersize=4)
        axes.plot(modelled[:, dimension], color=f"C{dimension}")
    for time in np.flatnonzero(trace.blanked):
        axes.axvspan(time - 0.5, time + 0.5, color="0.9", linewidth=0, zorder=0)
    which = f" (first {shown} of {observed.shape[1]})" if shown < observed.shape[1] else ""
    grey = ", blanked steps (grey)" * bool(trace.blanked.any())
    axes.set(xlabel="step", title=f"{key}{which}: observed (dots), {verb} (lines){grey}")


def draw_trace(trace: BeliefTrace, path: Path, verb: str) -> None:
    """Each part of the observations beside its reconstruction, or its prediction."""
    figure = Figure(figsize=(13, 2.6 * len(trace.observed)), layout="constrained")
    panels = np.ravel(figure.subfigures(len(trace.observed), 1, squeeze=False))
    for panel, (key, values) in zip(panels, trace.observed.items(), strict=True):
        (_draw_images if values.ndim == 4 else _draw_vector)(panel, key, trace, verb)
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
