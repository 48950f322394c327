"""Precision and recall of `advise --static` on the model-labelled statements of `labels.csv`.

    python -m benchmarks.advisor.recognition [--misses]

A label is the first of matmul, matvec, stencil, scatter, gather, reduction, transpose and stream
that the statement's own code does to NumPy arrays in its function's ordinary use, or `none`.
Views, fills, conversions, sorts and joins are `none`. A wrong idiom counts against both figures.
"""

import csv
import sys
from functools import cache
from importlib import import_module
from pathlib import Path

from benchmarks.advisor.sample import located
from streamhw.tools.advisor.recognition.catalog import IDIOMS
from streamhw.tools.advisor.recognition.scanning import scan


@cache
def _scan(file: str):
    return scan([str(located(file))])


def recognised(row: dict[str, str], guesses: bool = False) -> str:
    """With `guesses`, what the source leaves undecided is taken to be arrays."""
    scanned = _scan(row["file"])
    lines = range(int(row["line"]), int(row["last_line"]) + 1)
    found = {
        each.idiom for each in scanned.findings + scanned.undecided * guesses if each.line in lines
    }
    return next((idiom for idiom in IDIOMS if idiom in found), "none")


def score(half: str, rows: list[dict[str, str]], guesses: bool = False) -> None:
    pairs = [(row["idiom"], recognised(row, guesses)) for row in rows]
    right = sum(label == found != "none" for label, found in pairs)
    reported = sum(found != "none" for _, found in pairs)
    labelled = sum(label != "none" for label, _ in pairs)
    print(
        f"{half}: {len(rows)} statements, precision {right}/{reported} = {right / reported:.1%}, "
        f"recall {right}/{labelled} = {right / labelled:.1%}"
    )


def main() -> None:
    with Path(__file__).with_name("labels.csv").open() as file:
        rows = list(csv.DictReader(file))
    for package, version in {(row["file"].partition("/")[0], row["version"]) for row in rows}:
        if import_module(package).__version__ != version:
            sys.exit(f"The labels give lines of {package} {version}: install that version.")
    for half in dict.fromkeys(row["half"] for row in rows):
        score(half, [row for row in rows if row["half"] == half])
    score("both", rows)
    score("both, with the undecided", rows, guesses=True)
    for row in rows if "--misses" in sys.argv else []:
        if row["half"] == "tuning" and (found := recognised(row)) != row["idiom"]:
            print(f"{row['file']}:{row['line']} is {row['idiom']}, but was taken for {found}")


if __name__ == "__main__":
    main()
