"""Whether rounding can explain how another evaluation of a program differs from the interpreter's.

The worst-case bound of ball arithmetic decides where it is tight. It explodes in long recurrences,
and says nothing after a branch that could go either way. There an estimate decides: how far the
results move when every open rounding is perturbed. What neither can decide is named as unchecked.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamhw.ir.bounds.balls import FACTORISATION, FOURIER, RUNNING_SUMS, Reals
from streamhw.ir.bounds.propagation import exceeds
from streamhw.ir.bounds.runs import (
    BallRun,
    Budget,
    BudgetedRun,
    Ending,
    PathUnsure,
    PerturbedRun,
    inexact_lines,
)
from streamhw.ir.bounds.tolerance import as_if_weighted
from streamhw.ir.program.statements import Compute, Program, walk
from streamhw.operators.scalars import FloatType, scalar_type
from streamhw.util.errors import InputError, SourceLine

Flags = NDArray[np.bool_]

#: The estimate is this many times the furthest that any element of the array has moved.
MARGIN = 16
_PERTURBED_RUNS = 12
#: An allowance above this share of an array's largest element checks nothing.
_USELESS = 0.1
#: As floats these bytes are NaN, and a large number of each sign.
_FILLS = (0xFF, 0x5B, 0xDB)
#: A run that follows errors evaluates a sum's terms twice, and a sequential nest point by point.
_DEARER = 8


class Mismatch(NamedTuple):
    #: None where one side raises, or the two have other results.
    label: str | None
    #: None where the dtypes or the shapes differ.
    where: Flags | None = None


@dataclass
class Findings:
    mismatches: list[Mismatch] = field(default_factory=list)
    #: Elements that differ within the worst-case bound, and the most of it that one used.
    bounded: int = 0
    share_of_bound: float = 0.0
    #: Elements that differ within the estimate, where that bound is of no use.
    estimated: int = 0
    #: What differs but could not be judged, and why.
    unchecked: list[str] = field(default_factory=list)


class Agreement:
    """The judge of one call of a traced program. Any of its methods may raise `OverBudget`.

    Arguments that are `extreme` are made to overflow and cancel, so only the bound judges them.
    """

    def __init__(
        self, program: Program, arguments: Mapping[str, Any], budget: Budget, extreme: bool = False
    ) -> None:
        self._program, self.arguments, self._extreme = program, arguments, extreme
        run = BudgetedRun(program, budget)
        self.ours = run.ending(arguments)
        self._spent, self._budget = Budget(run.points, run.operations), budget.times(_DEARER)
        self._perturbed: list[Ending] = []
        #: Why NumPy may end far from every perturbed run.
        self._doubt = ""

    def is_within(self, budget: Budget) -> bool:
        return self._spent.points <= budget.points and self._spent.operations <= budget.operations

    def judge(self, theirs: Ending, lenient: bool = False) -> Findings:
        """If `lenient`, an inexact program's results need only agree in half their digits."""
        ours, found = self.ours, Findings()
        if isinstance(ours, InputError):
            found.unchecked.append(f"the hardware does not take the call ({ours})")
        elif isinstance(ours, Exception) and isinstance(theirs, Exception):
            pass  # Tests of lengths come first here, so of two errors each side may meet another.
        elif isinstance(ours, Exception) or isinstance(theirs, Exception):
            self._judge_form(None, found)
        elif ours.keys() != theirs.keys():
            found.mismatches.append(Mismatch(None))
        else:
            for label, array in ours.items():
                other = as_if_weighted(theirs[label], array.dtype)
                self._judge_array(label, array, other, found, lenient)
        return found

    @cached_property
    def undefined(self) -> dict[str, Flags] | None:
        """What comes of `np.empty`'s contents. None if even the form of the ending does."""
        ours = self.ours
        arrays = {} if isinstance(ours, Exception) else ours
        found = {label: np.zeros(array.shape, bool) for label, array in arrays.items()}
        nests = (each for each in walk(self._program.body) if isinstance(each, Compute))
        for fill in _FILLS if any(each.is_arbitrary for each in nests) else ():
            other = BudgetedRun(self._program, self._budget, fill).ending(self.arguments)
            if _form(other) != _form(ours):
                return None
            for label, array in {}.items() if isinstance(other, Exception) else other.items():
                found[label] |= _differs(arrays[label], array)
        return found

    def _judge_form(self, label: str | None, found: Findings) -> None:
        """For an error on one side, or an array of another shape."""
        what = f"the shape of {label}" if label else "whether it raises"
        if self.undefined is None:
            found.unchecked.append(f"{what} depends on the contents of np.empty")
            return
        radii, may_end_otherwise = self._balls
        if radii is None or (may_end_otherwise and not label):
            if self._extreme or any(self._doubt for _ in self._perturbed_endings()):
                found.unchecked.append(f"{what} depends on {self._doubt or 'special values'}")
                return
        found.mismatches.append(Mismatch(label))

    def _judge_array(
        self, label: str, ours: NDArray[Any], theirs: NDArray[Any], found: Findings, lenient: bool
    ) -> None:
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            return self._judge_form(label, found)
        if not (differs := _differs(ours, theirs)).any():
            return
        radii, gap, size = self._balls[0], _gap(ours, theirs), _largest(ours)
        bound = np.full(ours.shape, np.inf) if radii is None else radii[label]
        if self._reasons & {FOURIER, FACTORISATION}:
            # Its errors may be those of the largest element, wherever ours has any.
            bound = np.where(bound > 0, np.maximum(bound, bound.max()), 0.0)
        wrong = exceeds(ours, theirs, bound)
        if ours.dtype.kind == "c":
            # Which parts of an infinite product or quotient are NaN depends on its formula.
            differs = differs & (np.isfinite(ours) | np.isfinite(theirs) | (bound == 0))
            wrong = wrong & differs
        is_tight = bound <= max(size * _tightness(ours.dtype), np.finfo(float).smallest_normal)
        within, loose = differs & ~wrong & is_tight, differs & ~wrong & ~is_tight
        found.bounded += int(within.sum())
        shares = gap[within] / bound[within]
        found.share_of_bound = float(shares.max(initial=found.share_of_bound))
        if loose.any() and not self._extreme:
            allowed = self._estimate(label, ours, gap[loose].max())
            beyond = loose & (gap > allowed)
            if not beyond.any() and min(allowed, bound[loose].max()) <= _USELESS * size:
                found.estimated += int(loose.sum())
            elif not beyond.any():
                found.unchecked.append(f"rounding alone can change {label} by a tenth or more")
            elif self._doubt:
                found.unchecked.append(f"{label} depends on {self._doubt}")
            else:
                wrong = wrong | beyond
        is_slight = wrong & (gap <= size * _tightness(ours.dtype))
        if is_slight.any() and ((lenient and self._reasons) or RUNNING_SUMS in self._reasons):
            found.unchecked.append(f"{label} is past its bound, but agrees in half its digits")
            wrong = wrong & ~is_slight
        if wrong.any() and (defined := wrong & ~self._undefined_in(label)).sum() < wrong.sum():
            found.unchecked.append(f"some of {label} depends on the contents of np.empty")
            wrong = defined
        if wrong.any():
            found.mismatches.append(Mismatch(label, wrong))

    def _undefined_in(self, label: str) -> Flags:
        return np.asarray(True if self.undefined is None else self.undefined.get(label, False))

    @cached_property
    def _reasons(self) -> set[str]:
        return {reason for _, reason in inexact_lines(self._program)}

    @cached_property
    def _balls(self) -> tuple[dict[str, Reals] | None, bool]:
        """The radii, if NumPy takes our path, and whether it may raise otherwise."""
        run = BallRun(self._program, self._budget)
        try:
            ending = run.ending(self.arguments)
        except PathUnsure:
            return None, True
        return {} if isinstance(ending, Exception) else run.radii(), run.may_end_otherwise

    def _estimate(self, label: str, ours: NDArray[Any], wanted: float) -> float:
        """It only grows with more runs, so they stop once it reaches what is `wanted`."""
        allowed = 0.0
        for ending in self._perturbed_endings():
            if not isinstance(ending, Exception) and ending[label].shape == ours.shape:
                allowed = max(allowed, MARGIN * float(_gap(ours, ending[label]).max()))
            if allowed >= wanted:
                break
        return allowed

    def _perturbed_endings(self) -> Iterator[Ending]:
        """The first two push every rounding one way, as a bias would."""
        for number in range(_PERTURBED_RUNS):
            if number == len(self._perturbed):
                way = (1, -1)[number] if number < 2 else np.random.default_rng(number)
                run = PerturbedRun(self._program, self._budget, way)
                self._perturbed.append(ending := run.ending(self.arguments))
                self._doubt = self._doubt or self._doubt_after(run, ending)
            yield self._perturbed[number]

    @cached_property
    def _unperturbed(self) -> PerturbedRun:
        run = PerturbedRun(self._program, self._budget, 0)
        run.ending(self.arguments)
        return run

    def _doubt_after(self, run: PerturbedRun, ending: Ending) -> str:
        """A tie counts even if no run fell on its other side: none would hit an equality."""
        for (node, ours), (same, moved) in zip(self._unperturbed.margins, run.margins):  # noqa: B905
            if node is not same or np.shape(ours) != np.shape(moved):
                break
            with np.errstate(all="ignore"):
                shift = np.abs(moved - ours)
                if ((shift > 0) & (np.abs(ours) <= MARGIN * shift)).any():
                    return f"a comparison that rounding can turn{_at(node.source)}"
        if lines := self._unperturbed.open_lines:
            return f"an overflow, a NaN or a cast that NumPy leaves open{_at(lines[0])}"
        return "" if _form(ending) == _form(self.ours) else "a path that rounding can change"


def _at(source: SourceLine | None) -> str:
    return f", at {source.short}" if source else ""


def _form(ending: Ending) -> Any:
    if isinstance(ending, Exception):
        return str(ending)
    return [array.shape for array in ending.values()]


def _differs(ours: NDArray[Any], theirs: NDArray[Any]) -> Flags:
    return exceeds(ours, theirs, np.zeros(ours.shape))


def _gap(ours: NDArray[Any], theirs: NDArray[Any]) -> Reals:
    """Infinite where only one side is NaN."""
    if ours.dtype.kind == "c":
        return np.asarray(np.maximum(_gap(ours.real, theirs.real), _gap(ours.imag, theirs.imag)))
    with np.errstate(all="ignore"):
        gap = np.abs(ours.astype(np.longdouble) - theirs.astype(np.longdouble)).astype(float)
    return np.where(_differs(ours, theirs), np.where(np.isnan(gap), np.inf, gap), 0.0)


def _largest(array: NDArray[Any]) -> float:
    with np.errstate(all="ignore"):
        sizes = np.abs(array.astype(complex))
    return float(sizes[np.isfinite(sizes)].max(initial=0))


def _tightness(dtype: np.dtype[Any]) -> float:
    """A bound is tight if it leaves half the digits of the largest element."""
    type_ = scalar_type(dtype)
    return 2.0 ** (-type_.fraction / 2) if isinstance(type_, FloatType) else 0.0
