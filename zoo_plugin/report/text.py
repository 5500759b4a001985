"""Keeping users' names as text in the formats that a report is written in."""

import re

import pandas as pd

#: An underscore inside a word, as in ppo_lstm, means nothing to Markdown.
_MARKUP = re.compile(r"[\\|*`~$&<>\[\]]|(?<![^\W_])_|_(?![^\W_])")


def escape_markdown(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def to_csv(table: pd.DataFrame) -> str:
    """The table as CSV, with an apostrophe before each text that a spreadsheet would run as a formula."""
    return table.replace(r"^('*[=+\-@])", r"'\1", regex=True).to_csv(index=False, lineterminator="\n")


def unescape_formulas(cells: pd.Series) -> pd.Series:
    """Take off the apostrophes that :func:`to_csv` added."""
    return cells.str.replace(r"^'('*[=+\-@])", r"\1", regex=True)
