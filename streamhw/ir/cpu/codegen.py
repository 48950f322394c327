"""A graph as a C function: loops over the stream, with arrays between them.

Work within items goes into loops that the compiler can vectorise. What must go in order (scans,
filters and scatters) gets a loop of its own. The function ends with the stream's results and its
reductions: work that is done once a call, before or after the stream, is left out.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from streamhw.ir import nodes as g
from streamhw.ir.cpu.evaluator import Unsupported, dtype_holding, values
from streamhw.ir.graph import Graph, Result, in_order
from streamhw.ir.interpret import evaluate_node
from streamhw.ir.order import reduce_terms
from streamhw.operators import identity
from streamhw.operators.elementary import OPERANDS
from streamhw.operators.models.exact import cast_width
from streamhw.operators.scalars import (
    BOOL,
    FLOAT32,
    FLOAT64,
    UINT64,
    FloatType,
    IntType,
    ScalarType,
)

#: Positions in one round of a vectorised loop. A reduction keeps a partial result for each.
LANES = 64
#: More scalars than this take the compiler too long, and NumPy is at its best on large items.
MOST_SCALARS = 2500
_POSITION = IntType(32, signed=True)

#: The C library's name for each transcendental operator.
LIBRARY_FUNCTIONS = {op: op for op in OPERANDS} | {"arctan": "atan", "power": "pow"}

_INFIX = {"add": "+", "sub": "-", "mul": "*", "and": "&", "or": "|", "xor": "^"}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
#: {0}, {1} and {2} are the operands, and {f} the suffix of a float32 function.
_FLOAT = {
    "div": "{0} / {1}",
    "neg": "-{0}",
    "abs": "__builtin_fabs{f}({0})",
    "sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0} == 0 ? 0 : {0}",
    "min": "({0} < {1}) | ({0} != {0}) ? {0} : {1}",
    "max": "({0} > {1}) | ({0} != {0}) ? {0} : {1}",
    "fmin": "({0} < {1}) | ({1} != {1}) ? {0} : {1}",
    "fmax": "({0} > {1}) | ({1} != {1}) ? {0} : {1}",
    "fma": "__builtin_fma{f}({0}, {1}, {2})",
    "copysign": "__builtin_copysign{f}({0}, {1})",
    "fmod": "__builtin_fmod{f}({0}, {1})",
    "ldexp": "__builtin_ldexp{f}({0}, {1} < -9999 ? -9999 : {1} > 9999 ? 9999 : {1})",
    "frexp_fraction": "__builtin_frexp{f}({0}, &(int){{0}})",
    "frexp_exponent": "({{ int power; __builtin_frexp{f}({0}, &power); power; }})",
    "isnan": "{0} != {0}",
    "isinf": "__builtin_fabs{f}({0}) == __builtin_inf{f}()",
    "isfinite": "__builtin_fabs{f}({0}) < __builtin_inf{f}()",
    "signbit": "__builtin_signbit({0}) != 0",
    **{op: f"__builtin_{op}{{f}}({{0}})" for op in ("sqrt", "floor", "ceil", "trunc", "rint")},
    **{op: f"{name}{{f}}({{0}})" for op, name in LIBRARY_FUNCTIONS.items() if OPERANDS[op] == 1},
    "power": "pow{f}({0}, {1})",
}
#: The operands are in a type that holds them all, and {u} is an unsigned type of {w} bits.
_INTEGER = {
    "neg": "-({u}){0}",
    "not": "~({u}){0}",
    "abs": "{0} < 0 ? -({u}){0} : ({u}){0}",
    "sign": "({0} > 0) - ({0} < 0)",
    "popcount": "__builtin_popcountll({0} < 0 ? -(uint64_t){0} : (uint64_t){0})",
    "min": "{0} < {1} ? {0} : {1}",
    "max": "{0} > {1} ? {0} : {1}",
    "shl": "({1} >= 0) & ({1} < {w}) ? ({u}){0} << ({1} & ({w} - 1)) : 0",
    "shr": "({1} >= 0) & ({1} < {w}) ? {0} >> ({1} & ({w} - 1)) : {0} < 0 ? -1 : 0",
    "floordiv": "{1} == 0 ? 0 : {1} < 0 && {1} == -1 ? -({u}){0}"
    " : ({u})({0} / {1} - ({0} % {1} != 0 && ({0} < 0) != ({1} < 0)))",
    "mod": "{1} == 0 || ({1} < 0 && {1} == -1) ? 0"
    " : {0} % {1} + ({0} % {1} != 0 && ({0} < 0) != ({1} < 0) ? {1} : 0)",
}


class Body:
    """Works within one position, `p`.

    `read` gives the elements of a node that is at hand, and None for one to compute here.
    `address` gives the array of a node that is not a stream.
    """

    def __init__(
        self, read: Callable[[g.Node], list[str] | None], address: Callable[[g.Node], str]
    ) -> None:
        self._read = read
        self._address = address
        self._numbers = count()
        self.known: dict[g.Node, list[str]] = {}
        self.lines: list[str] = []

    def elements(self, root: g.Node) -> list[str]:
        """C expressions for the node's elements, in row-major order."""
        stack = [root]
        while stack:
            node = stack[-1]
            if node not in self.known and (found := self._read(node)) is not None:
                self.known[node] = found
            if node not in self.known:
                if waiting := [each for each in _read_in_full(node) if each not in self.known]:
                    stack += waiting
                    continue
                self.known[node] = self._compute(node)
            stack.pop()
        return self.known[root]

    def apply(
        self, op: str, types: Sequence[ScalarType], result: ScalarType, operands: Sequence[str]
    ) -> str:
        return self.variable(result, expression(op, types, result, operands))

    def variable(self, type_: ScalarType, value: str) -> str:
        name = f"v{next(self._numbers)}"
        self.lines.append(f"const {local_type(type_)} {name} = {value};")
        return name

    def assign(self, targets: Iterable[str], values: Iterable[str]) -> None:
        self.lines += [f"{to} = {value};" for to, value in zip(targets, values, strict=True)]

    def _compute(self, node: g.Node) -> list[str]:
        operands = [self.known[operand] for operand in _read_in_full(node)]
        match node:
            case g.Elementwise():
                types = [operand.type for operand in node.operands]
                scalars = zip(*operands, strict=True)
                return [self.apply(node.op, types, node.type, each) for each in scalars]
            case g.Shuffle():
                pool = [element for operand in operands for element in operand]
                return [pool[index] for index in np.ravel(node.index)]
            case g.ReduceAxis():
                rows = np.array(operands[0], object).reshape(node.size, -1)
                return [self._reduce_axis(node, list(row)) for row in rows]
            case g.Gather():
                return self._gather(node, operands)
            case g.Span():
                inside = f"(p >= {node.start}) & (p < n + {node.overhang})"
                return [
                    self.variable(node.type, f"{inside} & ((p - {node.start}) % {node.step} == 0)")
                ]
            case g.Position():
                return [self.apply("convert", [_POSITION], node.type, ["p"])]
        raise TypeError(f"{node!r} is not work within a position")

    def _reduce_axis(self, node: g.ReduceAxis, terms: list[str]) -> str:
        source = node.operands[0].type
        if source != node.type:
            terms = [self.apply("convert", [source], node.type, [term]) for term in terms]
        types = [node.type] * 2
        return reduce_terms(terms, lambda *pair: self.apply(node.op, types, node.type, pair))

    def _gather(self, node: g.Gather, operands: list[list[str]]) -> list[str]:
        table = node.operands[0]
        if table.rate is g.Rate.STREAM:
            array = f"v{next(self._numbers)}"
            self.lines.append(
                f"const {local_type(node.type)} {array}[] = {{{','.join(operands[0])}}};"
            )
        else:
            array = self._address(table)
        return [
            self.variable(node.type, f"{array}[(uint32_t){at} < {table.size} ? (int){at} : 0]")
            for at in operands[-1]
        ]


def _read_in_full(node: g.Node) -> tuple[g.Node, ...]:
    is_lookup = isinstance(node, g.Gather) and node.operands[0].rate is not g.Rate.STREAM
    return node.operands[1:] if is_lookup else node.operands


@dataclass(frozen=True)
class CFunction:
    #: Defines `stream(n, kept, a0, a1, ...)`, which writes each result's length into `kept`.
    source: str
    #: What each array holds: a node for every position or once, or the items that a filter keeps.
    arrays: tuple[g.Node | Result, ...]
    results: tuple[Result, ...]
    accumulators: tuple[g.Node, ...]
    #: Positions that a `Delay` may read before the first.
    history: int


def generate(graph: Graph) -> CFunction:
    """Raises Unsupported, with the reason."""
    return _Generator(graph).program()


def is_filtered(result: Result) -> bool:
    return not isinstance(result.mask, g.Span)


class _Generator:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.results = [result for result in graph.results if result.mask is not None]
        self.nodes = graph.nodes()
        self.accumulators = [node for node in self.nodes if isinstance(node, g.Reduce | g.Scatter)]
        self.arrays: dict[g.Node | Result, str] = {}
        self.stored: set[g.Node] = {node for node in self.nodes if isinstance(node, g.Input)}
        self.lines: list[str] = []

    def program(self) -> CFunction:
        self.check_size()
        stages = self.stages()
        last = max(stages.values(), default=0)
        to_store, in_order_at = self.plan_loops(stages, last)
        reductions = [s for s in self.accumulators if isinstance(s, g.Reduce) and not s.in_order]
        for stage in range(last + 1):
            self.vector_loop(to_store[stage], reductions if stage == last else [])
            for node in in_order_at[stage]:
                self.ordered_loop(node)
        for number, result in enumerate(self.results):
            if is_filtered(result):
                self.filter_loop(number, result)
            else:
                self.address(result.value)
        arguments = "".join(
            f", {stored_type(held(what).type)} *restrict {name}"
            for what, name in self.arrays.items()
        )
        head = f"void stream(int n, int *restrict kept{arguments}) {{"
        source = "\n".join([head, f"const int end = n + {self.graph.overhang};", *self.lines, "}"])
        history = max((node.items for node in self.nodes if isinstance(node, g.Delay)), default=0)
        return CFunction(
            source, tuple(self.arrays), tuple(self.results), tuple(self.accumulators), history
        )

    def check_size(self) -> None:
        steps = [node for scan in self.nodes if isinstance(scan, g.Scan) for node in scan.step]
        streams = [node for node in self.nodes + in_order(steps) if node.rate is g.Rate.STREAM]
        scalars = sum(
            node.operands[0].size - node.size if isinstance(node, g.ReduceAxis) else node.size
            for node in streams
            if not isinstance(node, g.Shuffle)
        ) + sum(result.value.size for result in self.results)
        if scalars > MOST_SCALARS:
            raise Unsupported(
                f"its items take {scalars:,} scalars, and the limit is {MOST_SCALARS:,}"
            )

    def stages(self) -> dict[g.Node, int]:
        """The first vectorised loop that can use each stream's value."""
        stages: dict[g.Node, int] = {}
        for node in self.nodes:
            latest = max((stages[operand] for operand in node.operands), default=0)
            waits = isinstance(node, g.Scan | g.AssociativeScan) or (
                isinstance(node, g.Delay) and node.operands[0] not in self.stored
            )
            stages[node] = latest + waits
        return stages

    def plan_loops(
        self, stages: dict[g.Node, int], last: int
    ) -> tuple[dict[int, list[g.Node]], dict[int, list[g.Node]]]:
        """For each stage, what its vectorised loop stores, and what then runs in order."""
        to_store: dict[int, list[g.Node]] = defaultdict(list)
        ordered: dict[int, list[g.Node]] = defaultdict(list)
        for node in self.nodes:
            is_ordered = isinstance(node, g.Scan | g.AssociativeScan | g.Scatter) or (
                isinstance(node, g.Reduce) and node.in_order
            )
            if is_ordered:
                ordered[last if node in self.accumulators else stages[node] - 1].append(node)
            for operand in node.operands if is_ordered or isinstance(node, g.Delay) else ():
                if isinstance(node, g.Delay) or _is_worth_storing(operand):
                    to_store[stages[operand]].append(operand)
        for result in self.results:
            assert result.mask is not None
            wanted = [result.value, result.mask] if is_filtered(result) else [result.value]
            to_store[last] += wanted
        return to_store, ordered

    def address(self, what: g.Node | Result) -> str:
        return self.arrays.setdefault(what, f"a{len(self.arrays)}")

    def cells(self, node: g.Node, position: str = "p") -> list[str]:
        array = self.address(node)
        return [f"{array}[(long)({position}) * {node.size} + {at}]" for at in range(node.size)]

    def read(self, node: g.Node) -> list[str] | None:
        if node.rate is g.Rate.CONSTANT:
            bits = evaluate_node(self.graph, node, {})
            return [literal(int(each), node.type) for each in bits.ravel()]
        if node.rate is g.Rate.PARAMETER:
            return self.cells(node, "0")
        if isinstance(node, g.Delay) and node.operands[0].rate is not g.Rate.STREAM:
            return self.read(node.operands[0])
        if isinstance(node, g.Delay) and node not in self.stored:
            return self.cells(node.operands[0], f"p - {node.items}")
        return self.cells(node) if node in self.stored else None

    def emit(self, header: str, body: Body, before: Sequence[str], after: Sequence[str]) -> None:
        self.lines += ["{", *before, header, *body.lines, "}", *after, "}"]

    def vector_loop(self, nodes: list[g.Node], reductions: list[g.Reduce]) -> None:
        nodes = [
            n for n in dict.fromkeys(nodes) if n.rate is g.Rate.STREAM and n not in self.stored
        ]
        body, before, after = Body(self.read, self.address), [], Body(self.read, self.address)
        for node in nodes:
            body.assign(self.cells(node), body.elements(node))
        for number, node in enumerate(reductions):
            start, types = literal(identity(node.op, node.type), node.type), [node.type] * 2
            (mask,) = body.elements(node.operands[1])
            for at, value in enumerate(body.elements(node.operands[0])):
                part, total = f"part{number}_{at}", self.cells(node, "0")[at]
                before.append(f"{stored_type(node.type)} {part}[{LANES}];")
                before.append(f"for (int l = 0; l < {LANES}; l++) {part}[l] = {start};")
                term = body.variable(node.type, f"{mask} ? {value} : {start}")
                so_far = body.variable(node.type, f"{part}[l]")
                body.assign([f"{part}[l]"], [body.apply(node.op, types, node.type, [so_far, term])])
                after.lines.append(f"{total} = {start}; for (int l = 0; l < {LANES}; l++) {{")
                after.assign(
                    [total], [after.apply(node.op, types, node.type, [total, f"{part}[l]"])]
                )
                after.lines.append("}")
        header = "for (int p = 0; p < end; p++) {"
        if reductions:
            header = f"for (int q = 0; q < end; q += {LANES}) for (int l = 0; l < {LANES}; l++) {{"
            header += " const int p = q + l;"
        self.emit(header, body, before, after.lines)
        self.stored.update(nodes)

    def ordered_loop(self, node: g.Node) -> None:
        body, before, after = Body(self.read, self.address), [], []
        if isinstance(node, g.Scan):
            before = self.scan(node, body)
        elif isinstance(node, g.Scatter):
            before = self.scatter(node, body)
        else:
            assert isinstance(node, g.AssociativeScan | g.Reduce)
            totals = [f"total{at}" for at in range(node.size)]
            start = literal(identity(node.op, node.type), node.type)
            before = [f"{local_type(node.type)} {total} = {start};" for total in totals]
            (mask,) = body.elements(node.operands[1]) if isinstance(node, g.Reduce) else ["1"]
            for total, value in zip(totals, body.elements(node.operands[0]), strict=True):
                updated = body.apply(node.op, [node.type] * 2, node.type, [total, value])
                body.lines.append(f"if ({mask}) {total} = {updated};")
            if isinstance(node, g.AssociativeScan):
                body.assign(self.cells(node), totals)
                self.stored.add(node)
            else:
                after = [f"{a} = {b};" for a, b in zip(self.cells(node, "0"), totals, strict=True)]
        self.emit("for (int p = 0; p < end; p++) {", body, before, after)

    def scan(self, scan: g.Scan, body: Body) -> list[str]:
        mask, *given = map(body.elements, scan.operands)
        before, states = [], []
        for which, (step, initial) in enumerate(zip(scan.step, given, strict=False)):
            states.append([f"state{which}_{at}" for at in range(step.size)])
            pairs = zip(states[-1], initial, strict=True)
            before += [f"{local_type(step.type)} {name} = {value};" for name, value in pairs]
        for node in self.nodes:
            if isinstance(node, g.State) and node.operands[0] is scan:
                body.assign(self.cells(node), states[node.which])
                self.stored.add(node)
        for argument, names in zip(scan.arguments, states + given[len(states) :], strict=True):
            body.known[argument] = [body.variable(argument.type, name) for name in names]
        body.lines.append(f"if (!{mask[0]}) continue;")
        for names, step in zip(states, scan.step, strict=True):
            body.assign(names, body.elements(step))
        return before

    def scatter(self, node: g.Scatter, body: Body) -> list[str]:
        bins, types = self.address(node), [node.type] * 2
        empty = literal(node.empty, node.type)
        before = [f"for (int i = 0; i < {node.size}; i++) {bins}[i] = {empty};"]
        updates = list(zip(*map(body.elements, node.operands), strict=True))
        needs_seeds = isinstance(node.type, FloatType) and any(each[3] != empty for each in updates)
        if needs_seeds:
            before.append(f"_Bool used[{node.size}] = {{0}};")
        for index, value, mask, seed in updates:
            body.lines.append(f"if ({mask}) {{")
            old = f"used[{index}] ? {bins}[{index}] : {seed}" if needs_seeds else f"{bins}[{index}]"
            updated = body.apply(node.op, types, node.type, [body.variable(node.type, old), value])
            body.assign([f"{bins}[{index}]"], [updated])
            body.lines.append(f"used[{index}] = 1; }}" if needs_seeds else "}")
        return before

    def filter_loop(self, number: int, result: Result) -> None:
        assert result.mask is not None
        body, array, size = Body(self.read, self.address), self.address(result), result.value.size
        targets = [f"{array}[count * {size} + {at}]" for at in range(size)]
        body.assign(targets, body.elements(result.value))
        body.lines.append(f"count += {body.elements(result.mask)[0]};")
        header = "for (int p = 0; p < end; p++) {"
        self.emit(header, body, ["long count = 0;"], [f"kept[{number}] = count;"])


def held(what: g.Node | Result) -> g.Node:
    return what.value if isinstance(what, Result) else what


def _is_worth_storing(node: g.Node) -> bool:
    """An ordered loop reads such an operand from an array, which a vectorised loop fills."""
    return node.rate is g.Rate.STREAM and not isinstance(node, g.Span | g.Position | g.Delay)


# Scalar operators as C expressions that a compiler can vectorise. They give the operator models'
# bits, except where NumPy too leaves them to the platform: the sign of a zero from min and max, and
# the transcendental functions.


def storage(type_: ScalarType) -> np.dtype[Any]:
    """What holds a value in memory. A narrow integer is extended to fill it."""
    if isinstance(type_, FloatType) and type_ not in (FLOAT32, FLOAT64):
        raise Unsupported(f"C has no fast {type_.width}-bit float")
    return np.dtype(np.uint8) if type_ == BOOL else dtype_holding(type_)


def stored_type(type_: ScalarType) -> str:
    dtype = storage(type_)
    return {"float32": "float", "float64": "double"}.get(dtype.name, f"{dtype.name}_t")


def local_type(type_: ScalarType) -> str:
    return "_Bool" if type_ == BOOL else stored_type(type_)


def literal(bits: int, type_: ScalarType) -> str:
    value = values(bits, type_).item()
    if isinstance(type_, IntType):
        return f"(({local_type(type_)}){value % (1 << 64)}ull)"
    text = value.hex().replace("inf", "__builtin_inf()").replace("nan", '__builtin_nan("")')
    return f"(({local_type(type_)}){text})"


def expression(
    op: str, types: Sequence[ScalarType], result: ScalarType, operands: Sequence[str]
) -> str:
    """For assignment to a variable of `local_type(result)`."""
    if op == "select":
        condition, *choices = operands
        pairs = zip(choices, types[1:], strict=True)
        high, low = (each if type_ == result else _wrapped(each, result) for each, type_ in pairs)
        return f"{condition} ? {high} : {low}"
    if op == "bitcast":
        union = f"union {{ {stored_type(types[0])} from; {stored_type(result)} to; }}"
        return _wrapped(f"(({union}){{ {operands[0]} }}).to", result)
    if op == "convert" and isinstance(types[0], FloatType) and isinstance(result, IntType):
        return _truncated(operands[0], types[0], result)
    if op == "convert":
        return _wrapped(operands[0], result)
    if isinstance(types[0], FloatType):
        infix = _INFIX.get(op) or _COMPARISONS.get(op)
        template = f"{{0}} {infix} {{1}}" if infix else _FLOAT[op]
        return template.format(*operands, f="f" * (types[0] == FLOAT32))
    integers = [type_ for type_ in types if isinstance(type_, IntType)]
    return _integer_expression(op, integers, result, operands)


def _truncated(value: str, source: FloatType, result: IntType) -> str:
    """C leaves a cast that is out of range undefined, so no such value reaches one."""
    if result == BOOL:
        return f"{value} != 0"
    width, f = cast_width(result), "f" * (source == FLOAT32)
    limit = f"0x1p{width - 1}{f}"
    whole = f"(int{width}_t)(__builtin_fabs{f}({value}) < {limit} ? {value} : -{limit})"
    if result == UINT64:
        large = f"(uint64_t)({value} < 0x1p64{f} ? {value} : 0)"
        return f"{value} >= {limit} ? {large} : (uint64_t){whole}"
    return _wrapped(whole, result)


def _integer_expression(
    op: str, types: list[IntType], result: ScalarType, operands: Sequence[str]
) -> str:
    if all(type_ == BOOL for type_ in [*types, result]) and op in ("and", "or", "xor", "not"):
        return f"!{operands[0]}" if op == "not" else f" {_INFIX[op]} ".join(operands)
    common = IntType.holding(min(type_.min for type_ in types), max(type_.max for type_ in types))
    width = 32 if max(result.width, 0 if op in _INFIX else common.width) <= 32 else 64
    if op in _INFIX:
        wrapping = f" {_INFIX[op]} ".join(f"(uint{width}_t){each}" for each in operands)
        return _wrapped(wrapping, result)
    if common.width > 64:
        holder = "__int128"
    else:
        holder = stored_type(common if op in _COMPARISONS else IntType(width, common.signed))
    held = [f"({holder}){each}" for each in operands]
    if op in _COMPARISONS:
        return f" {_COMPARISONS[op]} ".join(held)
    return _wrapped(_INTEGER[op].format(*held, u=f"uint{width}_t", w=width), result)


def _wrapped(value: str, type_: ScalarType) -> str:
    held = stored_type(type_)
    spare = 8 * storage(type_).itemsize - type_.width
    if not spare:
        return f"({held})({value})"
    return f"(({held})((uint64_t)({value}) << {spare}) >> {spare})"
