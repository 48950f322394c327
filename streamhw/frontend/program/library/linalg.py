"""Factorisations, and what is solved by them. Each step works on all the matrices of a stack.

A large matrix goes a block of rows at a time, so that most of the work is in matrix products.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from streamhw.frontend.context import inexact
from streamhw.frontend.library.products import conjugated
from streamhw.frontend.program import nests, scalars, views
from streamhw.frontend.program.control import choose, repeat
from streamhw.frontend.program.library.elementwise import require_never
from streamhw.frontend.program.library.products import matmul
from streamhw.frontend.program.library.reductions import (
    each_of,
    first_extreme,
    picked,
    stretched,
)
from streamhw.frontend.program.library.statistics import divided
from streamhw.frontend.program.nests import as_array, overwrite, tabulate
from streamhw.frontend.program.source import compiled
from streamhw.frontend.program.state import check, check_equal, facts, typical
from streamhw.frontend.program.tracers import Array, Operand, as_index, boolean, implements, integer
from streamhw.ir.bounds.balls import FACTORISATION
from streamhw.ir.program.indices import ZERO, Index
from streamhw.util.errors import LimitError

_SlogdetResult = type(np.linalg.slogdet(np.ones((0, 0))))
#: The rows in a block, and the fewest that the inputs must have for blocks.
_BLOCK, _LEAST_FOR_BLOCKS = 32, 128


def square(a: Operand) -> Array:
    matrix = as_array(a)
    if matrix.ndim < 2:
        raise LinAlgError(f"{matrix.ndim}-dimensional array given: it must have at least two")
    message = "Last 2 dimensions of the array must be square"
    check_equal(matrix.lengths[-2], matrix.lengths[-1], message, LinAlgError)
    return matrix


def _dtypes(*arrays: Array) -> tuple[np.dtype[Any], np.dtype[Any]]:
    """That of the work, which NumPy too does in double precision, and that of the result."""
    samples = [np.ones((1, 1), each.dtype) for each in arrays]
    dtype = np.linalg.solve(samples[0], samples[-1]).dtype
    return np.result_type(dtype, np.float64), dtype


def _block(a: Array, row: Index, rows: Index | None, column: Index, columns: Index | None) -> Array:
    """Of each matrix. An axis with no length goes."""
    return Array(a.place.moved(a.ndim - 1, column, columns).moved(a.ndim - 2, row, rows))


def _part(a: Array, start: Index, length: Index) -> Array:
    return Array(a.place.moved(0, start, length))


def _is_large(a: Array) -> bool:
    return a.ndim == 2 and typical(a.lengths[0]) >= _LEAST_FOR_BLOCKS


def _in_blocks(n: Index, block: Callable[[Index, Index], None]) -> None:
    """`block(first, rows)` for each."""
    count = facts().floordiv(n + _BLOCK - 1, _BLOCK)
    repeat(count, lambda k: block(k * _BLOCK, facts().min(n - k * _BLOCK, _BLOCK)))


def _largest(column: Array) -> Any:
    """Where it is, along the last axis. A complex number's size is LAPACK's."""

    def size(number: Any) -> Any:
        return abs(number.real) + abs(number.imag) if column.dtype.kind == "c" else abs(number)

    sizes = tabulate(column.lengths, lambda *at: size(column.at(*at)))
    return first_extreme(np.maximum, sizes, column.ndim - 1)


def _within(place: Any, length: Index) -> Index:
    return facts().min(facts().max(as_index(place), 0), length - 1)


def _divisor(pivot: Any, may_be_singular: bool) -> Any:
    if may_be_singular:
        return nests.elementwise(np.where, pivot == 0, 1, pivot)
    require_never(pivot == 0, "Singular matrix", LinAlgError)
    return pivot


def _eliminated(work: Array, may_be_singular: bool = False) -> Array:
    """The upper triangle after elimination with partial pivoting. It uses `work` up.

    A row that is swapped down is negated, which keeps the determinant as well as the solution.
    """
    *stack, n, width = work.lengths
    upper = Array(views.allocate(work.lengths, work.dtype))

    def step(k: Index) -> None:
        best = _largest(_block(work, k, n - k, k, None))
        rest, top = _block(work, k, n - k, k, width - k), _block(upper, k, None, k, width - k)
        if stack:
            overwrite(top, lambda *at: rest.at(*at[:-1], picked(best, at), at[-1]))
            old = nests.copy(rest[..., 0, :])
            nests.scatter(
                rest,
                top.lengths,
                lambda *at: ((*at[:-1], picked(best, at), at[-1]), -old.at(*at), True),
            )
        else:
            row = _block(rest, _within(best, n - k), None, ZERO, width - k)
            overwrite(top, row.at)
            overwrite(row, lambda j: -rest.at(0, j))
        pivot = _divisor(each_of(tuple(stack), lambda *at: top.at(*at, 0)), may_be_singular)
        below = _block(work, k + 1, n - k - 1, k, None)
        ratios = tabulate(below.lengths, lambda *at: below.at(*at) / picked(pivot, at))
        corner = _block(work, k + 1, n - k - 1, k + 1, width - k - 1)
        overwrite(
            corner, lambda *at: corner.at(*at) - ratios.at(*at[:-1]) * top.at(*at[:-2], at[-1] + 1)
        )

    if _is_large(work):
        _in_blocks(n, lambda at, rows: _eliminate_block(work, upper, at, rows, may_be_singular))
    else:
        repeat(n, step)
    return upper


def _eliminate_block(
    work: Array, upper: Array, first: Index, rows: Index, may_be_singular: bool
) -> None:
    """Its columns are worked on as the rows of a panel, which ends up with the ratios."""
    (n, width), after = work.lengths, first + rows
    panel = nests.copy(_block(work, first, n - first, first, rows).mT)

    def beyond(a: Array, row: Index, count: Index | None = None) -> Array:
        return _block(a, row, count, after, width - after)

    def step(j: Index) -> None:
        k = first + j
        best = _within(_largest(_block(panel, j, None, j, n - k)), n - k)
        swapped = _block(panel, ZERO, rows, j + best, None)
        top = nests.copy(swapped)
        overwrite(swapped, lambda i: -panel.at(i, j))
        overwrite(_block(upper, k, None, k, rows - j), _part(top, j, rows - j).at)
        row, above = beyond(work, k + best), beyond(upper, first, j)
        known = nests.reduce(np.add, row.lengths, (j,), lambda c, i: top.at(i) * above.at(i, c))
        overwrite(beyond(upper, k), lambda c: row.at(c) - known.at(c))
        overwrite(row, lambda c: -beyond(work, k).at(c))

        pivot = _divisor(top.at(j), may_be_singular)
        ratios, later = _block(panel, j, None, j + 1, n - k - 1), _part(top, j + 1, rows - j - 1)
        overwrite(ratios, lambda i: ratios.at(i) / pivot)
        corner = _block(panel, j + 1, rows - j - 1, j + 1, n - k - 1)
        overwrite(corner, lambda c, i: corner.at(c, i) - later.at(c) * ratios.at(i))

    repeat(rows, step)
    rest = beyond(work, after, n - after)
    known = _block(panel, ZERO, rows, rows, n - after).mT @ beyond(upper, first, rows)
    overwrite(rest, lambda *at: rest.at(*at) - known.at(*at))


def _solved(a: Array, b: Array) -> Any:
    """For the columns of matrices `b`."""
    wide, dtype = _dtypes(a, b)
    n, count = a.lengths[-1], b.lengths[-1]
    check_equal(n, b.lengths[-2], "solve: the matrix and the right-hand side are not aligned")
    stack = views.broadcast_shape(a.lengths[:-2], b.lengths[:-2])
    work = Array(views.allocate((*stack, n, n + count), wide))
    for part, start, width in ((a, ZERO, n), (b, n, count)):
        overwrite(_block(work, ZERO, n, start, width), stretched(part, (*stack, n, width)).at)
    x = Array(views.allocate((*stack, n, count), wide))

    def substitute(done: Index, end: Index, sides: Array) -> None:
        """`sides` are the right-hand sides up to row `end`, less what the rows from there give."""
        k = end - 1 - done
        row, later = _block(upper, k, None, k + 1, done), _block(x, k + 1, done, ZERO, count)
        known = nests.reduce(
            np.add,
            (*stack, count),
            (done,),
            lambda *at: row.at(*at[:-2], at[-1]) * later.at(*at[:-2], at[-1], at[-2]),
        )
        right = _block(sides, sides.lengths[-2] - 1 - done, None, ZERO, count)
        overwrite(
            _block(x, k, None, ZERO, count),
            lambda *at: (right.at(*at) - known.at(*at)) / upper.at(*at[:-1], k, k),
        )

    def substitute_block(solved: Index, rows: Index) -> None:
        end = n - solved
        known = matmul(
            _block(upper, end - rows, rows, end, solved), _block(x, end, solved, ZERO, count)
        )
        sides = _block(upper, end - rows, rows, n, count) - known
        repeat(rows, lambda done: substitute(done, end, sides))

    with inexact(FACTORISATION):
        upper = _eliminated(work)
        if _is_large(work):
            _in_blocks(n, substitute_block)
        else:
            repeat(n, lambda done: substitute(done, n, _block(upper, ZERO, n, n, count)))
    return x.astype(dtype, copy=False)


@implements(np.linalg.solve)
def solve(a: Operand, b: Operand) -> Any:
    a, b = square(a), as_array(b)
    if not b.ndim:
        raise ValueError("solve: the right-hand side does not have enough dimensions")
    return _solved(a, b) if b.ndim > 1 else _solved(a, b[:, None])[..., 0]


def identity_like(a: Array) -> Array:
    result: Array = tabulate(a.lengths, lambda *at: at[-1] == at[-2], a.dtype)
    return result


@implements(np.linalg.inv)
def inv(a: Operand) -> Any:
    a = square(a)
    return _solved(a, identity_like(a))


def _sign_and_logarithm(a: Array) -> tuple[Any, Any]:
    upper = _eliminated(nests.copy(a, _dtypes(a)[0]), may_be_singular=True)
    diagonal = tabulate(a.lengths[:-1], lambda *at: upper.at(*at, at[-1]))
    sizes = abs(diagonal)
    signs = np.where(sizes == 0, 0, divided(diagonal, sizes))
    return signs.prod(-1) + 0, np.log(sizes).sum(-1)


@implements(np.linalg.slogdet)
def slogdet(a: Operand) -> Any:
    a = square(a)
    dtype = _dtypes(a)[1]
    with inexact(FACTORISATION):
        sign, logarithm = _sign_and_logarithm(a)
    return _SlogdetResult(sign.astype(dtype), logarithm.astype(np.finfo(dtype).dtype))


@implements(np.linalg.det)
def det(a: Operand) -> Any:
    """By logarithms, as in NumPy, so that no partial product overflows."""
    a = square(a)
    with inexact(FACTORISATION):
        sign, logarithm = _sign_and_logarithm(a)
        return (sign * np.exp(logarithm)).astype(_dtypes(a)[1], copy=False)


@implements(np.linalg.cholesky)
def cholesky(a: Operand, /, *, upper: bool = False) -> Any:
    """The factor is worked out as its upper triangle, whose rows are in order in memory."""
    a = square(a) if upper else square(a).mT
    (wide, dtype), (*stack, _, n) = _dtypes(a), a.lengths
    factor = tabulate(a.lengths, lambda *_: 0, wide)

    def step(j: Index, first: Index, corner: Array) -> None:
        """`corner` is the matrix from row and column `first`, less what the rows above give."""
        k = first + j
        above, given = _block(factor, first, j, k, n - k), _block(corner, j, None, j, n - k)
        known = nests.reduce(
            np.add,
            given.lengths,
            (j,),
            lambda *at: above.mT.at(*at) * conjugated(above.at(*at[:-2], at[-1], 0)),
        )

        def rest(*at: Any) -> Any:
            return scalars.cast(given.at(*at), wide) - known.at(*at)

        pivot = each_of(tuple(stack), lambda *at: rest(*at, 0).real)
        require_never(pivot <= 0, "Matrix is not positive definite", LinAlgError)
        root = np.sqrt(pivot)

        def element(*at: Any) -> Any:
            return np.where(at[-1] == 0, picked(root, at), divided(rest(*at), picked(root, at)))

        overwrite(_block(factor, k, None, k, n - k), element)

    def block(first: Index, rows: Index) -> None:
        above = _block(factor, ZERO, first, first, n - first)
        known = conjugated(_block(above, ZERO, first, ZERO, rows)).mT @ above
        corner = _block(a, first, rows, first, n - first) - known
        repeat(rows, lambda j: step(j, first, corner))

    with inexact(FACTORISATION):
        if _is_large(a):
            _in_blocks(n, block)
        else:
            repeat(n, lambda k: step(k, ZERO, a))
    return factor.astype(dtype, copy=False) if upper else nests.copy(factor.mT, dtype)


@implements(np.linalg.matrix_power, views=True)
def matrix_power(a: Operand, n: Operand) -> Any:
    a, exponent = square(a), as_index(n)
    if exponent.constant is not None:
        return _written_power(inv(a) if exponent.constant < 0 else a, abs(exponent.constant))
    is_negative = facts().negative(exponent)
    if a.dtype.char in "fdFD":
        a = choose(boolean(is_negative), lambda: inv(a), lambda: a)
    else:
        check(is_negative, LimitError, f"the inverse of {a.dtype} has another dtype: use astype")
    return _by_squaring(a, abs(scalars.cast(integer(exponent), np.int64)))


def _written_power(a: Any, n: int) -> Any:
    if n > 4:
        return _by_squaring(a, np.int64(n))
    if n < 2:
        return a if n else identity_like(a)
    root = _written_power(a, n // 2)
    return root @ root @ a if n % 2 else root @ root


@compiled
def _by_squaring(a: Any, n: Any) -> Any:
    # The identity is no factor, since its zeros would turn an infinity into NaN.
    result, is_first = identity_like(a), True
    while n:
        if n & 1:
            result, is_first = a if is_first else result @ a, False
        n >>= 1
        if n:
            a = a @ a
    return result
