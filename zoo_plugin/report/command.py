"""Writing a report."""

import argparse

from zoo_plugin.report.curves import read_curves
from zoo_plugin.report.figures import learning_curves
from zoo_plugin.report.table import markdown, summarise


def report(args: argparse.Namespace) -> None:
    curves = read_curves(args.log_folder)
    table = summarise(curves, args.baseline)
    args.output.mkdir(parents=True, exist_ok=True)
    curves.to_csv(args.output / "curves.csv", index=False)
    table.to_csv(args.output / "table.csv", index=False)
    (args.output / "table.md").write_text(markdown(table), encoding="utf-8")
    for against in ("steps", "seconds"):
        learning_curves(curves, against).savefig(args.output / f"{against}.png", dpi=110)
    print(f"{markdown(table)}\nWrote the table and the curves to {args.output}.")
