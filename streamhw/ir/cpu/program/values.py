"""A program's indices and scalar graphs as lines of C, in which each part is named once."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from streamhw.ir.cpu import expressions
from streamhw.ir.graph import in_order
from streamhw.ir.nodes import Constant, Elementwise, Node
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import ZERO, Atom, Index, Term, Variable
from streamhw.operators.scalars import FLOAT16, FLOAT32, FLOAT64, INT64, FloatType, ScalarType

#: An index that may be this large could overflow in a sum, so it is compared in 128 bits.
_LARGE = 1 << 62
_TERMS = {
    "min": "{0} < {1} ? {0} : {1}",
    "max": "{0} < {1} ? {1} : {0}",
    "floordiv": "{1} == 0 ? 0 : {0} / {1} - ({0} % {1} != 0 && ({0} < 0) != ({1} < 0))",
    "power": "power({0}, {1})",
    "negative": "{0} < 0",
    "zero": "{0} == 0",
}
#: The operand to take where two are equal, as 0 and -0 are.
_TIES = {"min": "{0} : {1}", "fmin": "{0} : {1}", "max": "{1} : {0}", "fmax": "{1} : {0}"}


def local_type(type_: ScalarType) -> str:
    return "_Float16" if type_ == FLOAT16 else expressions.local_type(type_)


def stored_type(type_: ScalarType) -> str:
    return "_Float16" if type_ == FLOAT16 else expressions.stored_type(type_)


def literal(bits: int, type_: ScalarType) -> str:
    if type_ == FLOAT16:
        return f"AS(_Float16, (uint16_t){bits})"
    return expressions.literal(bits, type_)


class Writer:
    def __init__(self, is_exact: bool) -> None:
        self.is_exact = is_exact
        self.lines: list[str] = []
        self.variables: dict[Variable, str] = {}
        self._names: dict[object, str] = {}
        self._serials = itertools.count()

    def line(self, text: str) -> None:
        self.lines.append(text)

    def fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._serials)}"

    def local(self, type_: str, value: str) -> str:
        self.line(f"{type_} {(name := self.fresh('t'))} = {value};")
        return name

    @contextmanager
    def block(self, head: str = "") -> Iterator[None]:
        """What is named within it is forgotten at its end."""
        outer, self._names = self._names, dict(self._names)
        self.line(f"{head} {{")
        yield
        self.line("}")
        self._names = outer

    def variable(self, variable: Variable) -> str:
        return self.variables.setdefault(variable, f"v{len(self.variables)}")

    def index(self, number: Index, type_: str = "int64_t") -> str:
        products = []
        for monomial, factor in number.terms:
            factors = [f"({type_}){self._atom(atom)}" for atom in monomial]
            if type_ != "int64_t" and not INT64.min < factor <= INT64.max:
                factors.append(f"((({type_}){factor >> 32}ll << 32) + {factor % (1 << 32)}ll)")
            elif factor != 1 or not monomial:
                factors.append(f"(int64_t){factor % (1 << 64)}ull")
            products.append(" * ".join(factors))
        return f"({' + '.join(products) or 0})"

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Variable):
            return self.variable(atom)
        if atom not in self._names:
            type_ = "__int128" if any(map(_may_overflow, atom.operands)) else "int64_t"
            operands = [self.local(type_, self.index(each, type_)) for each in atom.operands]
            is_plain = atom.op == "floordiv" and min(o.range.low for o in atom.operands) >= 0
            template = "{1} ? {0} / {1} : 0" if is_plain else _TERMS[atom.op]
            self._names[atom] = self.local(type_, template.format(*operands))
        return self._names[atom]

    def value(self, root: Node) -> str:
        for node in in_order([root]):
            if node not in self._names:
                self._names[node] = self.local(local_type(node.type), self._expression(node))
        return self._names[root]

    def hoist(self, roots: Iterable[Node], targets: list[s.Element], moving: set[Variable]) -> None:
        """Names all that stays the same while these variables change."""
        moved: set[Node] = set()
        for node in [*in_order(roots), *targets]:
            numbers = _indices(node)
            own = {node} if isinstance(node, Variable) else set()
            own = own.union(*(number.variables for number in numbers))
            if own & moving or moved.intersection(node.operands) or node in targets:
                moved.add(node)
                for term in (term for number in numbers for term in _terms(number)):
                    if term.variables.isdisjoint(moving):
                        self._atom(term)
            else:
                self.value(node)

    def address(self, element: s.Element, offset: Index | None = None) -> str:
        """As a pointer to bytes."""
        parts = [f"(char *){self.variable(element.layout.root)}"]
        parts.append(self.index(element.offset if offset is None else offset))
        parts += [f"(int64_t){self.value(at)} * {self.index(by)}" for at, by in element.computed]
        return f"({' + '.join(parts)})"

    def place(self, element: s.Element) -> str:
        return f"*({stored_type(element.type)} *){self.address(element)}"

    def _expression(self, node: Node) -> str:
        match node:
            case Elementwise():
                types = [operand.type for operand in node.operands]
                operands = [self._names[operand] for operand in node.operands]
                if _counts_from_the_end(node):
                    operands[0] = f"__builtin_expect_with_probability({operands[0]}, 0, 0.999)"
                return self.operation(node.op, types, node.type, operands)
            case Constant() if isinstance(node.type, FloatType) and node.bits == node.type.infinity:
                # GCC would fold a comparison into a choice of this, and then not vectorise it.
                return f"({{ volatile {local_type(node.type)} far = __builtin_inf(); far; }})"
            case Constant():
                return literal(int(node.bits), node.type)
            case s.Element():
                place = self.place(node)
                return f"{self._names[node.guard]} ? {place} : 0" if node.guard else place
            case s.IndexValue():
                return self.index(node.index)
            case Variable():
                return self.variable(node)
        raise TypeError(f"{node!r} cannot stand in a program")

    def operation(
        self, op: str, types: list[ScalarType], result: ScalarType, operands: list[str]
    ) -> str:
        if FLOAT16 in (*types, result):
            if op == "bitcast":
                return f"AS({stored_type(result)}, {operands[0]})"
            # Rounding twice is harmless from a format that is more than twice as precise.
            wide = FLOAT64 if op in ("convert", "fma") else FLOAT32
            pairs = zip(operands, types, strict=True)
            operands = [f"(({local_type(wide)}){o})" if t == FLOAT16 else o for o, t in pairs]
            *types, result = (wide if each == FLOAT16 else each for each in (*types, result))
        text = expressions.expression(op, types, result, operands)
        if self.is_exact and op in _TIES and isinstance(result, FloatType):
            tie = f"{{0}} == {{1}} ? (__builtin_signbit({{0}}) ? {_TIES[op]})".format(*operands)
            return f"{tie} : ({text})"
        return text


def _counts_from_the_end(node: Elementwise) -> bool:
    """`i + n if i < 0 else i`. Few indices are negative, so a branch is cheaper than a choice."""
    if node.op != "select" or not isinstance(test := node.operands[0], Elementwise):
        return False
    is_sign = test.op == "lt" and s.index_of(test.operands[1]) == ZERO
    is_moved = isinstance(node.operands[1], Elementwise) and node.operands[1].op == "add"
    return is_sign and is_moved and test.operands[0] is node.operands[2]


def _may_overflow(number: Index) -> bool:
    is_large = any(max(-atom.range.low, atom.range.high) > _LARGE for atom in number.atoms)
    return (is_large or abs(number.offset) > _LARGE) and max(map(abs, number.range)) > INT64.max


def _indices(node: Node) -> list[Index]:
    if isinstance(node, s.Element):
        return [node.offset, *(stride for _, stride in node.computed)]
    return [node.index] if isinstance(node, s.IndexValue) else []


def _terms(number: Index) -> Iterator[Term]:
    for atom in number.atoms:
        if isinstance(atom, Term):
            yield atom
            for operand in atom.operands:
                yield from _terms(operand)
