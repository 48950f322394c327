"""Other arguments for a program, made from those of one call: other sizes, and other values.

They are only candidates. A run tells whether the program accepts one.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import Variable
from streamhw.ir.samples import special_values

Arguments = dict[str, Any]

#: Sizes this close may be tied by a halo or a fence post, so they stay as far apart.
_NEAR = 4
#: A size that a precondition ties to others is looked for up to here.
_MOST_SOLVED = 2048
_MOST_ELEMENTS = 1 << 16
_ATTEMPTS = 60


class Variations:
    """Equal sizes stay equal, be they lengths or integers, and the preconditions are met."""

    def __init__(
        self, program: s.Program, given: Mapping[str, Any], random: np.random.Generator
    ) -> None:
        self._program, self._given, self._random = program, given, random
        self._sizes: dict[Variable, int] = {}
        for name, data in program.arguments.items():
            if isinstance(data, s.ArrayData):
                lengths = (each.atom for each in data.layout.shape)
                pairs: Any = zip(lengths, given[name].shape, strict=True)
            else:
                pairs = [(data.parts[0], int(given[name]))] if data.dtype.kind in "iu" else []
            self._sizes |= {key: size for key, size in pairs if isinstance(key, Variable)}
        self._distinct = sorted({size for size in self._sizes.values() if size > 1})
        tests = (s.index_of(each.failed) for each in program.preconditions)
        self._tests = [t for t in tests if t is not None and t.variables <= self._sizes.keys()]

    def smaller(self) -> Iterator[Arguments]:
        """With no size larger than the given one. The first are the likeliest to be accepted."""
        return self._met(self._small(may_grow=False))

    def resized(self) -> Iterator[Arguments]:
        return self._met(self._small(may_grow=True))

    def longer(self, may_grow: bool) -> Iterator[Arguments]:
        """Long enough for many bursts and full queues, and then less and less so."""
        starts = (1500, 150, 35, 17, 9)
        return self._met(self._drawn(1, start, 5, may_grow) for start in starts)

    def degenerate(self) -> Iterator[Arguments]:
        """Each size in turn as 0, 1 and 2. Many a program raises for those."""
        changes = list(product(self._distinct, range(3)))
        for size, least in (changes[k] for k in self._random.permutation(len(changes))):
            if size != least:
                sizes = {each: each for each in self._distinct} | {size: least}
                yield self._at(self._solved(sizes, kept=size))

    def revalued(self) -> Iterator[Arguments]:
        """New values of the same magnitude. Later ones stay nearer, and so keep more structure."""
        for strength, changes_integers in product((1.0, 0.1, 0.001), (True, False)):
            yield {
                name: self._revalued(each, strength, changes_integers)
                for name, each in self._given.items()
            }

    def special(self) -> Iterator[Arguments]:
        """With zeros, subnormals, extremes, infinities and NaNs: in every array, then in fewer."""
        arrays = [name for name, each in self._given.items() if isinstance(each, np.ndarray)]
        floats = [name for name in arrays if not _is_whole(self._given[name])]
        choices = [arrays, floats, *([name] for name in (*floats, *arrays))]
        for share, names in product((0.1, 0.02), filter(None, choices)):
            changed = dict(self._given)
            for name in names:
                each = self._given[name]
                draws = np.asarray(self._random.random(each.shape))
                special = special_values(each.dtype, each.shape, self._random)
                changed[name] = np.where(draws <= max(share, draws.min(initial=1)), special, each)
            yield changed

    def _met(self, drawn: Iterable[dict[int, int]]) -> Iterator[Arguments]:
        """At each of the sizes that is new, and can be made to meet the preconditions."""
        seen = {tuple(self._distinct)}
        shapes = [each.shape for each in self._given.values() if isinstance(each, np.ndarray)]
        for sizes in map(self._solved, drawn):
            counts = (math.prod(sizes.get(n, n) for n in shape) for shape in shapes)
            is_new = tuple(sizes.values()) not in seen
            seen.add(tuple(sizes.values()))
            if is_new and max(counts, default=0) <= _MOST_ELEMENTS and not self._failures(sizes):
                yield self._at(sizes)

    def _small(self, may_grow: bool) -> Iterator[dict[int, int]]:
        for attempt in range(_ATTEMPTS):
            # Deep loop nests can afford only the least sizes, so those come early.
            if attempt in (2, 3):
                yield {size: 2 if k else 4 - attempt for k, size in enumerate(self._distinct)}
            elif attempt == 1:
                yield self._drawn(attempt, 1, 1, may_grow)
            else:
                start = int(self._random.integers(1, 5))
                yield self._drawn(attempt, start, 2 + attempt // 6, may_grow)

    def _drawn(self, attempt: int, start: int, step: int, may_grow: bool) -> dict[int, int]:
        """Sizes above `start`, in the order of the given ones. Odd attempts keep their products."""
        random, sizes, old, new = self._random, dict[int, int](), 0, start
        for size in self._distinct:
            is_near = sizes and size - old <= _NEAR and (size > 16 or attempt % 3 != 2)
            new += size - old if is_near else int(random.integers(1, step + 1))
            new = (attempt % 2 and _derived(size, sizes)) or new
            old, new = size, new if may_grow else min(new, size)
            sizes[size] = new
        return sizes

    def _failures(self, sizes: Mapping[int, Any]) -> Any:
        """How many preconditions fail. A size may be an array of candidates."""
        values = {variable: sizes.get(size, size) for variable, size in self._sizes.items()}
        with np.errstate(all="ignore"):
            return sum(test.evaluated(values) != 0 for test in self._tests)

    def _solved(self, sizes: dict[int, int], kept: int = 0) -> dict[int, int]:
        """Changes one size at a time, for as long as fewer preconditions fail."""
        while failures := self._failures(sizes):
            moves = []
            for size in (each for each in sizes if each != kept and each < s.MAX_ELEMENTS):
                tried = np.append(np.arange(2, _MOST_SOLVED), size)
                left = np.broadcast_to(self._failures({**sizes, size: tried}), tried.shape)
                best = np.lexsort((np.abs(tried - sizes[size]), left))[0]
                moves.append((left[best], -size, int(tried[best])))
            if not moves or min(moves)[0] >= failures:
                break
            _, negated, value = min(moves)
            sizes = sizes | {-negated: value}
        return sizes

    def _at(self, sizes: Mapping[int, int]) -> Arguments:
        """An array keeps its leading corner, and so stays symmetric, triangular or definite."""
        found = dict(self._given)
        for name, each in self._given.items():
            if isinstance(each, np.ndarray) and each.ndim:
                corner = each[np.ix_(*(np.arange(sizes.get(n, n)) % max(n, 1) for n in each.shape))]
                if _is_whole(each):
                    corner = self._folded(corner, sizes)
                elif np.greater(corner.shape, each.shape).any():
                    # Rows that repeat would make a matrix singular.
                    corner = self._revalued(corner, 0.1, changes_integers=False)
                found[name] = corner
            elif np.asarray(each).dtype.kind in "iu" and int(each) in sizes:
                new = np.asarray(min(sizes[int(each)], np.iinfo(np.asarray(each).dtype).max))
                found[name] = _like(each, new)
        return found

    def _folded(self, array: NDArray[Any], sizes: Mapping[int, int]) -> NDArray[Any]:
        """Integers may be indices, so they are mostly brought within the least size."""
        least = min(filter(None, sizes.values()), default=1)
        is_like_indices = int(array.max(initial=0)) <= max(self._distinct, default=0)
        is_kept = self._random.random() < (0.1 if is_like_indices else 0.7)
        if array.dtype.kind == "b" or is_kept or least > 127:
            return array
        is_sorted = array.ndim == 1 and bool((array[:-1] <= array[1:]).all())
        return np.sort(array % least) if is_sorted else array % least

    def _revalued(self, given: Any, strength: float, changes_integers: bool) -> Any:
        array, random = np.asarray(given), self._random
        if not _is_whole(array):
            with np.errstate(all="ignore"):
                sizes = np.abs(array.astype(complex))
                size = np.median(sizes[np.isfinite(sizes) & (sizes > 0)].tolist() or [1.0])
                noise: Any = random.uniform(-0.5, 1, array.shape)
                if array.dtype.kind == "c":
                    noise = noise + 1j * random.uniform(-0.5, 1, array.shape)
                return _like(given, array.astype(noise.dtype) + strength * size * noise)
        if not (changes_integers and array.size) or (not array.ndim and array.dtype.kind != "b"):
            return given
        low, high = (0, 1) if array.dtype.kind == "b" else (int(array.min()), int(array.max()))
        low, high = (min(low, 0), max(high, 2)) if low == high else (low, high)
        return _like(given, random.integers(low, high, array.shape, array.dtype, endpoint=True))


def _derived(size: int, smaller: Mapping[int, int]) -> int:
    """What a size becomes if it is a power, a product or a sum of two others. Otherwise 0."""
    pairs = [(a, b, x, y) for (a, x), (b, y) in product(smaller.items(), repeat=2)]
    found = [x**y for a, b, x, y in pairs if b < 64 and y < 64 and a**b == size]
    found += [x * y for a, b, x, y in pairs if a * b == size]
    found += [x + y for a, b, x, y in pairs if a + b == size]
    return next((each for each in found if each <= _MOST_SOLVED), 0)


def _is_whole(array: NDArray[Any]) -> bool:
    return array.dtype.kind in "biu"


def _like(given: Any, values: Any) -> Any:
    """As an array, a NumPy scalar or a Python number."""
    array = np.asarray(values).astype(np.asarray(given).dtype)
    if isinstance(given, np.ndarray):
        return array
    return array[()] if isinstance(given, np.generic) else array.item()
