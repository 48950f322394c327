"""A step that is linear over GF(2), such as a CRC's or an LFSR's, as a look-up for each byte."""

from collections import defaultdict

import numpy as np

from streamhw import operators
from streamhw.ir import nodes as g
from streamhw.ir.graph import in_order
from streamhw.operators.scalars import Bits, IntType, all_ones

_BYTE = IntType(8, signed=False)
#: A step of fewer operations is as quick as its look-ups.
_LEAST_OPERATIONS = 12


def tabulated(step: g.Node) -> g.Node:
    """The same function of a scan's arguments, or `step` itself."""
    nodes = in_order([step])
    operations = sum(isinstance(node, g.Elementwise) for node in nodes)
    if operations < _LEAST_OPERATIONS or any(
        n.shape or not isinstance(n.type, IntType) for n in nodes
    ):
        return step
    arguments: list[g.Node] = [node for node in nodes if isinstance(node, g.Argument)]
    bits = [(argument, bit) for argument in arguments for bit in range(argument.type.width)]
    # Each node's value where every argument is zero, and then where one bit is set.
    found: dict[g.Node, Bits] = {}
    for node in nodes:
        if isinstance(node, g.Argument):
            found[node] = np.array([0, *((each is node) << bit for each, bit in bits)], np.uint64)
        elif isinstance(node, g.Constant):
            found[node] = np.full(len(bits) + 1, node.bits, np.uint64)
        elif isinstance(node, g.Elementwise) and _is_linear(node, found):
            operands = [found[operand] for operand in node.operands]
            types = tuple(operand.type for operand in node.operands)
            found[node] = operators.evaluate(node.op, types, node.type, *operands)
        else:
            return step
    offset, *images = (int(each) for each in found[step])
    columns = dict(zip(bits, (image ^ offset for image in images), strict=True))
    terms = [term for argument in arguments for term in _terms(argument, columns, step)]
    if sum(isinstance(term, g.Gather) for term in terms) * 4 > operations:
        return step
    # The look-ups take longest, so they join last.
    terms.sort(key=lambda term: isinstance(term, g.Gather))
    total: g.Node = g.constant(offset, step.type)
    for term in terms:
        total = g.apply("xor", step.type, total, term)
    return total


def _is_linear(node: g.Elementwise, found: dict[g.Node, Bits]) -> bool:
    """Given that its operands are. A constant may be added."""
    values = [found[operand] for operand in node.operands]
    varying = [int(np.bitwise_or.reduce(each ^ each[0])) for each in values]
    match node.op:
        case "xor" | "not" | "convert":
            return True
        case "and" | "or":
            return not all(varying)
        case "shl" | "shr":
            return not varying[1]
        case "eq" | "ne":
            return sum(each.bit_count() for each in varying) <= 1
        case "select":
            high, low = (
                operators.evaluate("convert", (operand.type,), node.type, found[operand])
                for operand in node.operands[1:]
            )
            return len(set((high ^ low).tolist())) == 1
    return False


def _terms(argument: g.Node, columns: dict[tuple[g.Node, int], int], step: g.Node) -> list[g.Node]:
    """What it adds to the step. The bytes that are only moved need no table."""
    width = argument.type.width
    unsigned, wide = (IntType(each, signed=False) for each in (width, max(width, step.type.width)))
    value = g.converted(g.converted(argument, unsigned), wide)
    terms: list[g.Node] = []
    masks: dict[int, int] = defaultdict(int)
    for start in range(0, width, 8):
        images = {bit: columns[argument, bit] for bit in range(start, min(start + 8, width))}
        moves = {bit: image.bit_length() - 1 - bit for bit, image in images.items() if image}
        if all(image.bit_count() <= 1 for image in images.values()) and len({*moves.values()}) <= 1:
            for bit, move in moves.items():
                masks[move] |= 1 << bit
            continue
        entries = [0]
        for image in images.values():
            entries += [entry ^ image for entry in entries]
        table = g.constant(entries, step.type, (len(entries),))
        index = g.apply("shr", _BYTE, value, g.integer(start))
        terms.append(g.Gather(type=step.type, operands=(table, index)))
    for move, mask in masks.items():
        kept = g.apply("and", wide, value, g.constant(mask & all_ones(wide), wide))
        moved = g.apply("shl" if move > 0 else "shr", wide, kept, g.integer(abs(move)))
        terms.append(g.converted(moved, step.type))
    return terms
