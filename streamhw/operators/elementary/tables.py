"""Real functions as circuits of tables: straight lines, and piecewise polynomials.

The entries come from mpmath, so they are the same on every platform.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import Any, TypeAlias

import mpmath

from streamhw.operators.elementary.words import Word, lookup, total
from streamhw.util.integers import ceil_div

mp = mpmath.MPContext()
mp.prec = 320

Real: TypeAlias = Any

#: A table with this many address bits is one or two LUTs for each bit of its entries.
_CHUNK_BITS = 5
#: Beyond this a table goes to block RAM, where 512 entries cost no more than 128.
_LUT_ADDRESS_BITS = 6
_RAM_ADDRESS_BITS = 9


def _values(word: Word, start: int, stop: int) -> list[Real]:
    """What each pattern of some bits adds to a word's value."""
    size = 1 << stop - start
    wraps = size // 2 if word.type.signed and stop == word.width else size
    return [mp.ldexp(i - size * (i >= wraps), start - word.point) for i in range(size)]


def line(x: Word, slope: Real, intercept: Real, point: int, top: int | None = None) -> Word:
    """`slope * x + intercept` within `2**-(point + 1)`, modulo `2**top`, with no multiplier."""
    chunks = ceil_div(x.width, _CHUNK_BITS)
    point += (chunks - 1).bit_length()
    terms = []
    for chunk in range(chunks):
        start, stop = chunk * x.width // chunks, (chunk + 1) * x.width // chunks
        reals = [slope * value + (0 if chunk else intercept) for value in _values(x, start, stop)]
        entries = [int(mp.nint(mp.ldexp(real, point))) for real in reals]
        if top is not None:
            entries = [entry % (1 << top + point) for entry in entries]
        terms.append(lookup(x.bits(start, stop), entries, point))
    return total(terms) if top is None else total(terms).wrapped(top)


@cache
def _interpolation(degree: int) -> tuple[list[Real], list[list[Real]]]:
    """Chebyshev's nodes in [0, 1), stretched so that the first is 0, and the matrix that turns
    values at them into coefficients."""
    roots = [mp.cospi(mp.mpf(2 * i + 1) / (2 * degree + 2)) for i in range(degree + 1)]
    nodes = [(roots[0] - root) / (roots[0] + 1) for root in roots]
    powers = mp.matrix([[node**power for power in range(degree + 1)] for node in nodes])
    return nodes, mp.inverse(powers).tolist()


@dataclass(frozen=True)
class _Fit:
    """Polynomials in the fraction of its segment that `x` has covered."""

    function: Callable[[Real], Real]
    x: Word
    address_bits: int
    degree: int

    @property
    def offset_bits(self) -> int:
        return self.x.width - self.address_bits

    def segments(self) -> list[Real]:
        return _values(self.x, self.offset_bits, self.x.width)

    def _true(self, start: Real, fraction: Real) -> Real:
        return self.function(start + mp.ldexp(fraction, self.offset_bits - self.x.point))

    def coefficients(self, start: Real) -> list[Real]:
        nodes, matrix = _interpolation(self.degree)
        values = [self._true(start, node) for node in nodes]
        return [mp.fdot(row, values) for row in matrix]

    def errors(self) -> Iterator[Real]:
        """At each segment's end, where the nodes' polynomial is largest, in a scattered order."""
        end, starts = 1 - mp.ldexp(1, -self.offset_bits), self.segments()
        for index in range(len(starts)):
            start = starts[index * 197 % len(starts)]
            fitted = mp.fdot((c, end**power) for power, c in enumerate(self.coefficients(start)))
            yield abs(fitted - self._true(start, end))


def _cheapest_fit(function: Callable[[Real], Real], x: Word, point: int) -> _Fit:
    least = x.width - x.point + 1
    sizes = [*range(least, _LUT_ADDRESS_BITS + 1), max(least + 2, _RAM_ADDRESS_BITS)]
    fits = (_Fit(function, x, min(bits, x.width), degree) for degree in count() for bits in sizes)
    tolerance = mp.ldexp(1, -point - 1)
    return next(fit for fit in fits if all(error <= tolerance for error in fit.errors()))


def curve(function: Callable[[Real], Real], x: Word, point: int) -> Word:
    """`function(x)` within about four units of `2**-point`.

    The function may jump at multiples of 1/2. At those points the result is exact if it can be.
    """
    fit = _cheapest_fit(function, x, point)
    address = x.bits(fit.offset_bits, x.width)
    columns = zip(*map(fit.coefficients, fit.segments()), strict=True)
    terms = []
    for power, column in enumerate(columns):
        # Guard bits are cheap in the short coefficients. Rounding up offsets the products, which
        # are rounded down; the margin keeps an exact entry from rising on mpmath's last bit.
        places = point + (power if power > 1 else 0)
        entries = [int(mp.ceil(mp.ldexp(real, places) - 2**-40)) for real in column]
        terms.append(lookup(address, entries, places))
    result = terms.pop()
    for term in reversed(terms):
        kept = min(
            fit.offset_bits, max(1, result.width - result.type.signed - result.point + term.point)
        )
        offset = x.bits(fit.offset_bits - kept, fit.offset_bits).scaled(-kept)
        result = term + (result * offset).at(term.point)
    return result


def reduced(x: Word, period: Real, point: int) -> tuple[Word, Word]:
    """`(k, r)` with `x = k * period + r`, and `|r| < 1/2`.

    k is only estimated, so r may pass half a period by a sixth of one.
    """
    k = line(x.at(4), 1 / period, 0.5, point=3).at(0)
    r = x.wrapped(0) - line(k, period, 0, point, top=0)
    return k, r.wrapped(0, signed=True)
