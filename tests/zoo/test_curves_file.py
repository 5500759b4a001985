"""``curves.csv`` as people edit, join and save it: the same curves, or the cause."""

import os

import pandas as pd
import pytest

from helpers import ROOT
from zoo_plugin import cli
from zoo_plugin.report.curves import MAX_BYTES, read_curves

HEADER = "name,env,seed,run,steps,seconds,return,version\n"
ROWS = [
    "None,Task-v0,0,sac/Task-v0_1,5000,1.5,-2.125,1\n",
    "None,Task-v0,0,sac/Task-v0_1,15000,4.5,7.25,1\n",
    "None,Task-v0,1,sac/Task-v0_2,5000,,1.0,1\n",
    "None,Task-v0,1,sac/Task-v0_2,15000,,12.5,1\n",
]
CLEAN = HEADER + "".join(ROWS)
FIRST_RUN = HEADER + "".join(ROWS[:2])


@pytest.fixture
def read(tmp_path):
    def read(contents):
        (tmp_path / "mine.csv").write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return read_curves(tmp_path / "mine.csv")

    return read


SAME = {
    "clean": CLEAN,
    "windows": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "capitals": HEADER.title() + "".join(ROWS),
    "own column": CLEAN.replace("\n", ",my note\n"),
    "empty rows": FIRST_RUN + "\n" + "".join(ROWS[2:]) + ",,,,,,,\n,,,,,,,\n",
    "joined whole": FIRST_RUN + HEADER + "".join(ROWS[2:]),
    "joined with byte-order marks": FIRST_RUN.encode("utf-8-sig") + (HEADER + "".join(ROWS[2:])).encode("utf-8-sig"),
    "other spellings": CLEAN.replace("15000", "1.5E+04").replace("5000", "5000.0").replace(",,", ",NA,"),
    "typeset minus": CLEAN.replace("-2.125", "\N{MINUS SIGN}2.125"),
    "sorted otherwise": HEADER + "".join(reversed(ROWS)),
}


@pytest.mark.parametrize("form", SAME)
def test_a_file_as_people_save_it_gives_the_same_curves(form, read):
    curves = read(SAME[form]).sort_values(["seed", "steps"]).fillna(0)
    assert curves[["name", "seed", "steps", "seconds", "return"]].values.tolist() == [
        ["None", 0, 5000, 1.5, -2.125],
        ["None", 0, 15000, 4.5, 7.25],
        ["None", 1, 5000, 0, 1],
        ["None", 1, 15000, 0, 12.5],
    ]


REFUSED = [
    (CLEAN[:-8], "Row 5, column 'return', is empty"),
    (CLEAN[:-6], "Row 5, column 'version', is empty"),
    (CLEAN.replace("7.25", ""), "Row 3, column 'return', is empty"),
    (CLEAN.replace("7.25", "nan"), "Row 3, column 'return', holds 'nan'"),
    (FIRST_RUN + "\n" + ROWS[2].replace(",1,", ",,"), "Row 5, column 'seed', is empty"),
    (CLEAN.replace("15000", "15.000"), "Row 3, column 'steps', holds '15.000'.*thousands"),
    (CLEAN.replace(",5000", ',"5,000"'), "Row 2, column 'steps', holds '5,000'.*thousands"),
    (CLEAN.replace(",5000", ",5,000"), "line 2.*thousands"),
    (CLEAN.replace(",", ";").replace(".", ","), "Row 2, column 'seconds', holds '1,5'.*decimal point"),
    (CLEAN + ROWS[1].replace("7.25", "99"), "Rows 3 and 6 have the same name, env, seed and run"),
    (CLEAN + CLEAN, "Rows 2 and 7 .* prefix"),
    (CLEAN + ROWS[1].replace("15000,4.5", "8000,60"), "Rows 6 and 3 .* seconds run backwards"),
    (CLEAN + HEADER.replace("seconds", "success"), "Row 6, column 'seconds'.* in one order"),
    (CLEAN.replace("None", "NONE", 1), "Row 3, column 'name', holds 'None'.*'NONE'"),
    (CLEAN.replace("version", "version,Return"), "two columns named 'return'"),
    (CLEAN.replace("version", "version,success").replace(",1\n", ",1,75\n"), "column 'success'.*from 0 to 1"),
    (CLEAN.replace(",1\n", ",2\n"), "in format 2.*Upgrade"),
    ("Results,,,,,,,\n" + CLEAN, "rows above its header"),
    ("\n" + CLEAN, "Row 1 must name the columns"),
    (CLEAN.encode("utf-16"), "not UTF-8"),
    (HEADER, "no rows"),
    ('{"a": [1, "b"], ' * 300, "limit of 4,000 bytes"),
    ("", "not a report's curves"),
]


@pytest.mark.parametrize(("contents", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_a_fault_is_named_with_its_file_row_and_column(contents, message, read):
    with pytest.raises(ValueError, match=f"mine.csv: .*{message}"):
        read(contents)


def test_stored_curves_are_read_as_they_were_written():
    file = ROOT / "tests/fixtures/v2/curves.csv"
    pd.testing.assert_frame_equal(read_curves(file), pd.read_csv(file))


def test_curves_past_a_limit_are_refused(tmp_path):
    file = tmp_path / "curves.csv"
    command = ["report", "-f", str(file), "-o", str(tmp_path / "out")]
    for old, column in (("Task-v0,", "env"), ("None,", "name")):
        file.write_text(HEADER + "".join(ROWS[0].replace(old, f"{number},") for number in range(201)))
        with pytest.raises(SystemExit, match=f"201 values of '{column}', and a report takes 200"):
            cli.main(command)
    os.truncate(file, MAX_BYTES + 1)
    with pytest.raises(SystemExit, match="limit of 100,000,000 bytes"):
        cli.main(command)
