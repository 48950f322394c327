"""A kernel as a program: its declarations stand for the inputs that a plain function is given."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from streamhw.frontend.declarations import Kernel, Stream
from streamhw.frontend.program.dry_run import first_accepted
from streamhw.frontend.program.tracing import Trace, trace_declared
from streamhw.ir.bounds.runs import Budget
from streamhw.ir.program import statements as s
from streamhw.ir.samples import Range, ordinary_values
from streamhw.util.errors import InputError, KernelError

#: The items that it is tuned and estimated for, and that checks start from; and their most bytes.
_TUNED, _SMALL = (1_000_000, 32 << 20), (1000, 64 << 10)
_MOST_BYTES = 1 << 30
_LENGTH_SEARCH = 1 << 16
#: Tried in turn where no `sample=` is given: the range of integers, which may be indices or
#: counts, that of floats, and whether tables are sorted and matrices positive definite.
_STYLES: list[tuple[Range, Range, bool]] = [
    (whole, real, is_structured)
    for real in (None, (0.05, 0.95))
    for is_structured in (False, True)
    for whole in ((0, 100), (1, 7), (0, 1), (1, 1))
]
_TRIAL_ITEMS, _TRIAL = 24, Budget(points=50_000, operations=4_000)


class DeclaredInputs:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        streams = (each for each in kernel.arguments.values() if isinstance(each, Stream))
        self._item_bytes = sum(math.prod(each.shape) * each.dtype.itemsize for each in streams)
        self.tuned_items = self._items(*_TUNED)

    @cached_property
    def trace(self) -> Trace:
        trace = trace_declared(self._kernel, self.tuned_items)
        if not (trace.program.results or any(b.is_argument for b in trace.program.written)):
            raise KernelError(
                "the kernel returns nothing", self._kernel.source, "return an array or a tuple"
            )
        return trace

    def small(self, seed: int = 0) -> dict[str, Any]:
        return self.drawn(self._items(*_SMALL), seed)

    def drawn(self, items: int, seed: int = 0) -> dict[str, Any]:
        """With at least so many items."""
        if items * self._item_bytes > _MOST_BYTES:
            raise InputError(
                f"{self._kernel.name} is built as a program, which is run on data: "
                f"give a size of at most {_MOST_BYTES // self._item_bytes:,}"
            )
        return self._draw(items, self._style, seed)

    def _items(self, wanted: int, most_bytes: int) -> int:
        return min(wanted, max(most_bytes // self._item_bytes, 8))

    @cached_property
    def _style(self) -> tuple[Range, Range, bool]:
        """The first on which it ends without an error."""
        items = min(_TRIAL_ITEMS, self._items(*_SMALL))
        for style in _STYLES:
            if first_accepted(self.trace.program, [self._draw(items, style, 0)], _TRIAL):
                return style
        return _STYLES[1]

    def _draw(self, items: int, style: tuple[Range, Range, bool], seed: int) -> dict[str, Any]:
        (whole, real, is_structured), items = style, self.allowed(items)
        random, drawn = np.random.default_rng(seed), {}
        for name, each in self._kernel.arguments.items():
            range_ = each.sample or {"i": whole, "u": whole, "b": None}.get(each.dtype.kind, real)
            values = ordinary_values(each.dtype, each.shape_for(items), range_, random)
            if is_structured and each.shape and not isinstance(each, Stream):
                is_square = each.shape[1:] == each.shape[:1] and each.dtype.kind == "f"
                is_matrix = is_square and not each.sample
                values = values @ values.T + np.eye(len(values)) if is_matrix else np.sort(values)
            drawn[name] = np.asarray(values, each.dtype)[()]
        return drawn

    def allowed(self, items: int) -> int:
        """The first length from this one on that the kernel takes."""
        program, lengths = self.trace.program, np.arange(items, items + _LENGTH_SEARCH)
        values: dict[Any, Any] = {}
        for name, each in program.arguments.items():
            if isinstance(each, s.ArrayData):
                shape = self._kernel.arguments[name].shape_for(lengths)
                values.update(zip((n.atom for n in each.layout.shape), shape, strict=True))
        is_allowed = np.ones(len(lengths), bool)
        for check in program.preconditions:
            failed = s.index_of(check.failed)
            if failed is not None and failed.variables <= values.keys():
                with np.errstate(all="ignore"):
                    is_allowed &= failed.evaluated(values) == 0
            if not is_allowed.any():
                raise KernelError(
                    f"the kernel would fail on every long stream: {check.message}",
                    check.source,
                    "check the shapes along the stream, and choose between elements with np.where",
                )
        return int(lengths[is_allowed.argmax()])
