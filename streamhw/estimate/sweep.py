"""A sweep, of a kernel or of a trace: model a grid of points, rank them, and confirm the best."""

import csv
import io
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamhw.util.errors import InputError
from streamhw.util.files import check_own_files

#: By the file that marks its folder, each kind of sweep.
_KINDS = {"points.json": "a design's", "ranking.json": "a trace's"}
#: A spreadsheet runs a cell that starts with one of these.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Swept(Protocol):
    """A point of a sweep."""

    #: Why it cannot be built, if it cannot.
    failure: str
    pareto: bool

    @property
    def is_viable(self) -> bool:
        """It can be built, and it fits."""

    @property
    def costs(self) -> Sequence[float]:
        """Of a viable point: the figures that the Pareto front weighs. Lower is better."""


_Swept = TypeVar("_Swept", bound=Swept)


class Sweep(ABC, Generic[_Swept]):
    """The steps that all sweeps take. A subclass says what its points are."""

    results: list[_Swept]

    def explore(self, confirm: int) -> None:
        """Fills `results`. The best `confirm` points get better figures than the model's."""
        self.results = self._modelled()
        if all(each.failure for each in self.results):
            raise InputError(self.results[0].failure)
        self._rank()
        if confirm:
            self._confirm(list(islice(self._promising(), confirm)))
            self._rank()

    def _rank(self) -> None:
        viable = [each for each in self.results if each.is_viable]
        front = iter(undominated([each.costs for each in viable]))
        for each in self.results:
            each.pareto = each.is_viable and bool(next(front))

    @abstractmethod
    def _modelled(self) -> list[_Swept]:
        """Every point of the grid."""

    @abstractmethod
    def _promising(self) -> Iterator[_Swept]:
        """The points that are worth confirming, from the best."""

    @abstractmethod
    def _confirm(self, chosen: list[_Swept]) -> None: ...


def undominated(costs: Sequence[Sequence[float]]) -> NDArray[np.bool_]:
    """The rows that no other equals or beats in every column, and beats in one."""
    kept = np.zeros(len(costs), bool)
    if not costs:
        return kept
    table = np.column_stack([_ranks(column) for column in np.array(costs, float).T])
    left = np.lexsort(table.T)
    while len(left):
        first, rest = table[left[0]], table[left]
        kept[left[(rest == first).all(axis=1)]] = True
        left = left[(rest < first).any(axis=1)]
    return kept


def _ranks(values: NDArray[np.float64]) -> NDArray[np.intp]:
    """Values that differ only by rounding share a rank."""
    distinct, places = np.unique(values, return_inverse=True)
    rises = ~np.isclose(distinct[1:], distinct[:-1], rtol=1e-9, atol=0)
    return np.append(0, rises.cumsum())[places]


def check_grid(count: int, most: int, is_exact: bool = True) -> None:
    if count > most:
        raise InputError(
            f"the grid has {'' if is_exact else 'up to '}{count:,} points, and the limit is "
            f"{most:,}: take larger steps, then sweep again around the best"
        )


def check_folder(folder: Path, data_file: str, figures: Iterable[str] = ()) -> None:
    """Before the work: the files that the sweep will write are ours, and no other kind's."""
    for name, kind in _KINDS.items():
        if (folder / name).exists() and not (folder / data_file).exists():
            raise InputError(f"{folder} holds {kind} sweep: choose another folder with --out")
    check_own_files(folder / name for name in ("points.csv", data_file, "report.html", *figures))


def as_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """Of rows that have the same keys. Text stays text in a spreadsheet."""

    def cell(value: Any) -> Any:
        is_formula = isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS)
        return f"'{value}" if is_formula else value

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(rows[0])
    writer.writerows(map(cell, row.values()) for row in rows)
    return text.getvalue()
