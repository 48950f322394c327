"""Whether one call means to the kernel's function what it means to the graph.

The graph stands for calls with separate arrays of the declared dtypes. A Python number has
arithmetic and promotion of its own, and an update in place shows through an overlapping argument.
Such a call is taken only where that provably changes nothing.
"""

import contextlib
import functools
import warnings
from collections.abc import Callable, Hashable, Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from streamhw.errors import InputError, KernelError, SourceLine
from streamhw.frontend import wires
from streamhw.frontend.arrays import Array
from streamhw.frontend.declarations import Kernel
from streamhw.frontend.recording import Recording, current
from streamhw.frontend.tracing import variant
from streamhw.frontend.values import Value, cast, type_of
from streamhw.graph import nodes
from streamhw.graph.boundary import as_declared, checked_arguments
from streamhw.graph.graph import Graph, every_node
from streamhw.graph.narrow import narrow
from streamhw.graph.simplify import simplify

#: Each Python type, and the kinds of dtype that it stands for whatever its value.
_NUMBERS: dict[type, str] = {bool: "b", complex: "c", float: "fVc", int: "iufVc"}
_ANY_NUMBER = "any Python number"
#: For `np.shares_memory`, whose exact answer can take exponential time.
_OVERLAP_WORK: Any = 1 << 20

#: Arguments by name, each a Python number, or a Python type that stands for all its values.
Numbers = Mapping[str, Any]
Change = Callable[[dict[str, Array]], dict[str, Any]]
#: Whether a graph's results for some arguments lie within its error bounds of other results.
Agrees = Callable[[Graph, list[np.ndarray], list[np.ndarray]], bool]


class ArgumentCheck:
    """For one kernel and its graph. It remembers what it has proved."""

    def __init__(self, kernel: Kernel, graph: Graph) -> None:
        self.kernel, self._graph = kernel, graph
        self._ports = {port.name: port for port in graph.ports}
        self._updated = [result.updates for result in graph.results if result.updates]
        self._differences: dict[Hashable, SourceLine | None] = {}

    def bound(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], agrees: Agrees | None = None
    ) -> dict[str, Any]:
        """The declared arguments of a call, checked, in order.

        With `agrees`, an inexact kernel may differ from the plain call as far as it always may.
        """
        call = self.kernel.signature.bind(*args, **kwargs)
        if fixed := [name for name in call.arguments if name not in self._ports]:
            raise InputError(
                f"{fixed[0]} is not declared, so its default is built in: declare it as a Param"
            )
        call.apply_defaults()
        given = {name: call.arguments[name] for name in self._ports}
        self._check(given, agrees)
        return given

    def _check(self, given: Mapping[str, Any], agrees: Agrees | None) -> None:
        """Raises unless the graph gives what the plain call would."""
        arrays, _ = checked_arguments(self._graph, [given[name] for name in self._ports])
        declared = dict(zip(self._ports, arrays, strict=True))
        for name in self._updated:
            if any(_overlap(declared[name], array) for array in self._captured):
                raise InputError(
                    f"{self.kernel.source}: {self.kernel.name} changes {name} in place, and also "
                    f"reads that memory as a global or captured array: pass {name}.copy()"
                )
        self._require_scalars(given)
        doubt = self._about_overlap(declared) or self._about_numbers(given)
        signals = not {"raise", "call", "log"}.isdisjoint(np.geterr().values())
        if not (doubt or signals):
            return
        plain = self._plain_call(given)
        if isinstance(plain, FloatingPointError):
            raise plain
        if not doubt:
            return
        apart = {n: np.copy(a) if n in self._updated else a for n, a in declared.items()}
        with np.errstate(all="ignore"):
            expected = self._plain_call({name: array[()] for name, array in apart.items()})
        if _outline(plain) == _outline(expected):
            return
        if not (agrees and isinstance(plain, list) and agrees(self._graph, arrays, plain)):
            raise InputError(doubt)

    def check_named(self, given: Mapping[str, Any]) -> None:
        """For a call whose data are not at hand: a string names an array."""
        for name in self._updated:
            others = [n for n in self._ports if isinstance(given[n], str) and n != name]
            own = given[name]
            if isinstance(own, str) and (same := [n for n in others if given[n] == own]):
                if source := self._difference_when_shared(name, *same):
                    raise InputError(
                        f"{source}: {self.kernel.name} changes {name} in place, and reads the same "
                        f"buffer as {same[0]}: give one of them a copy under another name"
                    )
        self._require_scalars(given)
        if doubt := self._about_numbers(given):
            raise InputError(doubt)

    @functools.cached_property
    def safe_types(self) -> dict[str, list[type]]:
        """For each argument, the Python types whose every value may stand for it."""
        safe: dict[str, list[type]] = {name: [] for name in self._ports}
        taken: dict[str, Any] = {}
        for kind, dtypes in _NUMBERS.items():
            for name, port in self._ports.items():
                if port.is_stream or port.shape or port.dtype.kind not in dtypes:
                    continue
                cases = (False, True) if kind is bool else (kind,)
                if not any(self.difference(taken | {name: case}) for case in cases):
                    safe[name].append(kind)
                    taken.setdefault(name, cases[-1])
        return safe

    def takes_default(self, name: str) -> bool:
        """Whether an argument's default means the same in the declared dtype."""
        default = self.kernel.signature.parameters[name].default
        if type(default) not in _NUMBERS or type(default) in self.safe_types[name]:
            return True
        others = {n: kinds[0] for n, kinds in self.safe_types.items() if kinds and kinds != [bool]}
        defaults = {n: self.kernel.signature.parameters[n].default for n in self._ports}
        numbers = {n: number for n, number in defaults.items() if type(number) in _NUMBERS}
        try:
            return not self.difference(numbers) and not self.difference(others | {name: default})
        except InputError:  # Another default does not fit its dtype.
            return False

    def difference(self, numbers: Numbers) -> SourceLine | None:
        """A line that does other work with these Python numbers than with the declared dtypes."""

        def as_given(arguments: dict[str, Array]) -> dict[str, Any]:
            return {
                name: _any_number(name, number, arguments[name].value)
                if isinstance(number, type)
                else number
                for name, number in numbers.items()
            }

        def converted(_: dict[str, Array]) -> dict[str, Any]:
            known = ((n, number) for n, number in numbers.items() if not isinstance(number, type))
            return {name: as_declared(self._ports[name], number)[()] for name, number in known}

        return self._compared(repr(numbers), as_given, converted)

    def _difference_when_shared(self, updated: str, *others: str) -> SourceLine | None:
        def shared(arguments: dict[str, Array]) -> dict[str, Any]:
            return dict.fromkeys(others, arguments[updated])

        def copied(arguments: dict[str, Array]) -> dict[str, Any]:
            return {name: arguments[updated].__copy__() for name in others}

        return self._compared((updated, *others), shared, copied)

    def _compared(self, key: Hashable, given: Change, declared: Change) -> SourceLine | None:
        if key not in self._differences:
            try:
                traces = variant(self.kernel, given), variant(self.kernel, declared)
                self._differences[key] = _first_difference(*traces)
            except KernelError as error:
                self._differences[key] = error.source or self.kernel.source
        return self._differences[key]

    def _about_numbers(self, given: Mapping[str, Any]) -> str:
        numbers = {name: given[name] for name in self._ports if type(given[name]) in _NUMBERS}
        types = {name: n if type(n) is bool else type(n) for name, n in numbers.items()}
        source = numbers and self.difference(types) and self.difference(numbers)
        if not source:
            return ""
        names = [name for name in numbers if self.difference({name: numbers[name]})] or [*numbers]
        found = " and ".join(f"{name}={numbers[name]!r}" for name in names)
        wanted = " and ".join(f"{_scalar_name(self._ports[n].dtype)}({n})" for n in names)
        instead = f"pass {wanted} if you mean that dtype's arithmetic, or declare a wider dtype"
        if all(self._ports[name].dtype == bool for name in names):
            instead = "use it in np.where and np.logical_not, and not with `is`, ~ or arithmetic"
        return (
            f"{source}: with {found} as a Python number, {self.kernel.name} computes something "
            f"other than with the declared dtype, which the hardware holds: {instead}"
        )

    def _require_scalars(self, given: Mapping[str, Any]) -> None:
        """An array with no axes is not quite a scalar: `a *= 2` changes it, for one."""
        names = [n for n in self._ports if isinstance(given[n], np.ndarray) and not given[n].ndim]

        def as_arrays(arguments: dict[str, Array]) -> dict[str, Any]:
            for name in names:
                arguments[name].scalar = False
            return {}

        if names and (source := self._compared(frozenset(names), as_arrays, lambda _: {})):
            raise InputError(
                f"{source}: {self.kernel.name} treats an array with no axes otherwise than a "
                f"scalar: pass {' and '.join(f'{name}[()]' for name in names)}"
            )

    def _about_overlap(self, arrays: Mapping[str, np.ndarray]) -> str:
        for name in self._updated:
            for other, array in arrays.items():
                if other != name and _overlap(arrays[name], array):
                    return (
                        f"{self.kernel.source}: {self.kernel.name} changes {name} in place, and "
                        f"{other} shares its memory: pass {other}.copy()"
                    )
        return ""

    @functools.cached_property
    def _captured(self) -> list[np.ndarray]:
        _, record = variant(self.kernel, lambda _: {})
        return list(record.captured.values())

    def _plain_call(self, given: Mapping[str, Any]) -> list[np.ndarray] | Exception:
        """Leaves the arguments as they were."""
        changed = [given[name] for name in self._updated if given[name].flags.writeable]
        before = list(map(np.copy, changed))
        try:
            with warnings.catch_warnings(action="ignore"):
                return list(map(np.copy, self.kernel.results_for([given[n] for n in self._ports])))
        except Exception as error:
            return error
        finally:
            for array, values in zip(changed, before, strict=True):
                array[...] = values


def _scalar_name(dtype: np.dtype[Any]) -> str:
    return f"{'ml_dtypes' if dtype.kind == 'V' else 'np'}.{dtype}"


def _outline(outcome: list[np.ndarray] | Exception) -> Any:
    if isinstance(outcome, Exception):
        return type(outcome)
    return [(array.dtype, array.shape, array.tobytes()) for array in outcome]


def _overlap(a: np.ndarray, b: np.ndarray) -> bool:
    with contextlib.suppress(np.exceptions.TooHardError):
        return np.shares_memory(a, b, max_work=_OVERLAP_WORK)
    return True


def _any_number(name: str, kind: type, declared: Value) -> Array:
    """A Python number of which we know only what it becomes in the declared dtype."""
    dtype = np.dtype(kind)
    if declared.dtype == dtype or (declared.dtype.kind in "iu" and declared.dtype.itemsize < 8):
        parts = cast(declared, dtype).parts
    else:
        parts = tuple(
            wires.make(nodes.Parameter, type=type_of(dtype), name=f"{_ANY_NUMBER}: {name}, {part}")
            for part in range(2 if kind is complex else 1)
        )
    current().declared[parts] = declared
    return Array(Value(dtype, parts, weak=True), scalar=True)


def _first_difference(*traces: tuple[Graph, Recording]) -> SourceLine | None:
    """Where the first graph does what the second does not."""
    (graph, record), (_, other_record) = traces
    for source in record.python_operations:
        if source not in other_record.python_operations:
            return source
    for node in every_node(graph):
        if any(getattr(each, "name", "").startswith(_ANY_NUMBER) for each in node.operands):
            return node.source
    forms: dict[Hashable, int] = {}
    graphs = [each for each, _ in traces]
    if _form(graphs[0], forms)[0] == _form(graphs[1], forms)[0]:
        return None
    (ours, numbers), (theirs, others) = (_form(narrow(simplify(each)), forms) for each in graphs)
    if ours == theirs:
        return None
    shared = set(others.values())
    own = (node.source for node, number in numbers.items() if number not in shared)
    return next(filter(None, own), graph.results[0].source)


def _form(graph: Graph, forms: dict[Hashable, int]) -> tuple[Hashable, dict[nodes.Node, int]]:
    """Equal for graphs that do the same work. Equal nodes get one number, from `forms`."""
    listed, numbers = every_node(graph), dict[nodes.Node, int]()
    scans = [node for node in listed if isinstance(node, nodes.Scan)]
    places: dict[nodes.Node, int] = {
        each: place for scan in scans for place, each in enumerate(scan.arguments)
    }

    def key(thing: Any) -> Hashable:
        if isinstance(thing, nodes.Node):
            return numbers[thing]
        if isinstance(thing, np.ndarray):
            return thing.shape, thing.tobytes()
        return tuple(map(key, thing)) if isinstance(thing, tuple) else thing

    def record(thing: Any) -> Hashable:
        meant = (field.name for field in fields(thing) if field.name not in ("source", "label"))
        return type(thing), *(key(getattr(thing, name)) for name in meant)

    for node in listed:
        numbers[node] = forms.setdefault((record(node), places.get(node)), len(forms))
    rules = ((record(rule.allows), rule.error) for rule in graph.length_rules)
    return (*map(record, graph.results), *map(record, graph.checks), *rules), numbers
