"""Writing a report."""

import argparse
import io

import pandas as pd

from sb3_options.support.files import atomic_write
from zoo_plugin.report.curves import read_curves
from zoo_plugin.report.figures import check_size, learning_curves
from zoo_plugin.report.table import markdown, summarise
from zoo_plugin.report.text import to_csv


def _picture(curves: pd.DataFrame, against: str, measure: str = "return") -> bytes:
    file = io.BytesIO()
    learning_curves(curves, against, measure).savefig(file, format="png", dpi=110)
    return file.getvalue()


def report(args: argparse.Namespace) -> None:
    source, curves = args.log_folder, read_curves(args.log_folder)
    check_size(curves, source)
    table = summarise(curves, args.baseline)
    # Everything is made before anything is written, so that an error leaves an earlier report as it was.
    files = {
        "curves.csv": to_csv(curves).encode(),
        "table.csv": to_csv(table).encode(),
        "table.md": markdown(table).encode(),
        "steps.png": _picture(curves, "steps"),
        "seconds.png": _picture(curves, "seconds"),
    }
    if "success" in table:
        files["success.png"] = _picture(curves.dropna(subset="success"), "steps", "success")
    for name in list(files):
        if (args.output / name).exists() and (args.output / name).samefile(source):
            if name != "curves.csv":
                raise ValueError(f"The report's {name} would overwrite its input, {source}. Name another folder with -o.")
            del files[name]
    for name, contents in files.items():
        with atomic_write(args.output / name) as file:
            file.write(contents)
    print(f"{markdown(table)}\nWrote {', '.join(files)} to {args.output}.")
