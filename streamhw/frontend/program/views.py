"""Views: which elements of a buffer an array is made of. None of this moves data."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhw.frontend.context import refuse, user_line
from streamhw.frontend.program.state import (
    check,
    check_equal,
    emit,
    facts,
    note_fixed,
    state,
)
from streamhw.frontend.values import DType, type_of
from streamhw.ir import nodes as g
from streamhw.ir.graph import Check
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import ONE, ZERO, Index, chosen, index, product, sampled
from streamhw.operators.scalars import BOOL, INT64
from streamhw.util.errors import LimitError

Shape = tuple[Index, ...]

_MISMATCH = "operands could not be broadcast together"
IN_DOUBT = (
    "this array may or may not share memory with another, and one of them is changed in place",
    "take a .copy() where it is reshaped, or change the array that it was made from first",
)


@dataclass(frozen=True)
class View:
    """Its element `i` is the layout's at `starts + sum(i[axis] * steps[axis])`."""

    dtype: DType
    layout: s.Layout
    shape: Shape
    starts: Shape
    steps: tuple[Shape, ...]
    #: Bytes into the layout's element.
    part: int = 0
    #: Why it may not be changed, and what to write instead.
    read_only: tuple[str, str] | None = None

    @staticmethod
    def of(layout: s.Layout, dtype: DType) -> "View":
        axes = range(len(layout.shape))
        steps = tuple(tuple(index(int(a == b)) for b in axes) for a in axes)
        return View(dtype, layout, layout.shape, (ZERO,) * len(axes), steps)

    @property
    def root(self) -> s.Pointer:
        return self.layout.root

    @property
    def size(self) -> Index:
        return product(self.shape)

    @property
    def offset(self) -> Index:
        return self.layout.offset + self.part + self._bytes(self.starts)

    @property
    def strides(self) -> Shape:
        return tuple(map(self._bytes, self.steps))

    @property
    def flattened(self) -> s.Layout:
        """The same elements with no view."""
        return s.Layout(self.root, self.shape, self.strides, self.offset)

    @property
    def is_dense(self) -> bool:
        """Known to be in C order with no gaps."""
        dense = s.Layout.dense(self.root, self.shape, self.dtype.itemsize).strides
        triples = zip(self.shape, self.strides, dense, strict=True)
        return all(length == ONE or facts().proves_equal(a, b) for length, a, b in triples)

    @property
    def is_contiguous(self) -> bool:
        """Known to be dense in NumPy too."""
        return self.is_dense and not self.is_unordered

    @property
    def is_unordered(self) -> bool:
        """NumPy may have laid it out in another order of the axes."""
        return not state().unordered.isdisjoint(self.root.buffers)

    @property
    def is_permuted(self) -> bool:
        """In NumPy, an axis may have a longer stride than one before it."""
        large = defaultdict[Any, int](lambda: 1 << 20)
        pairs = zip(self.shape, self.strides, strict=True)
        sizes = [size for n, by in pairs if n != ONE and (size := abs(by.evaluated(large)))]
        return len(sizes) > 1 and (self.is_unordered or sizes != sorted(sizes, reverse=True))

    @property
    def contiguous_if(self) -> Index:
        """A truth that holds wherever it has elements and NumPy finds it contiguous."""
        dense = s.Layout.dense(self.root, self.shape, self.dtype.itemsize).strides
        triples = zip(self.shape, self.strides, dense, strict=True)
        return self._holds([n - 1, own - wanted] for n, own, wanted in triples)

    def reshapes_if(self, shape: Shape) -> Index:
        """A truth that holds wherever it has elements and NumPy reshapes it as a view."""
        old, strides = self.shape, self.strides
        return self._holds(
            [old[k - 1] - 1, old[k] - 1, strides[k - 1] - strides[k] * old[k]]
            + [product(old[:k]) - product(shape[:cut]) for cut in range(1, len(shape))]
            for k in range(1, len(old))
        )

    def _holds(self, clauses: Iterable[list[Index]]) -> Index:
        """Whether it has elements, and each clause has a number that is 0."""
        zero = facts().zero
        failures = (zero(sum(map(zero, clause), ZERO)) for clause in clauses)
        return ONE if self.is_unordered else zero(sum(failures, zero(self.size)))

    @property
    def transposed(self) -> "View":
        return self.along(self.axes[::-1])

    def elements(
        self, at: Sequence[Index | g.Node], guard: g.Node | None = None
    ) -> list[s.Element]:
        """One, or a complex number's two. An index that is a node needs a guard."""
        for buffer in self.root.buffers:
            if buffer in state().stale:
                require_copied(buffer)
        indices: list[Index | None] = []
        operands = [guard] if guard else []
        for axis, start in enumerate(self.starts):
            terms = [(i, step[axis]) for i, step in zip(at, self.steps, strict=True)]
            total = sum((i * by for i, by in terms if isinstance(i, Index)), start)
            nodes = [_scaled(i, by) for i, by in terms if isinstance(i, g.Node) and by.terms]
            indices.append(None if nodes else total)
            if nodes:
                operands.append(_sum([*nodes, *[s.value_of(total)] * bool(total.terms)]))
        type_ = type_of(self.dtype)
        return [
            s.Element(
                type=type_,
                layout=self.layout,
                indices=tuple(indices),
                operands=tuple(operands),
                part=self.part + part,
                source=user_line(),
            )
            for part in range(0, self.dtype.itemsize, s.bytes_of(type_))
        ]

    def moved(self, axis: int, start: Index, length: Index | None, step: Index = ONE) -> "View":
        """From `start` along an axis. With no length the axis goes."""
        own = self.steps[axis]
        starts = tuple(a + start * b for a, b in zip(self.starts, own, strict=True))
        kept = [] if length is None else [(length, tuple(each * step for each in own))]
        axes = self.axes
        return replace(self, starts=starts).along([*axes[:axis], *kept, *axes[axis + 1 :]])

    @property
    def axes(self) -> list[tuple[Index, Shape]]:
        """The length and the step of each."""
        return list(zip(self.shape, self.steps, strict=True))

    def along(self, axes: Sequence[tuple[Index, Shape]]) -> "View":
        """From the same first element, along other axes."""
        return replace(self, shape=tuple(a[0] for a in axes), steps=tuple(a[1] for a in axes))

    def still(self, length: Index = ONE) -> tuple[Index, Shape]:
        """An axis along which nothing changes."""
        return length, (ZERO,) * len(self.starts)

    def sliced(self, axis: int, start: Index | None, stop: Index | None, step: Index) -> "View":
        known, n = facts(), self.shape[axis]
        check(known.zero(step), ValueError, "slice step cannot be zero")
        step = _clamped(step)
        backward = known.negative(step)
        ends = [None if end is None else _wrapped(_clamped(end), n) for end in (start, stop)]
        first, reach = ZERO, ZERO
        if backward != ONE:
            first = ZERO if ends[0] is None else known.max(ends[0], 0)
            reach = (n if ends[1] is None else known.min(ends[1], n)) - first
        if backward != ZERO:
            last = n - 1 if ends[0] is None else known.min(ends[0], n - 1)
            down = last - (-1 if ends[1] is None else known.max(ends[1], -1))
            first, reach = chosen(backward, last, first), chosen(backward, down, reach)
        stride = chosen(backward, -step, step)
        length = known.max(known.floordiv(reach + stride - 1, stride), 0)
        # `x[i : i + 1]` and `x[-1:]` broadcast, so it must show that they are no longer than 1.
        if step == ONE and start is not None and (stop or ZERO) - start == ONE:
            length = known.min(length, 1)
        return self.moved(axis, first, length, step)

    def stretched(self, shape: Shape) -> "View":
        """Broadcast to a shape, which `broadcast_shape` gave or `check_stretches` passed."""
        axes = [self.still()] * (len(shape) - len(self.shape)) + self.axes
        new = []
        for (own, step), length in zip(axes, shape, strict=True):
            moves = ZERO if facts().proves(1 - own) else 1 - facts().zero(own - 1)
            moves = ONE if facts().proves_equal(own, length) else moves
            new.append((length, tuple(each * moves for each in step)))
        return self.along(new)

    def reshaped(self, shape: Shape) -> "View | None":
        """Of the same size. None unless it is known to be a view in NumPy."""
        old = [axis for axis in self.axes if axis[0] != ONE]
        new = [length for length in shape if length != ONE]
        if len(old) == len(new) and all(map(facts().proves_equal, (a[0] for a in old), new)):
            steps = (step for _, step in old)
            return self.along([self.still() if n == ONE else (n, next(steps)) for n in shape])
        if self.is_unordered:
            return None
        # Axes that follow on from each other in memory make one run, which any axes may share.
        runs: list[tuple[Index, Index]] = []
        for length, step in old:
            stride = self._bytes(step)
            if runs and facts().proves_equal(runs[-1][1], stride * length):
                length *= runs.pop()[0]
            runs.append((length, stride))
        strides: list[Index] = []
        runs, taken = runs or [(ONE, index(self.dtype.itemsize))], ONE
        for length in reversed(shape):
            if runs[1:] and facts().proves_equal(taken, runs[-1][0]):
                runs, taken = runs[:-1], ONE
            strides.insert(0, runs[-1][1] * taken)
            taken *= length
        if runs[1:]:
            return None
        layout = s.Layout(self.root, shape, tuple(strides), self.offset)
        return replace(View.of(layout, self.dtype), read_only=self.read_only)

    def _bytes(self, indices: Shape) -> Index:
        return sum((a * b for a, b in zip(indices, self.layout.strides, strict=True)), ZERO)


def require_copied(copy: s.Pointer) -> None:
    """From here on it matters that NumPy, too, made a copy and not a view."""
    active = state()
    is_view = active.views_if[copy]
    if not is_view.is_static or is_view.evaluated(active.examples):
        refuse(*IN_DOUBT)
    if is_view != ZERO:
        message = f"at these sizes {IN_DOUBT[0]}: {IN_DOUBT[1]}"
        failed = s.value_of(is_view, BOOL)
        active.preconditions.append(Check(failed, LimitError, message, user_line()))
        active.views_if[copy] = ZERO


def _scaled(node: g.Node, by: Index) -> g.Node:
    return node if by == ONE else g.apply("mul", INT64, node, s.value_of(by))


def _sum(nodes: list[g.Node]) -> g.Node:
    return g.apply("add", INT64, _sum(nodes[:-1]), nodes[-1]) if nodes[1:] else nodes[0]


def _clamped(number: Index) -> Index:
    """No array is longer, and sums of such numbers cannot overflow."""
    if max(-number.range.low, number.range.high) < 1 << 61:
        return number
    if facts().proves(s.MAX_BYTES - number) and facts().proves(number + s.MAX_BYTES):
        return number
    return facts().max(facts().min(number, s.MAX_BYTES), -s.MAX_BYTES)


def _wrapped(at: Index, length: Index) -> Index:
    return at + facts().negative(at) * length


def within(at: Index, length: Index) -> tuple[Index, Index]:
    """An index that may count from the end as one that does not, and whether it is outside.

    Where 64 bits overflow here, it is far outside, and the other test says so.
    """
    before, after = facts().negative(at + length), 1 - facts().negative(at - length)
    return _wrapped(at, length), before + after - before * after


def allocate(shape: Shape, dtype: DType, name: str = "t") -> View:
    """A temporary, whose contents are arbitrary."""
    type_of(dtype)
    buffer = s.Buffer(name=name)
    emit(s.Allocate(buffer, _saturated(shape, dtype.itemsize), (), user_line()))
    return View.of(s.Layout.dense(buffer, shape, dtype.itemsize), dtype)


def _saturated(shape: Shape, itemsize: int) -> Index:
    """Its bytes, or where 64 bits might overflow, more than any buffer has."""
    size = product(shape) * itemsize
    if size.is_static or size.range.fits(INT64):
        return size
    sums = (product(shape[:end]) for end in range(1, len(shape) + 1))
    fits = product(facts().negative(each - s.MAX_ELEMENTS) for each in sums)
    return chosen(fits, size, s.MAX_BYTES + 1)


def constant(data: NDArray[Any]) -> View:
    """An array that the host sends with each call."""
    if not data.dtype.isnative:
        state().swapped.add(data.dtype.newbyteorder("="))
    data = np.array(data, data.dtype.newbyteorder("="), order="C")
    type_of(data.dtype)
    buffer = s.Buffer(name="table", contents=data, is_argument=True)
    state().known[buffer] = data
    return View.of(s.Layout.dense(buffer, map(index, data.shape), data.itemsize), data.dtype)


def known(view: View) -> NDArray[Any] | None:
    """Its contents, if they are the same in every call."""
    data = state().known.get(view.root)
    numbers = [each.constant for each in (view.offset, *view.shape, *view.strides)]
    if data is None or None in numbers:
        return None
    offset, *rest = (number or 0 for number in numbers)
    shape, strides = rest[: len(view.shape)], rest[len(view.shape) :]
    if 0 in shape:
        return np.empty(shape, view.dtype)
    return np.ndarray(shape, view.dtype, data.reshape(-1).view(np.uint8), offset, strides)


# Broadcasting. Whether a length of 1 is stretched decides how memory is read, so it is settled at
# the build, by the inputs, and any call that differs is an error that says so.


def broadcast_shape(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes), default=0)
    lengths = [ONE] * rank
    for shape in shapes:
        for axis, length in enumerate(shape, rank - len(shape)):
            lengths[axis] = _common_length(lengths[axis], length)
    return tuple(lengths)


def check_stretches(shape: Shape, target: Shape) -> None:
    """That an array of `shape` can be stored in one of `target`."""
    if len(shape) > len(target):
        raise ValueError(f"{_MISMATCH}: the value has more axes than its place")
    for own, length in zip(shape[::-1], target[::-1], strict=False):
        if own == ONE or facts().proves_equal(own, length):
            continue
        if _is_one(own) and not _is_one(length):
            _require_one(own, length)
        elif _is_one(own):
            check(
                (1 - facts().zero(own - length)) * (1 - facts().zero(own - 1)),
                ValueError,
                _MISMATCH,
            )
        else:
            _require_equal(length, own)


def _common_length(a: Index, b: Index) -> Index:
    known = facts()
    if a == ONE or b == ONE or known.proves_equal(a, b):
        return b if a == ONE else a
    if _is_one(a) and _is_one(b):
        stretches = (1 - known.zero(a - 1)) * (1 - known.zero(b - 1))
        check((1 - known.zero(a - b)) * stretches, ValueError, _MISMATCH)
        return chosen(known.zero(a - 1), b, a)
    if _is_one(a) or _is_one(b):
        _require_one(*((a, b) if _is_one(a) else (b, a)))
        return b if _is_one(a) else a
    _require_equal(a, b)
    return b if b.is_static > a.is_static or not b.atoms else a


def _is_one(length: Index) -> bool:
    values = sampled(length, state().examples)
    return facts().proves(1 - length) if values is None else set(values) == {1}


def _require_one(length: Index, other: Index) -> None:
    if facts().proves(1 - length):
        # Such as the length of `x[:1]`, which also suits an empty `x`.
        is_empty = facts().zero(length)
        check(is_empty * facts().negative(1 - other), ValueError, _MISMATCH)
        return check(is_empty * facts().zero(other - 1), LimitError, f"{_MISMATCH}: one is empty")
    if length.is_static and not facts().proves_equal(length, 1):
        note_fixed(f"{length} is 1")
    message = (
        f"{_MISMATCH}: the hardware stretches a length of 1 here, as its inputs had it. "
        "For any other, build it again"
    )
    check_equal(length, ONE, message, LimitError)


def _require_equal(a: Index, b: Index) -> None:
    message = f"{_MISMATCH} (a length of 1 is stretched only where the build's inputs had one)"
    check_equal(a, b, message)
