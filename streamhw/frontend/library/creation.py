"""New arrays, conversions and inquiries."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from streamhw.frontend import builder, layout, lengths, views
from streamhw.frontend.context import refuse
from streamhw.frontend.domains import Domain, length_node
from streamhw.frontend.registry import implements
from streamhw.frontend.tracer import (
    Operand,
    Size,
    Tracer,
    as_array,
    as_length,
    is_python_data,
    require_never,
    require_scalars_fit,
    size_of,
    value_of,
    wrap,
)
from streamhw.frontend.values import Value, cast, common_dtype, require_own_bytes, type_of


def dimension(size: Any) -> int | Domain:
    if isinstance(size, Size):
        if size.domain is not None:
            return size.domain
        if size.value.length is not None:
            return Domain.of_length(size.value.length)
    return int(size.__index__())


def dimensions(shape: Any) -> list[int | Domain]:
    return [dimension(size) for size in sizes_in(shape)]


def sizes_in(shape: Any) -> list[Any]:
    return list(shape) if isinstance(shape, list | tuple) or np.ndim(shape) else [shape]


@implements(np.full)
def full(shape: Any, fill_value: Operand, dtype: DTypeLike | None = None, order: str = "C") -> Any:
    fill = value_of(fill_value)
    fill = cast(fill, fill.dtype if dtype is None else dtype)
    return Tracer(layout.filled(fill, dimensions(shape)), contiguous=order == "C")


@implements(np.full_like)
def full_like(
    a: Operand,
    fill_value: Operand,
    dtype: DTypeLike | None = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
) -> Any:
    a = as_array(a)
    if order == "K" and (a.contiguous or a.ndim < 2):
        order = "C"
    return full(
        a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype, order
    )


def _define_filled(plain: Any, like: Any, fill: int) -> None:
    @implements(plain)
    def new(shape: Any, dtype: DTypeLike | None = None, order: str = "C") -> Any:
        return full(shape, fill, float if dtype is None else dtype, order)

    @implements(like)
    def new_like(
        a: Operand,
        dtype: DTypeLike | None = None,
        order: str = "K",
        subok: bool = True,
        shape: Any = None,
    ) -> Any:
        return full_like(a, fill, dtype, order, subok, shape)


_define_filled(np.zeros, np.zeros_like, 0)
_define_filled(np.ones, np.ones_like, 1)
_define_filled(np.empty, np.empty_like, 0)


@implements(np.arange)
def arange(start: Any = 0, stop: Any = None, step: Any = 1, dtype: DTypeLike | None = None) -> Any:
    if stop is None:
        start, stop = 0, start
    first, end = as_length(start), as_length(stop)
    whole_step = isinstance(step, int | np.integer) and step != 0
    if (
        whole_step
        and step == 1
        and first
        and first.constant == 0
        and isinstance(stop, Size)
        and stop.domain
    ):
        domain = stop.domain
    elif whole_step and first and end:
        domain = Domain.of_length(lengths.larger((first - end) // int(step) * -1, 0))
    else:
        refuse(
            "np.arange needs whole numbers that are constants or follow from len(x)",
            "scale a count instead: start + step * np.arange(len(x))",
        )
    node = domain.index()
    if step != 1:
        node = builder.apply("mul", node, builder.literal(step))
    if first.constant != 0:
        node = builder.apply("add", node, length_node(first))
    return cast(Value(np.dtype(np.int64), (node,), 0, domain), np.int64 if dtype is None else dtype)


@implements(np.array, views=True)
def array(
    object: Operand,
    dtype: DTypeLike | None = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Any:
    if is_python_data(object) and dtype is not None:
        require_scalars_fit(object, np.dtype(dtype))
    if isinstance(object, list | tuple) and dtype is not None:
        object = [array(row, dtype) for row in object]
    value = value_of(object)
    dtype = value.dtype if dtype is None else np.dtype(dtype)
    if not isinstance(object, Tracer) or object.scalar or copy or dtype != value.dtype:
        was_contiguous = getattr(object, "contiguous", False) and order != "F"
        object = Tracer(cast(value, dtype), contiguous=order == "C" or was_contiguous)
    elif order == "F" or (order == "C" and not object.contiguous):
        object = object.may_alias(value)
    return object[(None,) * (ndmin - value.ndim)] if ndmin > value.ndim else object


@implements(np.asarray, np.asanyarray, views=True)
def asarray(
    a: Operand,
    dtype: DTypeLike | None = None,
    order: str | None = None,
    *,
    copy: bool | None = None,
) -> Any:
    return array(a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray, views=True)
def ascontiguousarray(a: Operand, dtype: DTypeLike | None = None) -> Any:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.copy)
def copy(a: Operand, order: str = "K") -> Any:
    return array(a, order=order)


@implements(np.ndarray.copy)
def copy_method(a: Tracer, order: str = "C") -> Any:
    return a if a.scalar else array(a, order=order)


@implements(np.astype, np.ndarray.astype, views=True)
def astype(
    x: Tracer, dtype: DTypeLike, order: str = "K", casting: Any = "unsafe", *, copy: bool = True
) -> Any:
    if not np.can_cast(x.dtype, dtype, casting):
        raise TypeError(f"cannot cast {x.dtype} to {np.dtype(dtype)} under the rule {casting!r}")
    result = array(x, dtype, copy=copy or None, order=order)
    return result[()] if x.scalar else result


@implements(np.generic)
def scalar_type(kind: type, x: Operand, /) -> Any:
    """`np.float32(x)` and its kin."""
    result = asarray(x, kind)
    return result if result.ndim else result[()]


@implements(np.ndarray.view)
def view(x: Tracer, dtype: DTypeLike | None = None) -> Any:
    value = x.value
    if dtype is not None:
        require_own_bytes(np.dtype(dtype))
    if dtype is None or np.dtype(dtype) == value.dtype:
        return x.through(contiguous=x.contiguous)
    new = np.dtype(dtype)
    if value.is_complex and new == np.finfo(value.dtype).dtype and value.ndim:
        parts = np.stack([x.real, x.imag], -1)
        return x.may_alias(
            layout.rearranged(value_of(parts), lambda a: a.reshape(*a.shape[:-2], -1))
        )
    if new.itemsize != value.dtype.itemsize or {"b", "c"} & {new.kind, value.dtype.kind}:
        refuse(
            f"a view of {value.dtype} as {new} is not supported",
            "view as a number of the same size, and take it apart with shifts; "
            "use .real and .imag for complex numbers, and astype for booleans",
        )
    bits = value.holding(builder.apply("bitcast", value.node, to=type_of(new)), dtype=new)
    return wrap(bits) if x.scalar else x.may_alias(bits)


@implements(np.vander)
def vander(x: Operand, N: int, increasing: bool = False) -> Any:
    column = as_array(x)[:, None].astype(np.promote_types(as_array(x).dtype, int))
    powers = np.concatenate([np.ones_like(column), column.repeat(N - 1, 1)], 1).cumprod(1)
    return powers if increasing else powers[:, ::-1]


@implements(np.ndarray.fill)
def fill(a: Tracer, value: Operand) -> None:
    require_scalars_fit(value, a.dtype)
    a.store(value)


@implements(np.copyto)
def copyto(dst: Tracer, src: Operand, casting: Any = "same_kind", where: Operand = True) -> None:
    dst.store(
        src if where is True else np.where(where, Tracer(cast(value_of(src), dst.dtype)), dst)
    )


@implements(np.real, views=True)
def real(val: Any) -> Any:
    return _component(val, 0) if val.value.is_complex else val


@implements(np.imag, views=True)
def imag(val: Any) -> Any:
    return _component(val, 1) if val.value.is_complex else np.zeros_like(val)[()]


def _component(z: Tracer, which: int) -> Any:
    part = z.through(views.Component(which))
    return part[()] if z.scalar else part


@implements(np.shape)
def shape(a: Operand) -> tuple[Any, ...]:
    value = value_of(a)
    sizes: list[Any] = list(value.shape)
    if value.domain and value.axis is not None:
        sizes[value.axis] = size_of(value.domain.size(), value.domain)
    return tuple(sizes)


@implements(np.size)
def size(a: Operand, axis: int | None = None) -> Any:
    sizes = shape(a)
    if axis is None:
        return sizes[0] if len(sizes) == 1 else math.prod(sizes)
    return sizes[normalize_axis_index(axis, len(sizes))]


@implements(np.ndim)
def ndim(a: Operand) -> int:
    return value_of(a).ndim


@implements(np.isscalar)
def isscalar(element: Any) -> bool:
    return isinstance(element, Tracer) and element.scalar


@implements(np.iterable)
def iterable(y: Operand) -> bool:
    return not isinstance(y, Tracer) or y.ndim > 0


@implements(np.iscomplexobj)
def iscomplexobj(x: Operand) -> bool:
    return value_of(x).is_complex


@implements(np.isrealobj)
def isrealobj(x: Operand) -> bool:
    return not iscomplexobj(x)


@implements(np.result_type)
def result_type(*things: Any) -> Any:
    def typed(thing: Any) -> Value:
        if isinstance(thing, Tracer | np.ndarray | np.generic | int | float | complex):
            return value_of(thing)
        return value_of(np.zeros((), thing))

    return common_dtype(*map(typed, things))


@implements(np.linspace)
def linspace(
    start: Operand,
    stop: Operand,
    num: Any = 50,
    endpoint: bool = True,
    *,
    dtype: DTypeLike | None = None,
) -> Any:
    ends = value_of(start), value_of(stop)
    if any(end.ndim for end in ends):
        refuse("np.linspace needs scalar ends here", "write start + step * np.arange(num)")
    working = np.result_type(common_dtype(*ends), 1.0)
    first, last = (as_array(cast(end, working)) for end in ends)
    counts = counting(num)
    steps = np.maximum(num - endpoint, 1).astype(working)
    width, ramp = last - first, counts.astype(working)
    points = np.where(width / steps == 0, ramp / steps * width, ramp * (width / steps)) + first
    if endpoint:
        points = np.where((counts == num - 1) & (counts > 0), last, points)
    if dtype is not None and np.issubdtype(dtype, np.integer):
        points = np.floor(points)
    return points.astype(working if dtype is None else dtype)


implements(math.prod, module=__name__)(math.prod)


def counting(size: Any) -> Any:
    """`np.arange(size)`, for a size that may be the stream's."""
    return as_array(arange(size) if isinstance(size, Size) else np.arange(size))


def lying(vector: Any, axis: int, ndim: int) -> Any:
    """Along one of several axes."""
    return vector[tuple(slice(None) if k == axis else None for k in range(ndim))]


@implements(np.meshgrid, shared=True)
def meshgrid(
    *xi: Operand, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Any, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError("indexing must be 'xy' or 'ij'")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and xi[1:] else range(len(xi))
    grids = [lying(as_array(x).reshape(-1), k, len(xi)) for x, k in zip(xi, axes, strict=True)]
    return tuple(
        g.copy() if copy else g for g in (grids if sparse else np.broadcast_arrays(*grids))
    )


@implements(np.indices)
def indices(dimensions: Any, dtype: DTypeLike = int, sparse: bool = False) -> Any:
    counts = [counting(size).astype(dtype) for size in dimensions]
    grids = meshgrid(*counts, sparse=sparse, indexing="ij")
    return grids if sparse else np.stack(grids)


@implements(np.unravel_index)
def unravel_index(indices: Operand, shape: Any) -> tuple[Any, ...]:
    rest, places = as_array(indices).astype(np.intp), []
    first, *others = sizes_in(shape)
    for size in reversed(others):
        rest, place = divmod(rest, size)
        places.append(place)
    require_never((rest < 0) | (rest >= first), "index is out of bounds for the shape")
    return rest, *reversed(places)
