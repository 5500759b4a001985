"""Statistics of the runs' final returns."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from sb3_options.support import checks
from zoo_plugin.report.curves import RUN_LABELS
from zoo_plugin.report.interval import interquartile_mean, interval
from zoo_plugin.report.text import escape_markdown


def summarise(curves: pd.DataFrame, baseline: str | None) -> pd.DataFrame:
    """A row for each env and name. The test is against ``baseline``, or else against the env's best interquartile mean."""
    checks.check_names("baseline", [baseline] if baseline else [], set(curves["name"]))
    finals = curves.sort_values("steps", kind="stable").groupby(RUN_LABELS).tail(1)
    rows = []
    for env, of_env in finals.groupby("env"):
        groups = dict(iter(of_env.groupby("name")))
        ranked = sorted(groups, key=lambda name: -interquartile_mean(groups[name]["return"]))
        against = baseline or ranked[0]
        for name in ranked:
            runs, tested = groups[name], name != against and against in groups
            returns = runs["return"]
            low, high = interval(returns.to_numpy())
            rows.append(
                {
                    "env": env,
                    "name": name,
                    "runs": len(runs),
                    "steps": int(runs["steps"].min()),
                    "seconds": runs["seconds"].dropna().median(),
                    "mean": returns.mean(),
                    "std": returns.std(),
                    "iqm": interquartile_mean(returns),
                    "iqm_low": low,
                    "iqm_high": high,
                    "against": against if tested else "",
                    "p": stats.mannwhitneyu(returns, groups[against]["return"]).pvalue if tested else np.nan,
                    "min": returns.min(),
                    "max": returns.max(),
                    "max_steps": int(runs["steps"].max()),
                    # A mean over only some of the runs would not go with the rest of the row.
                    "success": runs["success"].mean(skipna=False) if "success" in runs else np.nan,
                }
            )
    table = pd.DataFrame(rows)
    return table if table["success"].notna().any() else table.drop(columns="success")


def _number(value: float) -> str:
    return "" if np.isnan(value) else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _cells(row: dict[str, Any]) -> dict[str, str]:
    """A row of the table as people read it, by heading."""
    # A table that an earlier release stored lacks the last four columns.
    row = {"min": np.nan, "max": np.nan, "max_steps": row["steps"], "success": np.nan} | row
    several, success = row["runs"] > 1, row["success"]
    return {
        "Env": escape_markdown(row["env"]),
        "Name": escape_markdown(row["name"]),
        "Runs": str(row["runs"]),
        "Steps": f"{row['steps']:,}" + (f" to {row['max_steps']:,}" if row["max_steps"] > row["steps"] else ""),
        "Seconds": _number(np.round(row["seconds"])),
        "Mean ± s.d.": _number(row["mean"]) + (f" ± {_number(row['std'])}" if several else ""),
        "Range": f"{_number(row['min'])} to {_number(row['max'])}" if several and not np.isnan(row["min"]) else "",
        "IQM": _number(row["iqm"]),
        "95% interval": "" if np.isnan(row["iqm_low"]) else f"{_number(row['iqm_low'])} to {_number(row['iqm_high'])}",
        "Success": "" if np.isnan(success) else f"{100 * success:.3g}%",
        "Mann-Whitney p": f"{row['p']:.2g} against {escape_markdown(row['against'])}" if row["against"] else "",
    }


def markdown(table: pd.DataFrame) -> str:
    """The table without the columns that no row fills."""
    rows = [_cells(row) for row in table.fillna({"against": ""}).to_dict("records")]
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    lines = [f"| {' | '.join(headings)} |", "|---" * len(headings) + "|"]
    lines += [f"| {' | '.join(row[heading] for heading in headings)} |" for row in rows]
    return "\n".join(lines) + "\n"
