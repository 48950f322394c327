"""What a user declares: a kernel, its arguments, and its default build options."""

import functools
import inspect
import math
import operator
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from streamhw.frontend.context import MAX_ELEMENTS, first_line
from streamhw.operators.scalars import scalar_type
from streamhw.util import hooks
from streamhw.util.errors import KernelError, SourceLine

Decorated = TypeVar("Decorated", bound=Callable[..., Any])


@dataclass(init=False)
class Declaration:
    """One argument of a kernel."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    spread: int | None
    sample: tuple[float, float] | None

    def __init__(
        self,
        dtype: DTypeLike,
        shape: int | tuple[int, ...] = (),
        *,
        spread: int | None = None,
        sample: tuple[float, float] | None = None,
    ) -> None:
        source = _calling_line()
        self.dtype = _checked_dtype(dtype, source)
        self.shape = _checked_shape(shape, source)
        self.spread = None if spread is None else _checked_axis(spread, self.shape, source)
        self.sample = None if sample is None else _checked_range(sample, source)

    def shape_for(self, items: Any) -> tuple[Any, ...]:
        """Of the argument, in a call on so many items."""
        return (items, *self.shape) if isinstance(self, Stream) else self.shape

    @property
    def shape_text(self) -> str:
        return str(self.shape_for("n")).replace("'", "")


class Stream(Declaration):
    """An array of shape `(n, *shape)`, whose n items arrive one after another.

    `spread` names an axis of `shape` to share out over FCAs. `sample` is the range, both ends
    included, of ordinary test values.

    >>> import numpy as np, streamhw
    >>> points = streamhw.Stream(np.float32, shape=3)  # An (n, 3) array.
    >>> points.dtype, points.shape
    (dtype('float32'), (3,))
    """


class Param(Declaration):
    """An array of shape `shape` that holds for a whole call. Its options are a `Stream`'s.

    >>> import numpy as np, streamhw
    >>> @streamhw.kernel(x=streamhw.Stream(np.int32), table=streamhw.Param(np.int32, shape=4))
    ... def look_up(x, table):
    ...     return table[x % 4]
    >>> look_up(np.int32([1, 6]), np.int32([0, 10, 20, 30])).tolist()
    [10, 20]
    """


def _calling_line() -> SourceLine:
    frame = sys._getframe(2)
    return SourceLine(frame.f_code.co_filename, frame.f_lineno)


def _checked_dtype(dtype: DTypeLike, source: SourceLine) -> np.dtype[Any]:
    try:
        checked = np.dtype(dtype)
        scalar_type(checked)
    except (TypeError, ValueError) as error:
        raise KernelError(
            str(error), source, "declare a bool, an integer, or a float or complex of 64-bit parts"
        ) from None
    if not checked.isnative:
        raise KernelError(f"{checked} has a foreign byte order", source, f"declare {checked.name}")
    return checked


def _checked_shape(shape: Any, source: SourceLine) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
    except TypeError:
        sizes = (0,)
    if any(size < 1 for size in sizes):
        raise KernelError(
            f"shape {shape!r} is not a tuple of positive integers",
            source,
            "give the shape of one item, without the stream axis: shape=(3,) for an (n, 3) array",
        )
    if math.prod(sizes) > MAX_ELEMENTS:
        raise KernelError(
            f"shape {sizes} is past the limit of {MAX_ELEMENTS:,} elements",
            source,
            "stream the data in smaller items",
        )
    return sizes


def _checked_axis(axis: Any, shape: tuple[int, ...], source: SourceLine) -> int:
    if not isinstance(axis, int | np.integer) or not -len(shape) <= axis < len(shape):
        raise KernelError(
            f"spread={axis!r} is not an axis of shape {shape}",
            source,
            "count the axes of one item from 0, without the stream axis",
        )
    return int(axis) % len(shape)


def _checked_range(sample: Any, source: SourceLine) -> tuple[float, float]:
    try:
        low, high = sample
        if math.isfinite(low) and math.isfinite(high) and low <= high:
            return low, high
    except (TypeError, ValueError):
        pass
    raise KernelError(f"sample={sample!r} is not a range", source, "write sample=(low, high)")


class Kernel:
    """A NumPy function with declared arguments. Calling it runs the function as it is.

    `kernel` makes one, and `build` turns it into hardware.

    >>> import numpy as np, streamhw
    >>> total = streamhw.kernel(x=streamhw.Stream(np.int32))(lambda x: x.sum())
    >>> isinstance(total, streamhw.Kernel), list(total.arguments)
    (True, ['x'])
    >>> int(total(np.int32([1, 2, 3])))
    6
    """

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: dict[str, Declaration],
        source: SourceLine,
        built_in: Mapping[str, Any] | None = None,
    ) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        name = getattr(function, "__name__", "")
        self.name = name if name.isidentifier() else "kernel"
        self.source = source
        self.signature = inspect.signature(function)
        #: Where a plain function's inputs gave the declarations, the values of its other arguments.
        self.built_in = built_in
        self.arguments = self._in_signature_order(arguments)
        self.defaults: dict[str, Any] = dict(getattr(function, "defaults", {}))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if hooks.current is None:
            return self.function(*args, **kwargs)
        return hooks.current.kernel_call(self, self.function, args, kwargs)

    def __reduce__(self) -> str:
        """Pickled by name, like the function that it replaces."""
        return self.function.__qualname__

    def __repr__(self) -> str:
        return f"<kernel {self.name}({', '.join(self.arguments)})>"

    def bound(self, values: list[Any]) -> inspect.BoundArguments:
        """The call with these values, one for each declared argument."""
        call = self.signature.bind_partial()
        call.arguments.update(zip(self.arguments, values, strict=True), **self.built_in or {})
        call.apply_defaults()
        return call

    def results_for(self, values: list[Any]) -> list[np.ndarray]:
        """Runs the function as plain NumPy, and gives each of its results as an array."""
        call = self.bound(values)
        with hooks.pause_recording():
            returned = self.function(*call.args, **call.kwargs)
        several = isinstance(returned, tuple | list)
        return [np.asarray(each) for each in (returned if several else [returned])]

    def _in_signature_order(self, arguments: dict[str, Declaration]) -> dict[str, Declaration]:
        parameters = {
            name: parameter
            for name, parameter in self.signature.parameters.items()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        }
        for name, declaration in arguments.items():
            if name not in parameters:
                raise KernelError(
                    f"{self.name} has no argument {name!r}",
                    self.source,
                    f"declare its arguments ({', '.join(parameters)}); "
                    "build options go in @streamhw.defaults(...)",
                )
            if not isinstance(declaration, Declaration):
                raise KernelError(
                    f"{name} is declared as {declaration!r}",
                    self.source,
                    f"write {name}=Stream(dtype, shape) or {name}=Param(dtype, shape)",
                )
        for name, parameter in parameters.items():
            if (
                name not in {**arguments, **(self.built_in or {})}
                and parameter.default is parameter.empty
            ):
                raise KernelError(
                    f"argument {name!r} of {self.name} is not declared",
                    self.source,
                    f"add {name}=Stream(dtype, shape) or {name}=Param(dtype, shape)",
                )
        if not any(isinstance(declaration, Stream) for declaration in arguments.values()):
            raise KernelError(
                f"{self.name} has no stream", self.source, "declare an argument as Stream(dtype)"
            )
        ways = {d.shape[d.spread] for d in arguments.values() if d.spread is not None}
        if len(ways) > 1:
            raise KernelError(
                f"the spread axes have different sizes: {sorted(ways)}",
                self.source,
                "spread the same axis of the problem in every argument that has it",
            )
        return {name: arguments[name] for name in parameters if name in arguments}


def kernel(*misplaced: object, **arguments: Declaration) -> Callable[[Callable[..., Any]], Kernel]:
    """Declares each argument of a NumPy function as a `Stream` or a `Param`.

    >>> import numpy as np, streamhw
    >>> from streamhw import Param, Stream
    >>> @streamhw.kernel(a=Param(np.float32), x=Stream(np.float32), y=Stream(np.float32))
    ... def saxpy(a, x, y):
    ...     return a * x + y
    >>> saxpy(2.5, np.float32([1, 2]), np.float32([10, 20])).tolist()
    [12.5, 25.0]
    """
    here = _calling_line()
    if misplaced:
        raise KernelError(
            "a kernel's arguments are declared by name",
            here,
            "write @streamhw.kernel(x=Stream(np.float32), a=Param(np.float32))",
        )

    def declare(function: Callable[..., Any]) -> Kernel:
        source = first_line(inspect.unwrap(function)) or here
        try:
            return Kernel(function, arguments, source)
        except (TypeError, ValueError):
            raise KernelError(
                f"{function!r} is not a Python function", here, "wrap it in a def"
            ) from None

    return declare


def defaults(
    *,
    fcas: int | None = None,
    fold: int | Literal["auto"] | None = None,
    device: str | PathLike[str] | None = None,
    board: str | PathLike[str] | None = None,
    mhz: float | None = None,
    format: DTypeLike | None = None,
    flush_subnormals: bool | None = None,
    fuse: bool | None = None,
    primitives: bool | None = None,
    dsps_per_multiplier: int | None = None,
    stages: int | None = None,
    schedule: str | None = None,
) -> Callable[[Decorated], Decorated]:
    """Gives a kernel or a function the options of `build` to use where the caller names none.

    >>> import numpy as np, streamhw
    >>> @streamhw.defaults(fcas=4, fold=2)
    ... @streamhw.kernel(x=streamhw.Stream(np.int16))
    ... def squares(x):
    ...     return x * x
    >>> accelerator = streamhw.build(squares, fold=1)
    >>> accelerator.fcas, accelerator.fold
    (4, 1)
    """
    options = {name: value for name, value in locals().items() if value is not None}

    def attach(target: Any) -> Any:
        target.defaults = {**getattr(target, "defaults", {}), **options}
        return target

    return attach
