"""What a legal program is. It is checked after each pass."""

from typing import TypeAlias

from streamhw import operators
from streamhw.ir.graph import in_order
from streamhw.ir.nodes import Constant, Elementwise, Node
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import Variable
from streamhw.operators.scalars import BOOL, IntType

#: The variables that have a value on every path to a place. None where no path leads.
Defined: TypeAlias = frozenset[Variable] | None


class IllegalProgram(AssertionError):
    """A fault of the compiler."""


def verify(program: s.Program) -> None:
    for check in program.preconditions:
        _require(all(v.is_argument for v in s.variables_read(check)), check, "reads the device")
    defined = _Flow().body(program.body, frozenset())
    if defined is not None and (missing := _undefined(program.returned, defined)):
        raise IllegalProgram(f"{program.name}: its results read {missing}, which has no value")


def _undefined(read: set[Variable], defined: frozenset[Variable]) -> list[Variable]:
    return [each for each in read - defined if not each.is_argument]


def _require(holds: object, statement: s.Statement, problem: str) -> None:
    if not holds:
        raise IllegalProgram(f"{statement.source}: this {type(statement).__name__} {problem}")


def _met(*paths: Defined) -> Defined:
    reached = [path for path in paths if path is not None]
    return frozenset.intersection(*reached) if reached else None


class _Flow:
    def __init__(self) -> None:
        self._exits: dict[s.Label, Defined] = {}

    def body(self, body: s.Body, defined: Defined) -> Defined:
        for statement in body:
            if defined is not None:
                missing = _undefined(s.variables_read(statement), defined)
                _require(not missing, statement, f"reads {missing}, which has no value")
                _check_types(statement)
                defined = self._statement(statement, defined)
        return defined

    def _statement(self, statement: s.Statement, defined: frozenset[Variable]) -> Defined:
        written = defined | set(s.variables_written(statement))
        match statement:
            case s.For():
                self.body(statement.body, written)
                return defined
            case s.Loop():
                self.body(statement.body, defined)
                return None
            case s.If():
                return _met(*(self.body(each, defined) for each in s.bodies_of(statement)))
            case s.Block():
                self._exits[statement.label] = None
                return _met(self.body(statement.body, defined), self._exits.pop(statement.label))
            case s.Exit():
                _require(statement.label in self._exits, statement, "is outside its block")
                self._exits[statement.label] = _met(self._exits[statement.label], defined)
                return None
            case s.Check() if s.index_of(statement.failed) == s.index_of(s.TRUE):
                return None
        return written


def _check_types(statement: s.Statement) -> None:
    pairs: list[tuple[object, Node]] = []
    for effect in s.effects_of(statement):
        if isinstance(effect, s.Assign):
            pairs += [(t.type, v) for t, v in zip(effect.targets, effect.values, strict=True)]
        elif isinstance(effect, s.Store):
            pairs.append((effect.target.type, effect.value))
        else:
            pairs.append((BOOL, effect.failed))
    if isinstance(statement, s.Reduce):
        pairs += [(t.type, v) for t, v in zip(statement.targets, statement.terms, strict=True)]
        is_scalar = [isinstance(target, Variable) for target in statement.targets]
        _require(not (statement.kept and any(is_scalar)), statement, "keeps axes in a variable")
    if isinstance(statement, s.If):
        pairs.append((BOOL, statement.condition))
    _require(all(type_ == node.type for type_, node in pairs), statement, "mixes types")
    for node in in_order([*s.values_of(statement), *s.elements_written(statement)]):
        _require(_is_legal(node), statement, f"holds {node!r}")


def _is_legal(node: Node) -> bool:
    types = tuple(operand.type for operand in node.operands)
    if node.shape:
        return False
    if isinstance(node, s.Element):
        computed = node.indices.count(None)
        has_operands = len(types) == computed + 1 and types[0] == BOOL if types else not computed
        are_integers = all(isinstance(each, IntType) for each in types)
        return has_operands and are_integers and len(node.indices) == len(node.layout.shape)
    if isinstance(node, Elementwise):
        return operators.supports(node.op, types, node.type)
    return isinstance(node, Constant | Variable | s.IndexValue)
