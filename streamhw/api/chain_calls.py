"""A chain's named buffers, and users' calls over them, checked and numbered."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamhw.api.verification.verdict import run_numpy
from streamhw.compiler.chains.graph import ZEROS, CommandList, KernelSet, Kind, Member, Step
from streamhw.frontend import Kernel
from streamhw.frontend.arguments import ArgumentCheck
from streamhw.ir.boundary import as_declared, failure
from streamhw.ir.graph import Port
from streamhw.util.errors import InputError
from streamhw.util.wording import counted


class Buffer:
    """Never changes. A name that is written again gets a new one."""

    __slots__ = ("_array", "_fetch", "copies", "kind", "length")

    def __init__(self, kind: Kind, length: int | None, fetch: Callable[[], NDArray[Any]]) -> None:
        self.kind = kind
        #: None for a scalar.
        self.length = length
        #: Its places in the board's memory, by how each is laid out.
        self.copies: dict[Hashable, Any] = {}
        self._fetch = fetch
        self._array: NDArray[Any] | None = None

    @staticmethod
    def of(array: NDArray[Any]) -> "Buffer":
        length = len(array) if array.ndim else None
        return Buffer(Kind(array.dtype, array.shape[1:]), length, lambda: array)

    @property
    def array(self) -> NDArray[Any]:
        if self._array is None:
            self._array = self._fetch()
        return self._array


# Users' calls over named buffers, checked and numbered.


#: For each step, each `Param`: an array, or the number of the value that will give it.
Params: TypeAlias = Sequence[Sequence[NDArray[Any] | int]]


class Call:
    """`Call(kernel, "y", x="input", gain=0.5)` stands for `y = kernel(x=input, gain=0.5)`.

    `results` is a name, or one for each result. A `Stream` argument is a buffer's name, or None
    for zeros. A `Param` is its value, or a buffer's name.
    """

    __slots__ = ("arguments", "kernel", "results")

    def __init__(self, kernel: Kernel, results: str | Sequence[str], /, **arguments: Any) -> None:
        self.kernel = kernel
        self.results = (results,) if isinstance(results, str) else results
        self.arguments = arguments

    def __repr__(self) -> str:
        name = getattr(self.kernel, "name", self.kernel)
        return f"<call {name} -> {self.results!r}>"


class Listed(NamedTuple):
    commands: CommandList
    inputs: list[Buffer]
    params: Params
    #: Each name that the list writes, and its last value.
    written: dict[str, int]
    #: The name of each input.
    read: list[str]


class _Value(NamedTuple):
    """`kind` is None for a result that is not a stream. Inputs count down until all are known."""

    number: int
    kind: Kind | None
    length: int
    declared: Kind


class Lister:
    """Checks one list of calls, and numbers its values."""

    def __init__(
        self,
        kernel_set: KernelSet,
        kernels: Mapping[Kernel, tuple[int, ArgumentCheck]],
        buffers: dict[str, Buffer],
    ) -> None:
        self._members = kernel_set.members
        self._kernels = kernels
        self._buffers = buffers
        self._inputs: dict[str, Buffer] = {}
        self._values: dict[str, _Value] = {}
        self._steps: list[Step] = []
        self._params: list[list[NDArray[Any] | int]] = []
        self._made = 0
        #: The calls that NumPy has yet to run, should a check need data; and what it has made.
        self._behind: list[tuple[Call, Mapping[str, Any], int]] = []
        self._arrays: dict[str, NDArray[Any]] = {}

    def listed(self, calls: Iterable[Call], keep: Iterable[str] | None) -> Listed:
        for number, call in enumerate(calls):
            if not isinstance(call, Call):
                raise InputError(f"item {number} of the list is {call!r}, not a Call")
            try:
                self._add(call)
            except InputError as error:
                raise InputError(f"call {number}, {call!r}: {error}") from None
        first = len(self._inputs)

        def renumbered(numbers: Iterable[int]) -> tuple[int, ...]:
            return tuple(
                [n + first if n >= 0 else ZEROS if n == ZEROS else -2 - n for n in numbers]
            )

        steps = tuple(Step(step.kernel, *map(renumbered, step[1:])) for step in self._steps)
        params = [[p + first if isinstance(p, int) else p for p in row] for row in self._params]
        written = {name: v.number + first for name, v in self._values.items() if v.number >= 0}
        lengths = tuple(buffer.length or 0 for buffer in self._inputs.values())
        commands = CommandList(steps, lengths, _kept(steps, written, keep))
        return Listed(commands, [*self._inputs.values()], params, written, [*self._inputs])

    def _add(self, call: Call) -> None:
        if not isinstance(call.kernel, Kernel) or call.kernel not in self._kernels:
            names = ", ".join(member.name for member in self._members)
            raise InputError(f"this is none of the kernels that the chain was built from: {names}")
        kernel, check = self._kernels[call.kernel]
        member = self._members[kernel]
        arguments = self._arguments(call, member)
        streams = [
            None if arguments[port.name] is None else self._stream(port, kind, arguments[port.name])
            for port, kind in zip(member.streams, member.stream_kinds, strict=True)
        ]
        length = _common_length(member, streams)
        params = [self._param(port, arguments[port.name]) for port in member.params]
        self._check(call, check, arguments, length)
        results = range(self._made, self._made + len(call.results))
        self._made = results.stop
        made = zip(call.results, results, member.graph.results, member.places(length), strict=True)
        for name, number, result, place in made:
            declared = Kind(result.dtype, result.shape)
            kind = None if place is None else declared
            self._values[name] = _Value(number, kind, len(place or ()), declared)
        numbers = tuple([each.number if each else ZEROS for each in streams])
        totals = tuple([each for each in params if isinstance(each, int)])
        self._steps.append(Step(kernel, numbers, totals, tuple(results)))
        self._params.append(params)

    def _arguments(self, call: Call, member: Member) -> Mapping[str, Any]:
        return _complete(call, member)

    def _check(
        self, call: Call, check: ArgumentCheck, arguments: Mapping[str, Any], length: int
    ) -> None:
        check.check_named(arguments, lambda: self._with_data(call, arguments, length))
        self._behind.append((call, arguments, length))

    def _with_data(self, call: Call, arguments: Mapping[str, Any], length: int) -> dict[str, Any]:
        """A call's arguments, once NumPy has run the calls before it."""
        for earlier, given, items in self._behind:
            ports = self._ports(earlier)
            arrays = [
                as_declared(port, self._data(port, given[port.name], items)) for port in ports
            ]
            self._arrays.update(
                zip(earlier.results, run_numpy(earlier.kernel, arrays), strict=True)
            )
        self._behind.clear()
        return {p.name: self._data(p, arguments[p.name], length) for p in self._ports(call)}

    def _ports(self, call: Call) -> Sequence[Port]:
        return self._members[self._kernels[call.kernel][0]].graph.ports

    def _data(self, port: Port, given: Any, length: int) -> Any:
        if given is None:
            return np.zeros((length, *port.shape), port.dtype)
        if not isinstance(given, str):
            return given
        array = self._arrays[given] if given in self._arrays else self._buffer(given).array
        return array.copy()[()]

    def _stream(self, port: Port, kind: Kind, name: Any) -> _Value:
        if not isinstance(name, str):
            raise InputError(
                f"{port.name} is a stream, so it takes a buffer's name: "
                f'set chain["{port.name}"] to the array, and pass {port.name}="{port.name}"'
            )
        if name not in self._values:
            buffer = self._buffer(name)
            given = None if buffer.length is None else buffer.kind
            number = -2 - len(self._inputs)
            self._values[name] = _Value(number, given, buffer.length or 0, buffer.kind)
            self._inputs[name] = buffer
        value = self._values[name]
        if value.kind is None:
            raise InputError(f"{port.name} is a stream, and {name!r} is not")
        if value.kind != kind:
            raise InputError(f"{port.name} takes {kind}, but {name!r} holds {value.kind}")
        return value

    def _param(self, port: Port, given: Any) -> NDArray[Any] | int:
        if not isinstance(given, str):
            return as_declared(port, given)
        value = self._values.get(given)
        if value is None or value.number < 0:
            return as_declared(port, self._buffer(given).array)
        if value.kind is not None:
            raise InputError(f"{port.name} is a Param, and {given!r} is a stream")
        if value.declared != Kind.of(port):
            raise InputError(
                f"{port.name} is declared as {port.dtype} of shape {port.shape}, "
                f"but {given!r} is {value.declared.dtype} of shape {value.declared.shape}"
            )
        return value.number

    def _buffer(self, name: str) -> Buffer:
        if name not in self._buffers:
            raise InputError(missing(name))
        return self._buffers[name]


class DatalessLister(Lister):
    """For a list that is only modelled. It reads no data, and a `Param` may be left out.

    A stream that has no buffer has `items` items, and is added to `buffers`.
    """

    items: int | None = None

    def _arguments(self, call: Call, member: Member) -> Mapping[str, Any]:
        given = dict.fromkeys(port.name for port in member.params) | call.arguments
        return _complete(Call(call.kernel, call.results, **given), member)

    def _check(
        self, call: Call, check: ArgumentCheck, arguments: Mapping[str, Any], length: int
    ) -> None:
        pass

    def _stream(self, port: Port, kind: Kind, name: Any) -> _Value:
        if self.items is not None and isinstance(name, str) and name not in self._buffers:
            self._buffers[name] = Buffer(kind, self.items, lambda: np.zeros(0))
        return super()._stream(port, kind, name)

    def _param(self, port: Port, given: Any) -> NDArray[Any] | int:
        is_total = isinstance(given, str) and given in self._values
        is_total = is_total and self._values[given].number >= 0
        return super()._param(port, given) if is_total else np.zeros(0)


def resolved(
    given: Sequence[NDArray[Any] | int], values: Mapping[int, Buffer]
) -> list[NDArray[Any]]:
    return [values[each].array if isinstance(each, int) else each for each in given]


def missing(name: object) -> str:
    return (
        f"there is no buffer {name!r}: set chain[{name!r}], "
        "or name it in `keep` of the list that makes it"
    )


def _complete(call: Call, member: Member) -> Mapping[str, Any]:
    """The call's arguments, with the function's defaults for any that it leaves out."""
    results, declared, arguments = call.results, call.kernel.arguments, call.arguments
    wanted = len(member.result_kinds)
    is_names = isinstance(results, tuple | list) and all(isinstance(n, str) for n in results)
    if not is_names or len(results) != wanted or len(set(results)) != wanted:
        raise InputError(f"{member.name} has {counted(wanted, 'result')}: give each its own name")
    if arguments.keys() == declared.keys():
        return arguments
    parameters = call.kernel.signature.parameters
    defaults = {p.name: p.default for p in parameters.values() if p.default is not p.empty}
    if arguments.keys() - declared.keys() or declared.keys() - arguments.keys() - defaults.keys():
        raise InputError(
            f"{member.name} takes {', '.join(declared)}, and was given {', '.join(arguments)}"
        )
    return defaults | arguments


def _common_length(member: Member, streams: Sequence[_Value | None]) -> int:
    lengths = {each.length for each in streams if each}
    if not lengths:
        raise InputError("every stream is None, so the call has no length")
    if len(lengths) > 1:
        named = zip(member.streams, streams, strict=True)
        found = ", ".join(f"{port.name} has {each.length}" for port, each in named if each)
        raise InputError(f"the streams of one call must have one length, but {found}")
    (length,) = lengths
    for rule in member.graph.length_rules:
        if not rule.allows(length):
            raise failure(rule)
    return length


def _kept(
    steps: Sequence[Step], written: Mapping[str, int], keep: Iterable[str] | None
) -> tuple[int, ...]:
    if keep is None:
        read = {value for step in steps for value in step.streams}
        return tuple(sorted(set(written.values()) - read))
    names = [keep] if isinstance(keep, str) else list(keep)
    for name in names:
        if name not in written:
            raise InputError(f"keep names {name!r}, which no call of the list makes")
    return tuple(sorted({written[name] for name in names}))
