"""The results page says what the stored records do."""

import json

import results_file
import tables


def test_the_page_has_the_tables_that_the_records_give():
    page = tables.PAGE.read_text()
    assert all(f"<!-- {name} -->\n\n|" in page for name in tables.TABLES)
    assert tables.with_tables(page) == page, "Run benchmarks/tables.py."


def test_a_row_shows_the_reported_seeds_of_its_last_code_at_the_defaults(tmp_path, monkeypatch):
    def record(seed, value, code, variant="", steps=30_000):
        labels = {
            "row": "Tiger",
            "seed": seed,
            "code": code,
            "commit": code,
            "variant": variant,
            "steps": steps,
            "episodes": 5000,
        }
        return json.dumps(labels | {"evaluations": [value] * 3, "random": -45, "seconds": 9}) + "\n"

    records = [record(2, 1, "old"), record(1, 5, "new"), record(0, 4, "new"), record(100, 2, "new"), record(0, 3, "x", "-n 1")]
    records.append(record(0, 6, "shorter", steps=9))
    (tmp_path / "suite.jsonl").write_text("".join(records))
    monkeypatch.setattr(results_file, "FOLDER", tmp_path)
    page = tables.with_tables("<!-- svqn -->\n\n| stale |\n\nAfter.\n")
    assert page.endswith("---|\n| Tiger | 30,000 | -45 | 4.8 | 4; 5 (missed) | new |\n\nAfter.\n")


def test_an_ablation_has_a_line_for_each_variant_and_a_column_for_each_row_of_its_algorithm(tmp_path, monkeypatch):
    runs = [("Tiger", "", 4), ("Tiger", "--hyperparams 'a:f(1)'", 2), ("LongCue", "", 1), ("Plane", "", 0)]
    records = (json.dumps({"row": row, "variant": variant, "evaluations": [value] * 3}) for row, variant, value in runs)
    (tmp_path / "ablations.jsonl").write_text("\n".join(records))
    monkeypatch.setattr(results_file, "FOLDER", tmp_path)
    expected = [("Variant", "LongCue", "Tiger"), ("The defaults", "1", "4"), ("`a:f(1)`", "", "2")]
    assert list(tables.ablation_table("svqn")) == expected
