"""Statistics of the runs' final returns."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

from sb3_options.support import checks

interquartile_mean = partial(stats.trim_mean, proportiontocut=0.25)


def _interval(returns: np.ndarray) -> tuple[float, float]:
    """The 95% percentile bootstrap interval of the interquartile mean, over runs."""
    if len(returns) < 2:
        return np.nan, np.nan
    return stats.bootstrap([returns], interquartile_mean, method="percentile", random_state=0).confidence_interval


def summarise(curves: pd.DataFrame, baseline: str | None) -> pd.DataFrame:
    """A row for each env and name. The test is against ``baseline``, or else against the env's best interquartile mean."""
    checks.check_names("baseline", [baseline] if baseline else [], set(curves["name"]))
    finals = curves.sort_values("steps", kind="stable").groupby(["env", "name", "seed", "run"]).tail(1)
    rows = []
    for env, of_env in finals.groupby("env"):
        groups = dict(iter(of_env.groupby("name")))
        ranked = sorted(groups, key=lambda name: -interquartile_mean(groups[name]["return"]))
        against = baseline or ranked[0]
        for name in ranked:
            returns, tested = groups[name]["return"].to_numpy(), name != against and against in groups
            low, high = _interval(returns)
            rows.append(
                {
                    "env": env,
                    "name": name,
                    "runs": len(returns),
                    "steps": int(groups[name]["steps"].min()),
                    "seconds": groups[name]["seconds"].median(),
                    "mean": returns.mean(),
                    "std": groups[name]["return"].std(),
                    "iqm": interquartile_mean(returns),
                    "iqm_low": low,
                    "iqm_high": high,
                    "against": against if tested else "",
                    "p": stats.mannwhitneyu(returns, groups[against]["return"]).pvalue if tested else np.nan,
                }
            )
    return pd.DataFrame(rows)


def _number(value: float) -> str:
    return "" if np.isnan(value) else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def markdown(table: pd.DataFrame) -> str:
    lines = ["| Env | Name | Runs | Steps | Seconds | Mean ± s.d. | IQM | 95% interval | Mann-Whitney p |", "|---" * 9 + "|"]
    for row in table.to_dict("records"):
        several = row["runs"] > 1
        cells = [
            *(row["env"], row["name"], str(row["runs"]), f"{row['steps']:,}", _number(np.round(row["seconds"]))),
            _number(row["mean"]) + (f" ± {_number(row['std'])}" if several else ""),
            _number(row["iqm"]),
            f"{_number(row['iqm_low'])} to {_number(row['iqm_high'])}" if several else "",
            f"{row['p']:.2g} against {row['against']}" if row["against"] else "",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"
