"""Users' own idioms. Each line of a pattern file reads

    NAME: PYTHON [where $x is array, $a is scalar, ...]

In PYTHON, `$x` stands for any expression, the same one wherever it recurs, and `...` for any
further arguments of a call. `np` is NumPy, however the program imports it.
"""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass

from streamhw.tools.advisor.recognition.catalog import SCALAR, UNKNOWN, Fact
from streamhw.tools.advisor.recognition.scopes import Scope, dotted
from streamhw.util.errors import InputError

_HOLE = "__hole_"
_LINE = re.compile(r"(?P<name>[A-Za-z][\w-]*)\s*:\s*(?P<code>.+?)(\s+where\s+(?P<where>\$.*))?")
_CONDITION = re.compile(r"\$(?P<hole>\w+)\s+is\s+(?P<kind>\w+)", re.IGNORECASE)
_KINDS: dict[str, Callable[[Fact], bool]] = {
    "array": lambda fact: fact.is_array,
    "scalar": lambda fact: fact.kind == SCALAR,
    "vector": lambda fact: fact.is_array and fact.ndim in (1, None),
    "matrix": lambda fact: fact.is_array and fact.ndim in (2, None),
}

#: What each `$name` matched.
Holes = dict[str, ast.AST]


@dataclass(frozen=True)
class IdiomPattern:
    name: str
    tree: ast.AST
    conditions: tuple[tuple[str, str], ...]

    def match(self, node: ast.AST, scope: Scope) -> list[Holes]:
        """Every way in which it matches: `+` and `*` match either way round."""
        return _matches(self.tree, node, scope, {})

    def allows(self, holes: Holes, fact_of: Callable[[ast.AST], Fact]) -> bool:
        facts = ((fact_of(holes[hole]), kind) for hole, kind in self.conditions)
        return all(fact.kind == UNKNOWN or _KINDS[kind](fact) for fact, kind in facts)


def parse_patterns(text: str, file: str) -> list[IdiomPattern]:
    patterns = []
    for number, line in enumerate(text.split("\n"), 1):
        if line := re.sub(r"(^|\s)#.*", "", line).strip():
            try:
                patterns.append(_parse(line))
            except InputError as error:
                raise InputError(f"{file}:{number}: {error}\n    {line}") from None
    return patterns


def _parse(line: str) -> IdiomPattern:
    if not (parts := _LINE.fullmatch(line)):
        raise InputError("write a name, a colon and the code, as in `axpy: $a * $x + $y`")
    try:
        (statement,) = ast.parse(parts["code"].replace("$", _HOLE)).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError("the pattern is not one Python expression or assignment") from None
    tree = statement.value if isinstance(statement, ast.Expr) else statement
    if not isinstance(tree, ast.expr | ast.Assign | ast.AugAssign) or dotted(tree):
        raise InputError("the pattern must be an operation, a call or an assignment")
    holes = {_hole(node) for node in ast.walk(tree)}
    written = parts["where"].split(",") if parts["where"] else []
    return IdiomPattern(
        parts["name"], tree, tuple(_condition(each.strip(), holes) for each in written)
    )


def _condition(text: str, holes: set[str]) -> tuple[str, str]:
    parts = _CONDITION.fullmatch(text)
    if not parts or parts["kind"].lower() not in _KINDS:
        raise InputError(f"{text!r} is not `$name is KIND`, with KIND one of {', '.join(_KINDS)}")
    if parts["hole"] not in holes:
        raise InputError(f"${parts['hole']} is not in the pattern")
    return parts["hole"], parts["kind"].lower()


def _hole(node: object) -> str:
    is_hole = isinstance(node, ast.Name) and node.id.startswith(_HOLE)
    return getattr(node, "id", "").removeprefix(_HOLE) if is_hole else ""


def _matches(pattern: object, node: object, scope: Scope, holes: Holes) -> list[Holes]:
    if not isinstance(pattern, ast.AST) or not isinstance(node, ast.AST):
        if isinstance(pattern, list) and isinstance(node, list) and len(pattern) == len(node):
            return _all_match(list(zip(pattern, node, strict=True)), scope, holes)
        return [holes] if pattern == node else []
    if hole := _hole(pattern):
        is_same = hole not in holes or ast.unparse(holes[hole]) == ast.unparse(node)
        return [{hole: node} | holes] if is_same and isinstance(node, ast.expr) else []
    if (name := dotted(pattern)) and _HOLE not in name:
        full = re.sub(r"^np\.", "numpy.", name)
        return [holes] if name == dotted(node) or full == scope.resolve(node) else []
    if type(pattern) is not type(node):
        return []
    if isinstance(pattern, ast.Call) and isinstance(node, ast.Call):
        return _call_matches(pattern, node, scope, holes)
    fields = [name for name in pattern._fields if name not in ("ctx", "kind", "type_comment")]
    found = _all_match([(getattr(pattern, f), getattr(node, f)) for f in fields], scope, holes)
    if isinstance(pattern, ast.BinOp) and isinstance(node, ast.BinOp):
        if isinstance(node.op, ast.Add | ast.Mult) and type(pattern.op) is type(node.op):
            pairs = [(pattern.left, node.right), (pattern.right, node.left)]
            found += _all_match(list(pairs), scope, holes)
    return found


def _call_matches(pattern: ast.Call, node: ast.Call, scope: Scope, holes: Holes) -> list[Holes]:
    wanted, given = pattern.args, node.args
    keywords = {each.arg: each.value for each in node.keywords}
    if wanted and isinstance(wanted[-1], ast.Constant) and wanted[-1].value is ...:
        wanted, given = wanted[:-1], given[: len(wanted) - 1]
    elif len(keywords) != len(pattern.keywords):
        return []
    pairs: list[tuple[object, object]] = [(pattern.func, node.func), (wanted, given)]
    pairs += [(each.value, keywords.get(each.arg)) for each in pattern.keywords]
    return _all_match(pairs, scope, holes)


def _all_match(pairs: list[tuple[object, object]], scope: Scope, holes: Holes) -> list[Holes]:
    found = [holes]
    for pattern, node in pairs:
        found = [more for each in found for more in _matches(pattern, node, scope, each)]
    return found
