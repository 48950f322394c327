"""Whether one call means to the kernel's function what it means to the graph.

The graph stands for calls with separate arrays of the declared dtypes. A Python number has
arithmetic and promotion of its own, and an update in place shows through an overlapping argument.
Such a call is taken only where that provably changes nothing.
"""

import contextlib
import functools
import warnings
from collections.abc import Callable, Hashable, Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np

from streamhw.frontend.arrays import Array
from streamhw.frontend.declarations import Kernel
from streamhw.frontend.recording import ANY_NUMBER, Recording, Step, current
from streamhw.frontend.tracing import variant
from streamhw.frontend.values import Value, any_number, cast
from streamhw.ir import nodes
from streamhw.ir.boundary import as_declared, checked_arguments
from streamhw.ir.graph import Graph, every_node
from streamhw.ir.narrow import narrow
from streamhw.ir.simplify import simplify
from streamhw.util.errors import InputError, KernelError, SourceLine

#: Each Python type, and the kinds of dtype that it stands for whatever its value.
_NUMBERS: dict[type, str] = {bool: "b", complex: "c", float: "fVc", int: "iufVc"}
#: Up to this many elements, running the function costs less than tracing it.
_FEW_ELEMENTS = 1 << 16
_MOST_REMEMBERED = 4096
#: For `np.shares_memory`, whose exact answer can take exponential time.
_OVERLAP_WORK: Any = 1 << 20

#: Arguments by name, each a Python number, or a Python type that stands for all its values.
Numbers = Mapping[str, Any]
Change = Callable[[dict[str, Array]], dict[str, Any]]
#: Whether a graph's results for some arguments lie within its error bounds of other results.
Agrees = Callable[[Graph, list[np.ndarray], list[np.ndarray]], bool]
#: Whether steps give the same for the arguments as given, and as declared.
SameNumbers = Callable[[list[Step], Mapping[str, Any], Mapping[str, Any]], bool]


class ArgumentCheck:
    """For one kernel and its graph. It remembers what it has proved."""

    def __init__(self, kernel: Kernel, graph: Graph, same_numbers: SameNumbers) -> None:
        self.kernel, self._graph, self._same_numbers = kernel, graph, same_numbers
        self._ports = {port.name: port for port in graph.ports}
        self._updated = [result.updates for result in graph.results if result.updates]
        self._differences: dict[Hashable, tuple[SourceLine | None, list[Step]]] = {}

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
        overlap = self._about_overlap(declared)
        doubt = bool(overlap) or not self._numbers_are_safe(given)
        if doubt and not overlap and sum(array.size for array in arrays) > _FEW_ELEMENTS:
            doubt = bool(self._about_numbers(given))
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
            if refusal := overlap or self._about_numbers(given):
                raise InputError(refusal)

    def check_named(
        self,
        given: Mapping[str, Any],
        with_data: Callable[[], Mapping[str, Any]] | None = None,
        agrees: Agrees | None = None,
    ) -> None:
        """For a call in which a string names an array. `with_data` is a costly last resort."""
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
        if not self._numbers_are_safe(given) and (doubt := self._about_numbers(given)):
            if with_data is None:
                raise InputError(doubt)
            self._check(with_data(), agrees)

    @functools.cached_property
    def python_types(self) -> dict[str, dict[type, list[Step]]]:
        """For each argument, the Python types that may stand for it where their steps agree."""
        found: dict[str, dict[type, list[Step]]] = {name: {} for name in self._ports}
        taken: dict[str, Any] = {}
        for kind, dtypes in _NUMBERS.items():
            for name, port in self._ports.items():
                if port.is_stream or port.shape or port.dtype.kind not in dtypes:
                    continue
                cases = (False, True) if kind is bool else (kind,)
                compared = [self._with_numbers(taken | {name: case}) for case in cases]
                if not any(source for source, _ in compared):
                    found[name][kind] = compared[-1][1]
                    taken.setdefault(name, cases[-1])
        return found

    def takes_default(self, name: str) -> bool:
        """Whether an argument's default means the same in the declared dtype."""
        defaults = {n: self.kernel.signature.parameters[n].default for n in self._ports}
        if type(defaults[name]) not in _NUMBERS:
            return True
        firsts = {n: next(iter(kinds), bool) for n, kinds in self.python_types.items()}
        others = {n: kind for n, kind in firsts.items() if kind is not bool}
        try:
            beside_any = self._with_numbers(others | {name: defaults[name]})
            return not self._difference(self._numbers_of(defaults)) and beside_any == (None, [])
        except InputError:  # Another default does not fit its dtype.
            return False

    def _numbers_of(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return {name: given[name] for name in self._ports if type(given[name]) in _NUMBERS}

    def _numbers_are_safe(self, given: Mapping[str, Any]) -> bool:
        """The quick proof, which needs no new trace for a new value."""
        if not (numbers := self._numbers_of(given)):
            return True
        types = {name: n if type(n) is bool else type(n) for name, n in numbers.items()}
        source, steps = self._with_numbers(types)
        if source or not steps:
            return not source
        declared = {name: as_declared(self._ports[name], n) for name, n in numbers.items()}
        return self._same_numbers(steps, numbers, declared)

    def _difference(self, numbers: Numbers) -> SourceLine | None:
        return self._with_numbers(numbers)[0]

    def _with_numbers(self, numbers: Numbers) -> tuple[SourceLine | None, list[Step]]:
        """A line that does other work with these Python numbers than with the declared dtypes.

        Where there is none, the work is the same for the values on which the steps agree.
        """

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

        return self._compared((updated, *others), shared, copied)[0]

    def _compared(
        self, key: Hashable, given: Change, declared: Change
    ) -> tuple[SourceLine | None, list[Step]]:
        if key not in self._differences:
            if len(self._differences) > _MOST_REMEMBERED:
                self._differences.clear()
            try:
                traces = variant(self.kernel, given), variant(self.kernel, declared)
                self._differences[key] = _first_difference(*traces), traces[0][1].steps
            except KernelError as error:
                self._differences[key] = error.source or self.kernel.source, []
        return self._differences[key]

    def _about_numbers(self, given: Mapping[str, Any]) -> str:
        numbers = self._numbers_of(given)
        source = numbers and self._difference(numbers)
        if not source:
            return ""
        names = [name for name in numbers if self._difference({name: numbers[name]})] or [*numbers]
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

        if names and (source := self._compared(frozenset(names), as_arrays, lambda _: {})[0]):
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
        number = replace(cast(declared, dtype), weak=True)
    else:
        number = any_number(kind, name)
    current().numbers[number.identity] = name, declared
    return Array(number, scalar=True)


def _first_difference(*traces: tuple[Graph, Recording]) -> SourceLine | None:
    """Where the first graph does what the second does not."""
    (graph, record), (_, other_record) = traces
    for source in record.python_operations:
        if source not in other_record.python_operations:
            return source
    for node in every_node(graph):
        if any(getattr(each, "name", "").startswith(ANY_NUMBER) for each in node.operands):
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
