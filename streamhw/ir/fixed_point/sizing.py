"""Where each value's binary point lies, and how many integer bits it is given."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhw.ir import nodes as g
from streamhw.ir.fixed_point.formats import FixedFormat, top_of
from streamhw.ir.fixed_point.preparing import is_float, is_op
from streamhw.ir.fixed_point.ranges import Seen
from streamhw.ir.graph import FixedPort, Graph, Port, every_node, in_order
from streamhw.ir.samples import Sampler
from streamhw.operators.scalars import BOOL, FloatType, IntType
from streamhw.util.errors import InputError, KernelError

#: A format with these integer bits holds normally distributed samples.
_NORMAL_BITS = 4
#: The samples of a wider integer stay within this, or they would leave its floats no fraction.
_INTEGER_SAMPLE = 1 << 16
#: More integer bits for a value that grows with the stream's length, and for a state that is still
#: rising when its samples end.
_LENGTH_BITS, _RISING_BITS = 32, 8
_RATIO_BITS = 4
#: A result keeps the format's own fraction unless it needs more than so many bits beyond.
_RESULT_SLACK = 3
_KEEPS_A_SUM = ("add", "sub", "neg", "select", "min", "max", "fmin", "fmax", "convert")
_BOUNDED = ("sin", "cos", "tanh", "arctan", "fmod", "sign")


def fixed_ports(graph: Graph, format: FixedFormat) -> tuple[Port, ...]:
    """Each float argument has the format's word.

    Its point moves where its samples would overflow, or would fill less than half of the fraction.
    """
    sampler = Sampler(graph, np.random.default_rng(0), examples=format.inputs)
    has_floats = any(map(is_float, every_node(graph)))
    ports: list[Port] = []
    for number, port in enumerate(graph.ports):
        if not isinstance(port.type, FloatType):
            is_wide = has_floats and port.type.max > _INTEGER_SAMPLE and not format.inputs
            if is_wide and not sampler.range_of(port):
                port = replace(port, sample=(-_INTEGER_SAMPLE * port.type.signed, _INTEGER_SAMPLE))
            ports.append(port)
            continue
        ends = [*(port.sample or ())]
        if format.inputs:
            given = format.inputs[number]
            parts = np.stack([given.real, given.imag]) if port.dtype.kind == "c" else given
            ends += [parts.astype(float).min(initial=0), parts.astype(float).max(initial=0)]
            if not np.isfinite(ends).all():
                raise InputError(
                    f"the inputs' {port.name} holds a NaN or an infinity, which fixed point has not"
                )
        ends = ends or [*(sampler.range_of(port) or ())]
        if not ends and format.integer < _NORMAL_BITS:
            ends = [sign * 2.0 ** (format.integer - 1) for sign in (-1, 1)]
        if not np.isfinite(ends).all():
            raise KernelError(
                f"the sample range of {port.name} is infinite", graph.source, "give it finite ends"
            )
        top = top_of(max(map(abs, ends), default=0))
        if top < -((format.fraction + 1) // 2):
            point = format.fraction - top
        else:
            point = min(format.fraction, format.width - 1 - top)
        own = replace(
            port,
            type=IntType(format.width, signed=True),
            sample=(float(min(ends)), float(max(ends))) if ends else None,
        )
        ports.append(FixedPort(**vars(own), point=point, is_quiet=format.is_quiet))
    return tuple(ports)


def fitting_integer_bits(graph: Graph, inputs: Sequence[NDArray[Any]]) -> int:
    """Those of the float argument whose samples need the fewest."""
    normal = FixedFormat(_NORMAL_BITS, 0).fitted_to(inputs)
    ports = (port for port in fixed_ports(graph, normal) if isinstance(port, FixedPort))
    tops = (
        top_of(max(map(abs, port.sample))) if port.sample else _NORMAL_BITS - 1 for port in ports
    )
    return 1 + max(0, min(tops, default=0))


def coarsest_point(ports: tuple[Port, ...], format: FixedFormat) -> int:
    points = (port.point for port in ports if isinstance(port, FixedPort))
    return min([format.fraction, *points])


class Sizes:
    def __init__(
        self, graph: Graph, format: FixedFormat, seen: Mapping[g.Node, Seen], coarsest: int
    ):
        self.format, self._seen, self._coarsest = format, seen, coarsest
        self._source = graph.source
        #: The integer bits that a long stream may add to what the samples show.
        self.growth: dict[g.Node, int] = {}
        for node in graph.nodes():
            self._grow(node)

    def top(self, node: g.Node) -> int:
        """The samples stay within 2 to this power."""
        return top_of(self._seen[node].largest)

    def point(self, node: g.Node) -> int:
        """The format's own, and finer for a small value, which keeps as many significant bits."""
        fraction, top = self.format.fraction, self.top(node)
        return max(self._coarsest, fraction - top, min(fraction, self.format.width - 1 - top))

    def result_point(self, node: g.Node) -> int:
        point, fraction = self.point(node), self.format.fraction
        return fraction if fraction < point <= fraction + _RESULT_SLACK else point

    def divisor_point(self, node: g.Node) -> int:
        """For a value whose relative error counts: its least sample has a word's bits too."""
        point, least = self.point(node), min(self._seen[node].least, 2.0 ** self.top(node))
        return max(point, min(self.format.fraction - top_of(least), point + self.format.width))

    def quotient_point(self, node: g.Node) -> int:
        """A quotient shrinks as its divisor grows."""
        dividend, divisor = (self.growth[each] for each in node.operands)
        return self.point(node) + min(max(0, divisor - dividend), _LENGTH_BITS) // 2

    def needed_bits(self, node: g.Node) -> int:
        """Integer bits for twice the samples, with the sign."""
        return self.top(node) + 2

    def integer_bits(self, node: g.Node) -> int:
        """Those that fill a word at least, and hold the rounding noise of a value near zero."""
        grown = self.needed_bits(node) + self.growth.get(node, 0)
        return max(grown, self.format.width - self.point(node), -self._coarsest // 2)

    def require_room(self, node: g.Node, point: int) -> None:
        """Where 64 bits cannot hold both ends of a value, it may give up half of the fraction."""
        if point < min(self._coarsest, self._coarsest // 2):
            raise self.too_large(node)

    def too_large(self, node: g.Node) -> KernelError:
        return KernelError(
            f"on the samples, values here reach {self._seen[node].largest:.3g}, which leaves too "
            f"few bits for the fraction of {self.format}",
            node.source or self._source,
            "give the arguments a narrower sample=(low, high), limit this value with np.clip, or "
            "use a format with fewer fraction bits or a floating-point one",
        )

    def _grow(self, node: g.Node) -> None:
        inherited = max((self.growth[each] for each in node.operands), default=0)
        match node:
            case g.Scan():
                self._grow_states(node)
                inherited = 0
            case g.State(operands=(g.Scan() as scan,)):
                inherited = self.growth[scan.arguments[node.which]]
            case g.Position() | g.Parameter(name=g.LENGTH):
                inherited = _LENGTH_BITS
            case g.Reduce(op="add") | g.Scatter(op="add") | g.AssociativeScan(op="add"):
                inherited = _LENGTH_BITS
            case g.Elementwise(op="mul", operands=(a, b)):
                inherited = min(self.growth[a] + self.growth[b], 2 * _LENGTH_BITS)
            case g.Elementwise(op="div", operands=(a, b)) if self.growth[b]:
                # A mean does not grow, but a short stream shows less of its range.
                inherited = max(self.growth[a] - self.growth[b], _RATIO_BITS)
            case g.Gather():
                inherited = self.growth[node.operands[0]]
        self.growth[node] = 0 if node.type == BOOL or is_op(node, *_BOUNDED) else inherited

    def _grow_states(self, scan: g.Scan) -> None:
        for argument, operand in zip(scan.arguments, scan.operands[1:], strict=True):
            self.growth[argument] = self.growth[operand]
        for state, following in zip(scan.arguments, scan.step, strict=False):
            if _is_summed(state, following):
                self.growth[state] = _LENGTH_BITS
            elif is_float(state) and self._seen.get(state, Seen()).is_rising:
                self.growth[state] = max(self.growth[state], _RISING_BITS)
        for node in in_order(scan.step):
            if not isinstance(node, g.Argument):
                self._grow(node)
        # A state that only passes a growing value on grows with it.
        for state, following in zip(scan.arguments, scan.step, strict=False):
            if state not in in_order([following]):
                self.growth[state] = max(self.growth[state], self.growth[following])


def _is_summed(state: g.Node, following: g.Node) -> bool:
    """Whether terms are added to the state, which nothing scales down."""
    #: The values that hold the state whole, and whether anything has been added to it.
    holders = {state: False}
    for node in in_order([following]):
        held = [holders[each] for each in node.operands if each in holders]
        if held and (is_op(node, *_KEEPS_A_SUM) or isinstance(node, g.Shuffle)):
            # In `s + a * (x - s)` the term pulls the state back.
            others = (each for each in node.operands if each not in holders)
            is_free = not any(state in in_order([each]) for each in others)
            holders[node] = any(held) or (is_op(node, "add", "sub") and is_free)
    return holders.get(following, False)
