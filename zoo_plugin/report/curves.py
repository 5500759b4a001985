"""The table of learning curves, with one row for each evaluation, and its file ``curves.csv``."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sb3_options.support.files import check_version
from zoo_plugin.report.log_folder import read_evaluations
from zoo_plugin.report.text import unescape_formulas

FORMAT_VERSION = 1
COLUMNS = ["name", "env", "seed", "run", "steps", "seconds", "return", "version"]
#: The columns that together tell one run from another.
RUN_LABELS = ["env", "name", "seed", "run"]
MAX_BYTES = 100_000_000
#: pandas finds the separator from the first row, at a cost that grows with the square of its length.
MAX_HEADER_BYTES = 4_000
_HEADER_RULE = f"Row 1 must name the columns {', '.join(COLUMNS)}"


def _require(valid: pd.Series, cells: pd.Series, wanted: str) -> None:
    """Refuse the first cell that is not valid. Cells are indexed by their row in the file."""
    if not valid.all():
        row = valid.idxmin()
        found = f"holds {cells[row][:60]!r}" if cells[row] else "is empty"
        raise ValueError(f"Row {row}, column '{cells.name}', {found}. It must be {wanted}. Correct it, or remove the row.")


def _labels(cells: pd.Series) -> pd.Series:
    _require((cells != "") & ~cells.str.contains(r"[\x00-\x1f]"), cells, "a name, without line breaks or control characters")
    return unescape_formulas(cells).str.normalize("NFC")


def _whole_numbers(cells: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(cells, errors="coerce")
    # 15.000 is fifteen in some countries and fifteen thousand in others.
    ambiguous = cells.str.fullmatch(r"[1-9]\d{0,2}\.\d{3}")
    valid = numbers.between(0, 2**53) & (numbers == numbers.round()) & ~ambiguous
    _require(valid, cells, "a whole number such as 15000, with no separator between thousands")
    return numbers.astype("int64")


def _numbers(cells: pd.Series, may_be_empty: bool = False) -> pd.Series:
    # A typeset minus looks like a hyphen, so a refusal of it would be a riddle.
    numbers = pd.to_numeric(cells.str.replace("\N{MINUS SIGN}", "-"), errors="coerce").astype(float)
    valid = np.isfinite(numbers) | (may_be_empty & cells.str.fullmatch("|nan|n/?a", case=False))
    _require(valid, cells, "a finite number such as 1234.5, with a decimal point and no separator between thousands")
    return numbers


def _read_table(path: Path) -> pd.DataFrame:
    """Every cell as text, indexed by the row numbers that a spreadsheet shows. pandas finds the separator."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"It is larger than the limit of {MAX_BYTES:,} bytes. Report on a few envs at a time.")
    try:
        with path.open(encoding="utf-8-sig") as file:
            if len(file.readline(MAX_HEADER_BYTES + 2).rstrip("\n").encode()) > MAX_HEADER_BYTES:
                raise ValueError(f"Row 1 passes the limit of {MAX_HEADER_BYTES:,} bytes. Name a report's curves.csv.")
            file.seek(0)
            as_text: dict[str, Any] = {"dtype": str, "keep_default_na": False, "skipinitialspace": True}
            cells = pd.read_csv(file, sep=None, engine="python", header=None, skip_blank_lines=False, **as_text)
    except UnicodeError as error:
        raise ValueError("It is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except (pd.errors.ParserError, pd.errors.EmptyDataError, csv.Error) as error:
        raise ValueError(
            f"It is not a report's curves.csv ({str(error).rstrip('.')}). {_HEADER_RULE}, and no row may have more cells "
            "than it, as happens when a number has a comma for its decimals or its thousands."
        ) from error
    return cells.fillna("").map(str.strip).rename(lambda row: row + 1)


def _data_rows(cells: pd.DataFrame) -> pd.DataFrame:
    """Our columns by name, without headers and empty rows."""
    cells = cells.set_axis(cells.iloc[0].str.lower(), axis="columns")
    cells = cells.loc[:, cells.columns.isin([*COLUMNS, "success"])]
    if missing := [name for name in COLUMNS if name not in cells]:
        raise ValueError(
            f"It is not a report's curves.csv, or has rows above its header: it lacks '{missing[0]}'. {_HEADER_RULE}."
        )
    if cells.columns.has_duplicates:
        raise ValueError(f"Row 1 has two columns named '{cells.columns[cells.columns.duplicated()][0]}'. Rename one.")
    # Files that were joined whole repeat the header, with any byte-order mark that it had.
    is_header = (cells["steps"].str.lower() == "steps") & (cells["return"].str.lower() == "return")
    for name, column in cells[is_header].items():
        in_place = column.str.lower().str.removeprefix("\ufeff") == name
        _require(in_place, column, f"'{name}', as in row 1: joined files need their columns in one order")
    if (rows := cells[~is_header & (cells != "").any(axis="columns")]).empty:
        raise ValueError("It has no rows below its header. Make it again from the log folder.")
    return rows


def _check_runs(curves: pd.DataFrame) -> None:
    """Refuse two runs that would be counted as one, and one run that would be counted as two."""
    ordered = curves.assign(row=curves.index).sort_values("steps", kind="stable")
    previous = ordered.groupby(RUN_LABELS)[["row", "steps", "seconds"]].shift()
    clashes = ordered.index[(ordered["steps"] == previous["steps"]) | (ordered["seconds"] < previous["seconds"])]
    if len(clashes):
        row = clashes.min()
        raise ValueError(
            f"Rows {previous.at[row, 'row']:.0f} and {row} have the same name, env, seed and run ({curves.at[row, 'run']}), "
            "but their steps repeat or their seconds run backwards. If they come from different reports, "
            "give each report's rows a prefix of its own in column 'run'. If they are copies, remove one."
        )
    # Labels that differ only in letter case, letter width or a final period are slips in typing.
    loose = {key: curves[key].str.normalize("NFKC").str.casefold().str.rstrip(".") for key in ("env", "name", "run")}
    first = curves.groupby([*loose.values(), curves["seed"]])[list(loose)].transform("first")
    for key in loose:
        same = curves[key] == first[key]
        _require(same, curves[key], f"spelt as in that run's first row, which has {first.at[same.idxmin(), key]!r}")


def _read_file(path: Path) -> pd.DataFrame:
    cells = _data_rows(_read_table(path))
    parsers = dict.fromkeys(["name", "env", "run"], _labels) | dict.fromkeys(["seed", "steps"], _whole_numbers)
    curves = pd.DataFrame({name: parse(cells[name]) for name, parse in parsers.items()})
    curves["seconds"], curves["return"] = _numbers(cells["seconds"], may_be_empty=True), _numbers(cells["return"])
    # This column is written last, so it also shows that a row was not cut in the middle of its return.
    check_version("table of curves", int(_whole_numbers(cells["version"]).max()), FORMAT_VERSION, "It")
    if "success" in cells:
        curves["success"] = rates = _numbers(cells["success"], may_be_empty=True)
        _require(rates.isna() | rates.between(0, 1), cells["success"], "a share of the episodes, from 0 to 1")
    _check_runs(curves)
    return curves.reset_index(drop=True)


def read_curves(source: Path) -> pd.DataFrame:
    """From a log folder, or from the ``curves.csv`` of an earlier report. There is a ``success`` column if any run has one."""
    if source.is_file():
        try:
            curves = _read_file(source)
        except ValueError as error:
            raise ValueError(f"{source}: {error}") from error
    else:
        curves = read_evaluations(source)
    return curves.assign(version=FORMAT_VERSION).filter([*COLUMNS[:-1], "success", "version"])
