"""The checks of a call that need the user's own function, which a package's driver has not."""

import copy
import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhw.api.design import ChainDesign, Design
from streamhw.api.program import ProgramDesign
from streamhw.compiler.interface.prototype import GraphPrototype
from streamhw.frontend import Kernel
from streamhw.frontend.exceptions import arithmetic_signals
from streamhw.ir.interpret import failure
from streamhw.runtime.backend import Backend
from streamhw.runtime.calls import PYTHON_NUMBERS, Kind, Operand, as_declared, overlap
from streamhw.runtime.commands import Call, ListBuilder, buffer_named
from streamhw.runtime.memory import DeviceArray
from streamhw.runtime.program import ProgramDriver, number_type
from streamhw.util.errors import InputError

_MOST_PATTERNS = 4096


def run_numpy(kernel: Kernel, arrays: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        return kernel.results_for([copy.copy(array)[()] for array in arrays])


class CheckedPrototype(GraphPrototype):
    """The function judges Python numbers and overlaps, unless the data is on the device."""

    def __init__(self, design: Design, description: dict[str, Any]) -> None:
        super().__init__(design.plan.graph, description)
        self._check = design.arguments

    def bound(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        is_resident = any(isinstance(each, DeviceArray) for each in (*args, *kwargs.values()))
        if is_resident and self.description["interface"] == "dma":
            return super().bound(args, kwargs)
        return self._check.bound(args, kwargs)


class CheckedProgramDriver(ProgramDriver):
    """Has the function's own defaults and errors, and lets it judge numbers of other types."""

    def __init__(
        self, design: ProgramDesign, description: dict[str, Any], backend: Backend
    ) -> None:
        super().__init__(description, backend)
        self._plan, self._trace = design.plan, design.trace
        self.__signature__ = self._trace.signature
        self.given, self.returned = self._trace.arguments, self._trace.returned
        self._harmless: set[Hashable] = set()

    def failure(self, among: str, number: int) -> Exception:
        plan = self._plan
        return failure((plan.checks if among == "checks" else plan.program.preconditions)[number])

    def _checked(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        given, kernel = super()._checked(args, kwargs), self.description["kernel"]
        firsts: dict[int, str] = {}
        repeats: dict[str, str] = {}
        for each in self.program["arguments"]:
            name = each["name"]
            if "shape" in each and firsts.setdefault(id(given[name]), name) != name:
                repeats[name] = firsts[id(given[name])]
            if each.get("is_updated") and any(
                overlap(given[name], a) for a in self._trace.captured
            ):
                raise InputError(
                    f"{kernel} changes {name} in place, and also reads that memory as a global or "
                    f"captured array: pass {name}.copy()"
                )
        if repeats and (pattern := tuple(repeats.items())) not in self._harmless:
            if self._trace.tells_apart(repeats):
                name, first = pattern[0]
                raise InputError(
                    f"{kernel} may compute something else where {name} is the same array as "
                    f"{first}, unlike the hardware: pass {name}.copy()"
                )
            self._harmless.add(pattern)
        return given

    def _is_built_in(self, found: Any, built: Any) -> bool:
        return self._trace.is_built_in(found, built)

    def _converted(self, given: dict[str, Any]) -> dict[str, Any]:
        numbers = {}
        for each in self.program["arguments"]:
            found = given[each["name"]]
            is_number = type(found) in PYTHON_NUMBERS or isinstance(found, np.generic)
            if "shape" not in each and is_number and type(found) is not number_type(each):
                numbers[each["name"]] = _as_type(found, number_type(each))
        if not numbers or any(each is None for each in numbers.values()):
            return given
        # Shapes decide what is broadcast, and types what is promoted.
        kinds = (
            (type(e), getattr(e, "dtype", ""), getattr(e, "shape", ())) for e in given.values()
        )
        pattern = (*kinds, *(np.asarray(given[name]).tobytes() for name in numbers))
        if pattern not in self._harmless:
            if not self._trace.does_the_same(given, given | numbers):
                return given
            if len(self._harmless) >= _MOST_PATTERNS:
                self._harmless.clear()
            self._harmless.add(pattern)
        return given | numbers


def _as_type(number: Any, kind: type) -> Any:
    """None where the conversion would raise or warn."""
    if np.asarray(number).dtype.kind not in "biufV" + "c" * (np.dtype(kind).kind == "c"):
        return None
    try:
        with np.errstate(all="raise"):
            return kind(number)
    except (ArithmeticError, TypeError, ValueError):
        return None


class CheckedListBuilder(ListBuilder):
    """Knows each kernel as itself. Should a check need data, NumPy runs the calls before it.

    `harmless` outlives the list, and has the patterns of calls that passed with no data.
    """

    def __init__(
        self, design: ChainDesign, buffers: Mapping[str, DeviceArray], harmless: set[Hashable]
    ) -> None:
        super().__init__(design.kernel_set.members, buffers)
        self._design = design
        self._harmless = set() if arithmetic_signals() else harmless
        #: The calls that NumPy has yet to run, and what it has made.
        self._behind: list[tuple[int, Sequence[str], Mapping[str, Any], int]] = []
        self._arrays: dict[str, NDArray[Any]] = {}

    def _number_of(self, kernel: Any) -> int | None:
        known = (each if each.built_in is None else each.function for each in self._design.kernels)
        return next((number for number, each in enumerate(known) if each == kernel), None)

    def _defaults(self, kernel: int) -> dict[str, Any]:
        parameters = self._design.kernels[kernel].signature.parameters.values()
        return {each.name: each.default for each in parameters if each.default is not each.empty}

    def _check(self, kernel: int, call: Call, arguments: Mapping[str, Any], length: int) -> None:
        if (pattern := (kernel, *_pattern(arguments))) not in self._harmless:
            if len(self._harmless) >= _MOST_PATTERNS:
                self._harmless.clear()
            needed: list[bool] = []

            def with_data() -> dict[str, Any]:
                needed.append(True)
                return self._with_data(kernel, arguments, length)

            self._design.arguments[kernel].check_named(arguments, with_data)
            if not needed:
                self._harmless.add(pattern)
        self._behind.append((kernel, call.results, arguments, length))

    def _with_data(self, kernel: int, arguments: Mapping[str, Any], length: int) -> dict[str, Any]:
        for earlier, results, given, items in self._behind:
            declared = self._members[earlier].arguments
            arrays = [as_declared(a, self._data(a, given[a.name], items)) for a in declared]
            made = run_numpy(self._design.kernels[earlier], arrays)
            self._arrays.update(zip(results, made, strict=True))
        self._behind.clear()
        declared = self._members[kernel].arguments
        return {each.name: self._data(each, arguments[each.name], length) for each in declared}

    def _data(self, argument: Operand, given: Any, length: int) -> Any:
        if given is None:
            return np.zeros((length, *argument.shape), argument.dtype)
        if not isinstance(given, str):
            return given
        if given in self._arrays:
            return self._arrays[given].copy()[()]
        return buffer_named(self._buffers, given).host.copy()[()]


class DatalessListBuilder(CheckedListBuilder):
    """For a list that is only modelled. It reads no data, and a `Param` may be left out.

    A stream that has no buffer has `items` items.
    """

    def __init__(
        self, design: ChainDesign, buffers: Mapping[str, DeviceArray], items: int | None
    ) -> None:
        self._assumed, self._items = dict(buffers), items
        super().__init__(design, self._assumed, set())

    def _defaults(self, kernel: int) -> dict[str, Any]:
        params = dict.fromkeys(each.name for each in self._members[kernel].params)
        return super()._defaults(kernel) | params

    def _check(self, kernel: int, call: Call, arguments: Mapping[str, Any], length: int) -> None:
        pass

    def _stream(self, stream: Operand, kind: Kind, name: Any) -> Any:
        if self._items is not None and isinstance(name, str) and name not in self._assumed:
            self._assumed[name] = DeviceArray(kind.dtype, (self._items, *kind.shape), None)
        return super()._stream(stream, kind, name)

    def _param(self, param: Operand, given: Any) -> NDArray[Any] | int:
        return super()._param(param, given) if isinstance(given, str) else np.zeros(0)


def _pattern(arguments: Mapping[str, Any]) -> list[Any]:
    """All that a check without data sees: names, Python numbers, types, and which are the same."""
    firsts: dict[Hashable, str] = {}
    return [
        (name, repr(each))
        if type(each) in PYTHON_NUMBERS
        else (
            name,
            type(each),
            firsts.setdefault(each if isinstance(each, str) else id(each), name),
        )
        for name, each in arguments.items()
    ]
