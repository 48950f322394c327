"""Users' calls over named buffers, checked and numbered as a command list."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import count, islice
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from streamhw.runtime.calls import Kind, Operand, Prototype, as_declared
from streamhw.runtime.memory import DeviceArray
from streamhw.util.errors import InputError
from streamhw.util.integers import ceil_div

#: Stands for a stream of zeros, which takes no memory.
ZEROS = -1
_SEQUENCES = (tuple, list)
#: For each command, each `Param`: an array, or the number of the value that will give it.
Params: TypeAlias = Sequence[Sequence[np.ndarray | int]]


class Call:
    """`Call(kernel, "y", x="input", gain=0.5)` stands for `y = kernel(x=input, gain=0.5)`.

    `results` is a name, or one for each result. A `Stream` argument is a buffer's name, or None
    for zeros. A `Param` is its value, or a buffer's name. A package's driver has no kernels, so
    there `kernel` is a name, or a number in the chain's order.

    >>> import numpy as np
    >>> from streamhw import Call, Chain
    >>> from streamhw.designs.saxpy import saxpy
    >>> chain = Chain([saxpy], backend="cpu")
    >>> chain["x"] = np.float32([1, 2])
    >>> chain.run([Call(saxpy, "tripled", a=3, x="x", y=None)])
    >>> chain["tripled"]
    array([3., 6.], dtype=float32)
    """

    __slots__ = ("arguments", "kernel", "results")

    def __init__(self, kernel: Any, results: str | Sequence[str], /, **arguments: Any) -> None:
        self.kernel = kernel
        self.results = (results,) if isinstance(results, str) else results
        self.arguments = arguments

    def __repr__(self) -> str:
        name = getattr(self.kernel, "name", self.kernel)
        return f"<call {name} -> {self.results!r}>"


class ChainKernels(Protocol):
    """A chain's kernels, by their numbers."""

    @property
    def members(self) -> Sequence[Prototype]: ...

    def item_bits(self, kind: Kind) -> int: ...


class KernelCommand(NamedTuple):
    """A call. Values are numbered: first the list's inputs, then each result as it is made."""

    kernel: int
    #: One for each `Stream` argument.
    streams: tuple[int, ...]
    #: Results of earlier commands that this one takes as `Param`s.
    totals: tuple[int, ...]
    results: tuple[int, ...]


class ListWork(NamedTuple):
    #: By the kernel's number.
    items: Counter[int]
    #: Of the inputs and of the kept streams, each counted once.
    bytes_read: int
    bytes_written: int


class CommandList(NamedTuple):
    """A list of calls without its names and data: all that its programs and timing depend on."""

    steps: tuple[KernelCommand, ...]
    #: Of the inputs.
    lengths: tuple[int, ...]
    keep: tuple[int, ...]

    @staticmethod
    def from_lists(lists: Sequence[Any]) -> "CommandList":
        """From what JSON makes of one."""
        steps, lengths, keep = lists
        return CommandList(
            tuple(KernelCommand(kernel, *map(tuple, values)) for kernel, *values in steps),
            tuple(lengths),
            tuple(keep),
        )

    @staticmethod
    def each_once(kernels: ChainKernels, length: int) -> "CommandList":
        """Calls each kernel on inputs of its own, and keeps every result."""
        inputs = sum(len(member.streams) for member in kernels.members)
        given, made = count(), count(inputs)
        steps = tuple(
            KernelCommand(
                at, tuple(islice(given, len(m.streams))), (), tuple(islice(made, len(m.results)))
            )
            for at, m in enumerate(kernels.members)
        )
        return CommandList(steps, (length,) * inputs, tuple(range(inputs, next(made))))

    def streams(self, kernels: ChainKernels) -> dict[int, tuple[Kind, int]]:
        """The kind and length of each value that is a stream."""
        found: dict[int, tuple[Kind, int]] = {}
        for step in self.steps:
            member = kernels.members[step.kernel]
            for value, kind in zip(step.streams, member.stream_kinds, strict=True):
                if 0 <= value < len(self.lengths):
                    found[value] = kind, self.lengths[value]
            places = member.places(found[max(step.streams)][1])
            for value, made, place in zip(step.results, member.result_kinds, places, strict=True):
                if made is not None and place is not None:
                    found[value] = made, len(place)
        return found

    def work(self, kernels: ChainKernels) -> ListWork:
        streams = self.streams(kernels)
        items: Counter[int] = Counter()
        for step in self.steps:
            items[step.kernel] += streams[max(step.streams)][1]
        read = self.bytes_of(kernels, range(len(self.lengths)))
        return ListWork(items, read, self.bytes_of(kernels, self.keep))

    def bytes_of(self, kernels: ChainKernels, values: Sequence[int]) -> int:
        """Of those values that are streams, as the device's memory holds them."""
        streams = self.streams(kernels)
        sized = (streams[value] for value in values if value in streams)
        return sum(ceil_div(kernels.item_bits(kind) * length, 8) for kind, length in sized)


class BoundList(NamedTuple):
    """A command list with its data."""

    commands: CommandList
    inputs: list[DeviceArray]
    params: Params

    def params_of(self, step: int, values: Mapping[int, DeviceArray]) -> list[np.ndarray]:
        return [values[each].host if isinstance(each, int) else each for each in self.params[step]]


class _Named(NamedTuple):
    """A value. Inputs count down from -2 until all are known. `length` is None for a total."""

    number: int
    kind: Kind
    length: int | None


class ListBuilder:
    """Checks one list of calls, and numbers its values."""

    def __init__(self, members: Sequence[Prototype], buffers: Mapping[str, DeviceArray]) -> None:
        self._members, self._buffers = members, buffers
        self._values: dict[str, _Named] = {}
        self._steps: list[KernelCommand] = []
        self._params: list[list[np.ndarray | int]] = []
        self._made = 0
        #: By name: the buffers that the list reads, and the last value that it gives each other.
        self.inputs: dict[str, DeviceArray] = {}
        self.written: dict[str, int] = {}

    def built(self, calls: Iterable[Call], keep: Iterable[str] | None) -> BoundList:
        for number, call in enumerate(calls):
            # A package's driver and streamhw each have a class of this name.
            if not isinstance(call, Call) and type(call).__name__ != "Call":
                raise InputError(f"item {number} of the list is {call!r}, not a Call")
            try:
                self._add(call)
            except InputError as error:
                raise InputError(f"call {number}, {call!r}: {error}") from None
        first = len(self.inputs)

        def renumbered(numbers: Iterable[int]) -> tuple[int, ...]:
            return tuple(
                [n + first if n >= 0 else ZEROS if n == ZEROS else -2 - n for n in numbers]
            )

        steps = tuple(
            KernelCommand(step.kernel, *map(renumbered, step[1:])) for step in self._steps
        )
        params = [[p + first if isinstance(p, int) else p for p in row] for row in self._params]
        self.written = {name: v.number + first for name, v in self._values.items() if v.number >= 0}
        inputs = list(self.inputs.values())
        commands = CommandList(steps, tuple(map(len, inputs)), self._kept(steps, keep))
        return BoundList(commands, inputs, params)

    def _number_of(self, kernel: Any) -> int | None:
        if type(kernel) is int:
            return kernel if 0 <= kernel < len(self._members) else None
        name = getattr(kernel, "name", kernel)
        found = [number for number, member in enumerate(self._members) if member.name == name]
        if len(found) > 1:
            raise InputError(f"several kernels have this name: give its number, one of {found}")
        return found[0] if found else None

    def _defaults(self, kernel: int) -> dict[str, Any]:
        parameters = self._members[kernel].signature.parameters.values()
        return {each.name: each.default for each in parameters if each.default is not each.empty}

    def _check(self, kernel: int, call: Call, arguments: Mapping[str, Any], length: int) -> None:
        """Refuses what the kernel's function might take to mean something else."""
        member = self._members[kernel]
        member.check_numbers(arguments)
        member.check_sharing(arguments, lambda a, b: type(a) is type(b) is str and a == b)

    def _add(self, call: Call) -> None:
        if (kernel := self._number_of(call.kernel)) is None:
            names = ", ".join(member.name for member in self._members)
            raise InputError(f"this is none of the kernels that the chain was built from: {names}")
        member = self._members[kernel]
        arguments = self._complete(call, kernel)
        streams = {
            each.name: self._stream(each, kind, arguments[each.name])
            for each, kind in zip(member.streams, member.stream_kinds, strict=True)
            if arguments[each.name] is not None
        }
        if not streams:
            raise InputError("every stream is None, so the call has no length")
        length = member.checked_length({name: each.length or 0 for name, each in streams.items()})
        params = [self._param(each, arguments[each.name]) for each in member.params]
        self._check(kernel, call, arguments, length)
        results = range(self._made, self._made + len(call.results))
        self._made = results.stop
        made = zip(
            call.results, results, member.all_result_kinds, member.places(length), strict=True
        )
        for name, number, kind, place in made:
            self._values[name] = _Named(number, kind, None if place is None else len(place))
        numbers = [streams[s.name].number if s.name in streams else ZEROS for s in member.streams]
        totals = [each for each in params if isinstance(each, int)]
        self._steps.append(KernelCommand(kernel, tuple(numbers), tuple(totals), tuple(results)))
        self._params.append(params)

    def _complete(self, call: Call, kernel: int) -> Mapping[str, Any]:
        """The call's arguments, with the function's defaults for any that it leaves out."""
        member, results, given = self._members[kernel], call.results, call.arguments
        wanted = len(member.results)
        is_names = isinstance(results, _SEQUENCES) and all(isinstance(n, str) for n in results)
        if not is_names or len(results) != wanted or len(set(results)) != wanted:
            many = f"{wanted} result{'s' * (wanted != 1)}"
            raise InputError(f"{member.name} has {many}: give each its own name")
        if given.keys() == (declared := member.names):
            return given
        defaults = self._defaults(kernel)
        if given.keys() - declared or declared - given.keys() - defaults.keys():
            raise InputError(
                f"{member.name} takes {', '.join(declared)}, and was given {', '.join(given)}"
            )
        return defaults | given

    def _stream(self, stream: Operand, kind: Kind, name: Any) -> _Named:
        if not isinstance(name, str):
            raise InputError(
                f"{stream.name} is a stream, so it takes a buffer's name: "
                f'set chain["{stream.name}"] to the array, and pass {stream.name}="{stream.name}"'
            )
        if name not in self._values:
            buffer = buffer_named(self._buffers, name)
            length = len(buffer) if buffer.shape else None
            self._values[name] = _Named(-2 - len(self.inputs), buffer.kind, length)
            self.inputs[name] = buffer
        value = self._values[name]
        if value.length is None:
            raise InputError(f"{stream.name} is a stream, and {name!r} is not")
        if value.kind != kind:
            raise InputError(f"{stream.name} takes {kind}, but {name!r} holds {value.kind}")
        return value

    def _param(self, param: Operand, given: Any) -> np.ndarray | int:
        if not isinstance(given, str):
            return as_declared(param, given)
        value = self._values.get(given)
        if value is None or value.number < 0:
            return as_declared(param, buffer_named(self._buffers, given).host)
        if value.length is not None:
            raise InputError(f"{param.name} is a Param, and {given!r} is a stream")
        if value.kind != Kind.of(param):
            raise InputError(
                f"{param.name} is declared as {param.dtype} of shape {param.shape}, "
                f"but {given!r} is {value.kind.dtype} of shape {value.kind.shape}"
            )
        return value.number

    def _kept(self, steps: Sequence[KernelCommand], keep: Iterable[str] | None) -> tuple[int, ...]:
        if keep is None:
            read = {value for step in steps for value in step.streams}
            return tuple(sorted(set(self.written.values()) - read))
        names = [keep] if isinstance(keep, str) else list(keep)
        for name in names:
            if name not in self.written:
                raise InputError(f"keep names {name!r}, which no call of the list makes")
        return tuple(sorted({self.written[name] for name in names}))


def buffer_named(buffers: Mapping[str, DeviceArray], name: str) -> DeviceArray:
    if name not in buffers:
        raise InputError(
            f"there is no buffer {name!r}: set chain[{name!r}], "
            "or name it in `keep` of the list that makes it"
        )
    return buffers[name]
