"""Follows each overflow to the results that it spoils, as a NaN would travel.

So a value that `np.where` passes over, or that lies outside a mask, raises nothing.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from enum import Enum
from functools import reduce
from typing import NamedTuple, TypeAlias

import numpy as np

from streamhw.ir import nodes as g
from streamhw.ir.fixed_point.preparing import is_float
from streamhw.ir.graph import Check, Graph
from streamhw.operators.scalars import BOOL
from streamhw.util.errors import FixedPointOverflow, SourceLine

_FLOAT = "use a floating-point format"


class Reason(Enum):
    RANGE = (
        "overflow: a value is larger than the samples made room for. Give the arguments a wider "
        "sample=(low, high), build with larger inputs, or use a format with more integer bits"
    )
    DIVISION = (
        "overflow: a divisor is zero in fixed point. Guard the division with np.where, or with a "
        "constant that the format can hold, or use a format with more fraction bits"
    )
    DOMAIN = (
        "overflow: a logarithm or root has no finite value in fixed point. Guard it with np.where, "
        "or with a constant that the format can hold, or use a format with more fraction bits"
    )
    INFINITE = f"overflow: fixed point cannot compute with or return an infinity; {_FLOAT}"
    #: The kernel's own NaN, which `np.isnan` and `np.fmax` can still see.
    NAN = f"overflow: fixed point cannot return a NaN; {_FLOAT}"
    USED_NAN = f"overflow: fixed point cannot compare or convert a NaN; {_FLOAT}"


class Fault(NamedTuple):
    source: SourceLine | None
    reason: Reason


#: Flags in the value's own shape.
Faults: TypeAlias = dict[Fault, g.Node]


def merged(*many: Faults) -> Faults:
    together: Faults = {}
    for faults in many:
        for fault, flag in faults.items():
            together[fault] = _either([together.get(fault, flag), flag])
    return together


def clear(like: g.Node) -> g.Node:
    return g.constant(0, BOOL, like.shape)


def _either(flags: Iterable[g.Node]) -> g.Node:
    return reduce(lambda a, b: g.apply("or", BOOL, a, b), dict.fromkeys(flags))


def _any(flag: g.Node) -> g.Node:
    if not flag.shape or not flag.size:
        return flag if flag.size else g.constant(0, BOOL)
    row = g.Shuffle(type=BOOL, shape=(flag.size,), operands=(flag,), index=np.arange(flag.size))
    return g.ReduceAxis(op="or", type=BOOL, operands=(row,), source=flag.source)


def propagated(node: g.Node, values: Sequence[g.Node], faults: Sequence[Faults]) -> Faults:
    """Of a node, from its operands' `values` and `faults`. A mask's faults are the caller's."""

    def flag_of(fault: Fault) -> g.Node | None:
        flags = [each.get(fault) for each in faults]
        filled = [
            flag or clear(operand) for flag, operand in zip(flags, node.operands, strict=True)
        ]
        match node:
            case g.Elementwise(op="select"):
                chosen = g.apply("select", BOOL, values[0], *filled[1:])
                return _either(filter(None, [flags[0], chosen if any(flags[1:]) else None]))
            case g.Elementwise(op="and" | "or") if all(each.type == BOOL for each in values):
                # A sound operand may decide alone.
                terms = []
                for own, other in ((0, 1), (1, 0)):
                    if flag := flags[own]:
                        is_open = values[other]
                        is_open = is_open if node.op == "and" else g.apply("not", BOOL, is_open)
                        is_open = _either([is_open, *faults[other].values()])
                        terms.append(g.apply("and", BOOL, flag, is_open))
                return _either(terms)
            case g.Elementwise():
                return _either(filter(None, flags))
            case g.Shuffle() | g.Delay():
                return replace(node, type=BOOL, operands=tuple(filled))
            case g.ReduceAxis() | g.AssociativeScan():
                return replace(node, op="or", type=BOOL, operands=tuple(filled))
            case g.Reduce() if flags[0]:
                operands = (filled[0], values[1])
                return replace(node, op="or", type=BOOL, operands=operands, in_order=False)
            case g.Gather():
                entry = flags[0] and replace(node, type=BOOL, operands=(filled[0], values[1]))
                return _either(filter(None, [entry, flags[1]]))
        return None

    keys = dict.fromkeys(fault for each in faults for fault in each)
    found = {fault: flag for fault in keys if (flag := flag_of(fault))}
    if is_float(node):
        return found
    used = {Reason.NAN: Reason.USED_NAN}
    return merged(*({Fault(s, used.get(why, why)): flag} for (s, why), flag in found.items()))


class Checks:
    """Collects the faults that make a call raise: one sticky bit for each line and reason."""

    def __init__(self, graph: Graph) -> None:
        self._every_position = g.Span(type=BOOL, overhang=graph.overhang)
        self._is_spread = any(port.spread is not None for port in graph.ports)
        self._flags: dict[Fault, list[g.Node]] = {}
        self._source = graph.source

    def add(self, faults: Faults, mask: g.Node | None = None) -> None:
        """`mask` is a scalar, or has the flags' shape."""
        for fault, flag in faults.items():
            span = mask if mask and not mask.shape else self._every_position
            if mask and mask.shape:
                flag = g.apply("and", BOOL, flag, mask)
            if mask or flag.rate is g.Rate.STREAM:
                # Each plane of FCAs sees only its own slice.
                flag = flag if self._is_spread else _any(flag)
                flag = g.Reduce(
                    op="or", type=BOOL, shape=flag.shape, operands=(flag, span), source=fault.source
                )
            self._flags.setdefault(fault, []).append(_any(flag))

    def all(self) -> list[Check]:
        return [
            Check(
                _either(flags), FixedPointOverflow, fault.reason.value, fault.source or self._source
            )
            for fault, flags in self._flags.items()
        ]
