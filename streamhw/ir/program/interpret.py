"""What a program means, and so what its hardware must give, bit for bit.

It serves every level of the compiler, since passes turn programs into programs. An access outside
its buffer is a fault of the compiler, and an `AssertionError`.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamhw import operators
from streamhw.ir.graph import Check, in_order
from streamhw.ir.interpret import failure
from streamhw.ir.nodes import Constant, Elementwise, Node
from streamhw.ir.order import reduce_axis
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import Index, Variable
from streamhw.operators.scalars import (
    INT64,
    Bits,
    FloatType,
    IntType,
    all_ones,
    from_bits,
    signed_values,
    to_bits,
)

#: The high bits of an address number its buffer.
_PLACE_BITS = s.MAX_BYTES.bit_length()
#: A nest is worked out in pieces of about so many points.
_POINTS = 1 << 18


class Outcome(NamedTuple):
    results: list[Any]
    #: The arrays among the arguments, as the call leaves them.
    arguments: dict[str, NDArray[Any]]


def interpret(program: s.Program, arguments: Mapping[str, Any]) -> Outcome:
    """The arguments, which are by name, are not changed. Raises what the program would."""
    return Interpreter(program).run(arguments)


class _Leaving(Exception):
    def __init__(self, label: s.Label) -> None:
        self.label = label


class Interpreter:
    def __init__(
        self,
        program: s.Program,
        variables: Mapping[Variable, Any] | None = None,
        memory: Mapping[int, NDArray[np.uint8]] | None = None,
    ) -> None:
        """It may take over the variables of another engine, and its buffers by address."""
        self.program = program
        #: An integer as its value, or along an axis as an array of int64. A float as its bits.
        self.variables: dict[Variable, Any] = dict(variables or {})
        self._places: dict[tuple[s.Buffer, int], int] = {}
        self._memory = dict(memory or {})
        self._orders: dict[tuple[Node, ...], list[Node]] = {}

    def run(self, arguments: Mapping[str, Any]) -> Outcome:
        program = self.program
        self.variables |= bound_arguments(program, arguments)
        for name, data in program.arguments.items():
            if isinstance(data, s.ArrayData):
                self._place(data.layout.root.buffers[0], _octets(arguments[name]))
        for buffer in program.buffers:
            if buffer.contents is not None:
                self._place(buffer, _octets(buffer.contents))
        with np.errstate(all="ignore"):
            self.execute((*program.preconditions, *program.body))
        return self.outcome()

    def outcome(self) -> Outcome:
        program = self.program
        arrays = {n: a for n, a in program.arguments.items() if isinstance(a, s.ArrayData)}
        results = [self._data(result) for result in program.results]
        return Outcome(results, {name: self._data(array) for name, array in arrays.items()})

    def execute(self, body: s.Body) -> None:
        for statement in body:
            self.step(statement)

    def step(self, statement: s.Statement) -> None:
        match statement:
            case s.Assign() | s.Store() | Check():
                self._apply([statement], self.evaluate(s.values_of(statement)), ())
            case s.Allocate():
                size = statement.size.evaluated(self.variables)
                # Not zeros, so that a read of what was never written shows.
                self._place(statement.buffer, np.full(size, 0xA5, np.uint8), statement.keeps)
            case s.Compute(is_sweep=True, axes=(*outer, trips, columns)):
                row = replace(statement, axes=(*outer, columns), is_sweep=False)
                self.step(s.For(trips, (row,)))
            case s.Compute():
                self._compute(statement)
            case s.Reduce() if statement.grouping:
                self._multiply(statement)
            case s.Reduce():
                self._reduce(statement)
            case s.For():
                for trip in range(statement.axis.extent.evaluated(self.variables)):
                    self.variables[statement.axis.variable] = trip
                    self.execute(statement.body)
            case s.Loop():
                while True:
                    self.execute(statement.body)
            case s.If():
                is_true = self.evaluate([statement.condition])[statement.condition]
                self.execute(statement.then if is_true else statement.otherwise)
            case s.Block():
                try:
                    self.execute(statement.body)
                except _Leaving as leaving:
                    if leaving.label is not statement.label:
                        raise
            case s.Exit():
                raise _Leaving(statement.label)

    def evaluate(self, roots: Sequence[Node]) -> dict[Node, Bits]:
        values: dict[Node, Bits] = {}
        if (key := tuple(roots)) not in self._orders:
            self._orders[key] = in_order(roots)
        for node in self._orders[key]:
            values[node] = self._value(node, values)
        return values

    def _value(self, node: Node, values: Mapping[Node, Bits]) -> Bits:
        match node:
            case Elementwise():
                types = tuple(operand.type for operand in node.operands)
                operands = (values[operand] for operand in node.operands)
                return operators.evaluate(node.op, types, node.type, *operands)
            case Constant():
                return node.bits
            case s.Element():
                words, at, guard = self._locate(node, values)
                found = np.zeros(at.shape, np.uint64)
                found[guard] = words[at[guard]]
                return found & np.uint64(all_ones(node.type))
            case s.IndexValue():
                number = node.index.evaluated(self.variables)
                if node.index.is_static and not INT64.min <= number <= max(
                    INT64.max, node.bounds[1]
                ):
                    raise OverflowError(f"{number} does not fit the hardware's 64 bits")
                return _bits(number, node)
            case Variable():
                return _bits(self.variables[node], node)
        raise TypeError(f"{node!r} cannot stand in a program")

    def _locate(
        self, element: s.Element, values: Mapping[Node, Bits], shape: tuple[int, ...] = ()
    ) -> tuple[NDArray[Any], NDArray[np.int64], NDArray[np.bool_]]:
        """Its buffer as words of its size, its place among them, and where it is accessed."""
        offset = element.offset.evaluated(self.variables)
        for node, stride in element.computed:
            offset = offset + _number(values[node], node) * stride.evaluated(self.variables)
        size = s.bytes_of(element.type)
        octets = self._memory.get(self.variables[element.layout.root], np.empty(0, np.uint8))
        is_safe = (offset >= 0) & (offset + size <= len(octets)) & (offset % size == 0)
        guard = (
            values[element.guard].astype(bool) if element.guard else np.ones(np.shape(offset), bool)
        )
        # Broadcasting takes longer than all the rest, and most accesses need none.
        if element.guard or (shape and shape != guard.shape):
            offset, guard, _ = np.broadcast_arrays(offset, guard, np.empty(shape, bool))
        assert (is_safe | ~guard).all(), f"{element.source}: outside {element.layout.root}"
        words = octets[: len(octets) // size * size].view(f"u{size}")
        return words, np.asarray(offset // size), guard

    def _apply(
        self, effects: Sequence[s.Effect], values: Mapping[Node, Bits], shape: tuple[int, ...]
    ) -> None:
        for effect in effects:
            if isinstance(effect, Check) and values[effect.failed].any():
                raise failure(effect)
        for effect in effects:
            if isinstance(effect, s.Store):
                self._store(effect.target, values[effect.value], values, shape)
        for effect in effects:
            if isinstance(effect, s.Assign):
                for target, value in zip(effect.targets, effect.values, strict=True):
                    self._assign(target, values[value])

    def _store(
        self, target: s.Element, bits: Bits, values: Mapping[Node, Bits], shape: tuple[int, ...]
    ) -> None:
        words, at, guard = self._locate(target, values, shape)
        bits = np.asarray(bits) if np.shape(bits) == at.shape else np.broadcast_to(bits, at.shape)
        words[at[guard]] = bits[guard]

    def _assign(self, target: Variable, bits: Bits) -> None:
        self.variables[target] = int(_number(np.asarray(bits, np.uint64), target).reshape(()))

    def _pieces(self, axes: Sequence[s.Axis], inner: int = 1) -> Iterator[tuple[int, ...]]:
        """Sets the axes to each piece of their box in turn, in row-major order."""
        extents = [axis.extent.evaluated(self.variables) for axis in axes]
        assert min(extents, default=0) >= 0
        total, piece = math.prod(extents), max(1, _POINTS // max(1, inner))
        for start in range(0, total, piece):
            points = np.arange(start, min(total, start + piece))
            places = np.unravel_index(points, extents) if axes else ()
            self.variables |= {axis.variable: at for axis, at in zip(axes, places, strict=True)}
            yield points.shape

    def _compute(self, compute: s.Compute) -> None:
        free, looped = s.values_of(compute), list[Node]()
        if carried := set(s.variables_written(compute)):
            nodes = in_order(free)
            looped = [node for node in nodes if not carried.isdisjoint(s.variables_in([node]))]
            free = [node for node in nodes if node not in looped]
        for shape in self._pieces(compute.axes):
            values = self.evaluate(free)
            if not carried:
                self._apply(compute.effects, values, shape)
                continue
            spread = {node: np.broadcast_to(values[node], shape) for node in free}
            places = {axis.variable: self.variables[axis.variable] for axis in compute.axes}
            for point in range(shape[0]):
                self.variables |= {variable: int(at[point]) for variable, at in places.items()}
                here = {node: np.asarray(bits[point]) for node, bits in spread.items()}
                for node in looped:
                    here[node] = self._value(node, here)
                self._apply(compute.effects, here, ())

    def _reduce(self, reduce: s.Reduce) -> None:
        extents = [axis.extent.evaluated(self.variables) for axis in reduce.reduced]
        count = math.prod(extents)
        for shape in self._pieces(reduce.kept, count):
            kept = {axis.variable: self.variables[axis.variable] for axis in reduce.kept}
            self.variables |= {variable: at[:, None] for variable, at in kept.items()}
            partials: list[list[Bits]] = [[] for _ in reduce.terms]
            # Pieces are a power of two long, so each is a whole subtree.
            for (length,) in self._pieces(reduce.reduced):
                values = self.evaluate(s.values_of(reduce))
                self._apply(reduce.checks, values, ())
                for term, partial in zip(reduce.terms, partials, strict=True):
                    terms = np.broadcast_to(values[term], (*shape, length)).astype(np.uint64)
                    partial.append(_reduced(reduce.op, term, terms))
            self.variables |= kept
            for term, partial, target in zip(reduce.terms, partials, reduce.targets, strict=True):
                total = np.full(shape, operators.identity(reduce.op, term.type), np.uint64)
                total = _reduced(reduce.op, term, np.stack(partial, -1)) if partial else total
                if reduce.op == "add" and isinstance(term.type, FloatType):
                    total = np.where(total == term.type.sign_bit, np.uint64(0), total)
                if isinstance(target, Variable):
                    self._assign(target, total)
                else:
                    self._store(target, total, {}, shape)

    def _multiply(self, product: s.Reduce) -> None:
        (term,), (target,), (*laps, axis) = product.terms, product.targets, product.reduced
        assert isinstance(target, s.Element)
        count, pair = axis.extent.evaluated(self.variables), (term.type, term.type)
        for shape in self._pieces(product.kept, count):
            kept = {each.variable: self.variables[each.variable] for each in product.kept}
            self.variables |= {variable: at[:, None] for variable, at in kept.items()}
            total = np.zeros(shape, np.uint64)
            for (length,) in self._laps(laps, axis):
                values = self.evaluate(term.operands)
                factors = np.zeros((2, *shape, length + -length % s.GROUP), np.uint64)
                factors[0, :, :length], factors[1, :, :length] = (values[x] for x in term.operands)
                groups = factors.reshape(2, *shape, -1, s.GROUP)
                if product.grouping == "fused":
                    operands = (side[..., at] for at in range(s.GROUP) for side in groups)
                    sums = operators.evaluate("dot", pair * s.GROUP, term.type, *operands)
                else:
                    sums = _reduced(
                        "add", term, operators.evaluate("mul", pair, term.type, *groups)
                    )
                for group in sums.T:
                    total = operators.evaluate("add", pair, term.type, total, group)
            self.variables |= kept
            self._store(target, total, {}, shape)

    def _laps(self, laps: Sequence[s.Axis], axis: s.Axis) -> Iterator[tuple[int, ...]]:
        """The pieces of one axis, at each point of the others."""
        for at in np.ndindex(*(each.extent.evaluated(self.variables) for each in laps)):
            self.variables |= {each.variable: n for each, n in zip(laps, at, strict=True)}
            yield from self._pieces([axis])

    def _place(
        self, buffer: s.Buffer, octets: NDArray[np.uint8], keeps: Sequence[s.Pointer] = ()
    ) -> None:
        kept = [self.variables[pointer] for pointer in keeps]
        for copy in range(len(keeps) + 1):
            address = self._places.setdefault((buffer, copy), len(self._places) + 1 << _PLACE_BITS)
            if address not in kept:
                break
        self.variables[buffer], self._memory[address] = address, octets

    def _data(self, data: s.Data) -> Any:
        if isinstance(data, s.ScalarData):
            values = self.evaluate(data.parts)
            bits = np.array([values[part] for part in data.parts], np.uint64)
            number = from_bits(bits if len(bits) > 1 else bits[0], data.dtype)[()]
            return number.item() if data.is_python else number
        layout = data.layout
        shape, strides = (self._numbers(each) for each in (layout.shape, layout.strides))
        if 0 in shape:
            return np.empty(shape, data.dtype)
        octets, offset = self._memory[self.variables[layout.root]], layout.offset
        return np.ndarray(shape, data.dtype, octets, offset.evaluated(self.variables), strides)

    def _numbers(self, indices: Sequence[Index]) -> list[int]:
        return [each.evaluated(self.variables) for each in indices]


def bound_arguments(program: s.Program, arguments: Mapping[str, Any]) -> dict[Variable, int]:
    """The lengths of the arrays, and the numbers: an integer as its value, a float as its bits."""
    found: dict[Variable, int] = {}
    for name, data in program.arguments.items():
        given = np.asarray(arguments[name], data.dtype)
        if isinstance(data, s.ArrayData):
            pairs: Any = zip((each.atom for each in data.layout.shape), given.shape, strict=True)
        elif data.dtype.kind in "biu":
            pairs = [(data.parts[0], int(given))]
        else:
            pairs = zip(data.parts, to_bits(given).ravel().tolist(), strict=True)
        found |= {key: value for key, value in pairs if isinstance(key, Variable)}
    return found


def _octets(array: NDArray[Any]) -> NDArray[np.uint8]:
    return np.array(array, order="C").reshape(-1).view(np.uint8)


def _bits(number: Any, node: Node) -> Bits:
    if isinstance(number, np.ndarray):
        return np.asarray(number.astype(np.uint64) & np.uint64(all_ones(node.type)))
    return np.asarray(int(number) & all_ones(node.type), np.uint64)


def _number(bits: Bits, node: Node) -> NDArray[Any]:
    bits = np.asarray(bits, np.uint64)
    if not isinstance(node.type, IntType):
        return bits
    values = np.asarray(signed_values(bits.reshape(-1), node.type)).reshape(bits.shape)
    return values if node.type.width == 64 else values.astype(np.int64)


def _reduced(op: str, term: Node, terms: Bits) -> Bits:
    types = (term.type, term.type)
    return reduce_axis(terms, lambda a, b: operators.evaluate(op, types, term.type, a, b), -1)
