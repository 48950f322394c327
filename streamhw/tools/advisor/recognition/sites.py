"""The places in a module that may hold an idiom."""

import ast
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from streamhw.tools.advisor.recognition import catalog, terms
from streamhw.tools.advisor.recognition.catalog import Fact, Role
from streamhw.tools.advisor.recognition.idioms import Facts, idioms_in
from streamhw.tools.advisor.recognition.loops import LoopStatement, statements_in
from streamhw.tools.advisor.recognition.nests import (
    Nest,
    element_idiom,
    nests_in,
    pass_idiom,
)
from streamhw.tools.advisor.recognition.patterns import IdiomPattern
from streamhw.tools.advisor.recognition.scopes import (
    Function,
    How,
    Scope,
    children,
    last_name,
    scopes_of,
)
from streamhw.tools.advisor.recognition.terms import Term

#: Functions given to these are compiled from their bytecode or source, so must stay as they are.
_COMPILERS = catalog.words("jit njit vectorize guvectorize stencil cfunc jitclass kernel script")
_WHOLE_VALUE = (ast.Assign, ast.AnnAssign, ast.Return, ast.Expr)
_NO_WORK = (Role.OPERAND, Role.CONSTANT, Role.KEY, Role.VIEW, Role.TRANSPOSE)
_INTEGERS = ("builtins.range", "builtins.len", "builtins.int", "builtins.float")


@dataclass(eq=False)
class Site:
    """A largest tree of array operations."""

    root: Term
    scope: Scope
    statement: ast.stmt
    terms: list[Term] = field(init=False)

    def __post_init__(self) -> None:
        self.terms = list(self.root.walk())
        for number, term in enumerate(self.terms):
            term.number = number

    @property
    def is_whole(self) -> bool:
        """It is all that its statement computes."""
        value = self.statement.value if isinstance(self.statement, _WHOLE_VALUE) else None
        return self.root.node in (self.statement, value)

    @property
    def shown(self) -> ast.AST:
        return self.statement if self.is_whole else self.root.node


class Module:
    """Raises what `ast.parse` raises."""

    def __init__(self, file: str, text: str, patterns: Sequence[IdiomPattern] = ()) -> None:
        self.file, self.text, self.patterns = file, text, patterns
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.tree = ast.parse(text, file)
        self.scopes = scopes_of(self.tree)

    @cached_property
    def sites(self) -> list[Site]:
        return [site for scope in self.scopes.values() for site in self._sites_in(scope)]

    @cached_property
    def nests(self) -> list[Nest]:
        found = []
        for scope in self.scopes.values():
            wanted = [each for each in self._loop_statements[scope] if self.loop_idiom(each)]
            found += nests_in(scope, wanted)
        return found

    def idioms_at(self, site: Site, facts: Facts) -> list[str]:
        """The site's own idiom first, then any others that it holds."""
        found = idioms_in(site.root, facts, site.is_whole)
        in_loop = self._loop_statement_of.get(site.statement) if site.is_whole else None
        if in_loop and (lifted := _lifted(in_loop, found)):
            found = list(dict.fromkeys([lifted, *found]))
        if self.patterns and any(fact.may_be_array for fact in facts):
            known = {term.node: facts[term.number] for term in site.terms[::-1]}
            nodes = [term.node for term in site.terms[::-1] if term.role is not Role.OPERAND]
            if own := self._own_idiom([site.shown, *nodes], site.scope, known.get):
                return [own, *found]
        return found

    def loop_idiom(self, statement: LoopStatement) -> str | None:
        own = self._own_idiom([statement.node], statement.scope, lambda _: None)
        return own or element_idiom(statement)

    def is_compiled(self, scope: Scope | None) -> bool:
        if scope is None:
            return False
        decorators = getattr(scope.node, "decorator_list", [])
        is_given = scope.name in self._compiled_names or scope.node in self._compiled_names
        return is_given or any(map(_is_compiler, decorators)) or self.is_compiled(scope.parent)

    def code_of(self, node: ast.AST) -> str:
        assert isinstance(node, ast.stmt | ast.expr)
        if node.lineno != node.end_lineno:
            return ast.unparse(node)
        return self._lines[node.lineno - 1].encode()[node.col_offset : node.end_col_offset].decode()

    @cached_property
    def _lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def _compiled_names(self) -> set[object]:
        calls = (n for s in self.scopes.values() for n, _ in s.nodes if isinstance(n, ast.Call))
        given = (call.args[0] for call in calls if call.args and _is_compiler(call))
        return {last_name(each) or each for each in given}

    @cached_property
    def _loop_statements(self) -> dict[Scope, list[LoopStatement]]:
        return {
            scope: [s for s in statements_in(scope) if s.used] for scope in self.scopes.values()
        }

    @cached_property
    def _loop_statement_of(self) -> dict[ast.AST, LoopStatement]:
        return {each.node: each for found in self._loop_statements.values() for each in found}

    def _own_idiom(
        self, nodes: list[ast.AST], scope: Scope, fact_of: Callable[[ast.AST], Fact | None]
    ) -> str | None:
        for pattern in self.patterns:
            for holes in (holes for node in nodes for holes in pattern.match(node, scope)):
                if pattern.allows(holes, lambda node: fact_of(node) or Fact()):
                    return pattern.name
        return None

    def _sites_in(self, scope: Scope) -> Iterator[Site]:
        body = getattr(scope.node, "body", [])
        if not isinstance(body, list):
            body = [ast.copy_location(ast.Expr(body), body)]
        pending: list[tuple[ast.AST, ast.stmt]] = [(each, each) for each in reversed(body)]
        while pending:
            node, statement = pending.pop()
            statement = node if isinstance(node, ast.stmt) else statement
            inner = _code_within(node)
            if root := self._term_at(node, scope):
                site = Site(root, scope, statement)
                if _may_work(site):
                    yield site
                inner = _outside(root)
            pending += [(each, statement) for each in reversed(inner)]

    def _term_at(self, node: ast.AST, scope: Scope) -> Term | None:
        if isinstance(node, ast.stmt):
            return terms.read_statement(node, scope)
        if not isinstance(node, ast.expr) or isinstance(
            getattr(node, "ctx", 0), ast.Store | ast.Del
        ):
            return None
        root = terms.read(node, scope)
        if root.role is Role.OPERAND and isinstance(node, ast.Call):
            if any(pattern.match(node, scope) for pattern in self.patterns):
                return terms.foreign(node, last_name(node.func), [])
        if root.role is Role.OPERAND:
            return None
        for term in root.walk():
            if term.role is Role.FOREIGN and term is not root:
                term.role, term.inputs = Role.OPERAND, []
        return root


def _lifted(statement: LoopStatement, found: list[str]) -> str | None:
    """A loop over rows can make a larger idiom of the work on each row."""
    lifted = pass_idiom(statement)
    if found[:1] == ["reduction"] and not statement.reduced:
        return lifted if lifted in ("matvec", "matmul", "stencil") else None
    is_rows = found == ["stream"] and lifted in ("stencil", "transpose")
    return lifted if is_rows else None


def _is_compiler(node: ast.expr) -> bool:
    while isinstance(node, ast.Call):
        is_partial = last_name(node.func) == "partial" and node.args
        node = node.args[0] if is_partial else node.func
    is_numpy = isinstance(node, ast.Attribute) and last_name(node.value) in ("np", "numpy")
    return last_name(node) in _COMPILERS and not is_numpy


def _code_within(node: ast.AST) -> list[ast.AST]:
    """Annotations and `case` patterns are not ordinary code, and a function has its own scope."""
    if (
        isinstance(node, Function | ast.ClassDef | ast.pattern)
        or type(node).__name__ == "TypeAlias"
    ):
        return []
    if isinstance(node, ast.AnnAssign):
        return [node.value] if node.value else []
    return children(node)


def _outside(root: Term) -> list[ast.AST]:
    """The expressions within a site that are not its own terms."""
    found: list[ast.AST] = []
    for term in root.walk():
        if term.role is Role.OPERAND:
            found.append(term.node)
        elif term.role is Role.KEY:
            parts = terms.key_parts(term.node)
            found += [part for part in parts if isinstance(part, ast.Slice | ast.Starred)]
    return found


def _may_work(site: Site) -> bool:
    if site.is_whole and any(term.role is Role.TRANSPOSE for term in site.terms):
        return True
    return any(
        not _is_number(term.inputs[1] if term.role is Role.INDEX else term, site.scope)
        or term.role is Role.FOREIGN
        for term in site.terms
        if term.role not in _NO_WORK
    )


def _is_number(term: Term, scope: Scope) -> bool:
    """Only where the source leaves no doubt."""
    if term.role in (Role.MAP, Role.KEY, Role.UPDATE):
        return all(_is_number(each, scope) for each in term.inputs)
    if isinstance(term.node, ast.Name):
        bindings = scope.bindings.get(term.node.id, [])
        return bool(bindings) and all(
            each.how is not How.PARAMETER and _gives_number(each.node, scope) for each in bindings
        )
    return term.role is Role.CONSTANT or _gives_number(term.node, scope)


def _gives_number(node: ast.AST | None, scope: Scope) -> bool:
    if isinstance(node, ast.Constant):
        return isinstance(node.value, int | float)
    return isinstance(node, ast.Call) and scope.resolve(node.func) in _INTEGERS
