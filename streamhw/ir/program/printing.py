"""A program as text, which reads like Python with its loops and temporaries written out."""

from collections import Counter
from collections.abc import Iterator, Sequence

from streamhw import operators
from streamhw.ir.graph import Check, in_order
from streamhw.ir.nodes import Constant, Elementwise, Node
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import Index, Variable
from streamhw.operators.scalars import type_name

_SIGNS = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "floordiv": "//", "mod": "%"},
    **{"and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>"},
    **{"lt": "<", "le": "<=", "eq": "==", "ne": "!="},
}
_SOURCE_COLUMN = 76
#: A longer expression is given a name.
_LONGEST = 60


def as_text(program: s.Program, typed: bool = False) -> str:
    """With `typed`, each value is followed by its type."""
    return "\n".join(Printer(typed).program(program))


class Printer:
    """Gives each variable and label one name, in the order in which it meets them."""

    def __init__(self, typed: bool = False) -> None:
        self._is_typed = typed
        self._names: dict[object, str] = {}
        self._taken: set[str] = set()
        self._values: dict[Node, str] = {}
        self._shared = 0

    def name(self, thing: Variable | s.Label) -> str:
        if thing not in self._names:
            names = (f"{thing.name}_{n}" if n else thing.name for n in range(len(self._taken) + 1))
            self._names[thing] = next(name for name in names if name not in self._taken)
            self._taken.add(self._names[thing])
        return self._names[thing]

    def program(self, program: s.Program) -> Iterator[str]:
        arguments = [self._argument(name, data) for name, data in program.arguments.items()]
        yield f"def {program.name}("
        yield from (f"    {argument}," for argument in arguments)
        yield "):"
        yield from self.body((*program.preconditions, *program.body), "    ")
        if program.results:
            yield f"    return {', '.join(map(self._result, program.results))}"

    def body(self, body: s.Body, indent: str) -> Iterator[str]:
        if not body:
            yield f"{indent}pass"
        for statement in body:
            first, *rest = self._statement(statement, indent)
            where = statement.source.short if statement.source else ""
            yield f"{first:{_SOURCE_COLUMN}}  # {where}" if where else first
            yield from rest

    def _statement(self, statement: s.Statement, indent: str) -> Iterator[str]:
        inner = indent + "    "
        match statement:
            case s.Compute() | s.Reduce():
                is_ordered = isinstance(statement, s.Compute) and s.variables_written(statement)
                axes = statement.kept if isinstance(statement, s.Reduce) else statement.axes
                how = "sweep" if getattr(statement, "is_sweep", False) else "for all"
                yield f"{indent}{'in order' if is_ordered else how}{self._axes(axes)}:"
                yield from (inner + line for line in self._work(statement))
            case s.For():
                trips = self._index(statement.axis.extent)
                how = ", as a sweep" * statement.is_sweep
                yield f"{indent}for {self.name(statement.axis.variable)} in range({trips}){how}:"
                yield from self.body(statement.body, inner)
            case s.Loop():
                yield f"{indent}loop:"
                yield from self.body(statement.body, inner)
            case s.Block():
                yield f"{indent}block {self.name(statement.label)}:"
                yield from self.body(statement.body, inner)
            case s.If():
                yield from (indent + line for line in self._shared_values([statement.condition]))
                yield f"{indent}if {_bare(self._values[statement.condition])}:"
                yield from self.body(statement.then, inner)
                if statement.otherwise:
                    yield f"{indent}else:"
                    yield from self.body(statement.otherwise, inner)
            case s.Exit():
                yield f"{indent}exit {self.name(statement.label)}"
            case s.Allocate():
                keeps = "".join(f", keeping {self.name(each)}" for each in statement.keeps)
                size = self._index(statement.size)
                yield f"{indent}{self.name(statement.buffer)} = allocate({size}{keeps})"
            case _:
                yield from (indent + line for line in self._work(statement))

    def _work(self, statement: s.Statement) -> Iterator[str]:
        yield from self._shared_values(s.values_of(statement))
        for effect in s.effects_of(statement):
            if isinstance(effect, Check):
                yield f"raise {effect.error.__name__} if {_bare(self._values[effect.failed])}"
            elif isinstance(effect, s.Store):
                yield f"{self._element(effect.target)} = {_bare(self._values[effect.value])}"
            else:
                values = ", ".join(_bare(self._values[value]) for value in effect.values)
                yield f"{', '.join(map(self.name, effect.targets))} = {values}"
        if isinstance(statement, s.Reduce):
            for target, term in zip(statement.targets, statement.terms, strict=True):
                place = self.name(target) if isinstance(target, Variable) else self._element(target)
                over = f"{statement.op} over{self._axes(statement.reduced)}"
                over += f", in {statement.grouping} groups," * bool(statement.grouping)
                yield f"{place} = {over} of {_bare(self._values[term])}"

    def _shared_values(self, roots: Sequence[Node]) -> Iterator[str]:
        """Words each node, and gives a line for each that is long or is read twice."""
        nodes = in_order(roots)
        readers = Counter([*roots, *(operand for node in nodes for operand in node.operands)])
        for node in nodes:
            self._values[node] = text = self._value(node)
            is_long = len(text) > _LONGEST and node not in roots
            if node.operands and (readers[node] > 1 or is_long):
                self._values[node], self._shared = f"%{self._shared}", self._shared + 1
                yield f"{self._values[node]} = {_bare(text)}"

    def _value(self, node: Node) -> str:
        return self._untyped(node) + (f":{type_name(node.type)}" if self._is_typed else "")

    def _untyped(self, node: Node) -> str:
        if isinstance(node, s.Element):
            return self._element(node)
        if (number := s.index_of(node)) is not None:
            text = self._index(number)
            return f"({text})" if " " in text and not number.atom else text
        if isinstance(node, Variable):
            return self.name(node)
        if isinstance(node, Constant):
            return repr(float(operators.decode(node.bits, node.type)))
        assert isinstance(node, Elementwise)
        operands = [self._values[operand] for operand in node.operands]
        if node.op in _SIGNS:
            return f"({operands[0]} {_SIGNS[node.op]} {operands[1]})"
        name = type_name(node.type) if node.op == "convert" else node.op
        return f"{name}({', '.join(map(_bare, operands))})"

    def _element(self, element: s.Element) -> str:
        computed = (_bare(self._values[operand]) for operand in element.operands[1:])
        indices = [next(computed) if at is None else self._index(at) for at in element.indices]
        text = f"{self._array(element.layout)}[{', '.join(indices)}]"
        text += f".part{element.part}" if element.part else ""
        if element.guard is None or s.index_of(element.guard) == s.index_of(s.TRUE):
            return text
        return f"({text} if {_bare(self._values[element.guard])})"

    def _array(self, layout: s.Layout) -> str:
        root = self.name(layout.root)
        return f"({root} + {self._index(layout.offset)})" if layout.offset.terms else root

    def _axes(self, axes: Sequence[s.Axis]) -> str:
        return ",".join(
            f" {self.name(each.variable)} < {self._index(each.extent)}" for each in axes
        )

    def _index(self, number: Index) -> str:
        return number.text(self.name)

    def _argument(self, name: str, data: s.Data) -> str:
        if isinstance(data, s.ScalarData):
            return f"{name}: {data.dtype}"
        return f"{name}: {data.dtype}[{', '.join(map(self._index, data.layout.shape))}]"

    def _result(self, data: s.Data) -> str:
        if isinstance(data, s.ArrayData):
            shape = ", ".join(map(self._index, data.layout.shape))
            return f"{self._array(data.layout)}: {data.dtype}[{shape}]"
        for node in in_order(data.parts):
            self._values[node] = self._value(node)
        return " + 1j * ".join(self._values[part] for part in data.parts)


def _bare(text: str) -> str:
    """Without the brackets around all of it."""
    depth = 0
    for place, letter in enumerate(text):
        depth += (letter == "(") - (letter == ")")
        if not depth:
            return text[1:-1] if place == len(text) - 1 and letter == ")" and place else text
    return text
