"""Results as JSON lines, so that a benchmark that is stopped goes on where it was."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

FOLDER = Path(__file__).parent / "results"


def read(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def fill(path: Path, cases: Iterable[str], seeds: list[int], run: Callable[[str, int], dict[str, Any]]) -> None:
    """Run each case and seed that the file lacks, and append its result."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for case in cases:
        for seed in seeds:
            if not any((row["case"], row["seed"]) == (case, seed) for row in read(path)):
                line = json.dumps({"case": case, "seed": seed, **run(case, seed)})
                with path.open("a") as file:
                    print(line, file=file)
                print(line, flush=True)


def margin(values: list[float]) -> float:
    """Half the 95% interval of the mean."""
    return stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)


def with_margin(values: list[float]) -> str:
    """The mean and half its 95% interval."""
    return f"{np.mean(values):.1f} ± {margin(values):.1f}"
