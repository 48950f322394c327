"""Compiles one statement or expression, with what Python cannot overload rewritten into calls.

Those are `and`, `or`, `not`, `if ... else`, chained comparisons, `in` and the indexing of lists.
"""

import ast
import copy
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import Any

from streamhw.frontend.program import control, scalars
from streamhw.frontend.program.python import contains, indexed

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def own_nodes(nodes: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """Within one function."""
    for node in nodes:
        yield node
        if isinstance(node, _COMPREHENSIONS):
            yield from (n.target for n in ast.walk(node) if isinstance(n, ast.NamedExpr))
        elif not isinstance(node, _SCOPES):
            yield from own_nodes(list(ast.iter_child_nodes(node)))


def _both(is_and: bool, first: Any, rest: Callable[[], Any]) -> Any:
    sides = (rest, lambda: first)
    return control.choose(first, *(sides if is_and else sides[::-1]))


def _test(is_and: bool, first: Any, rest: Callable[[], Any]) -> Any:
    """Where only the truth of the result matters."""
    sides = (lambda: scalars.truth(rest()), lambda: not is_and)
    return control.choose(first, *(sides if is_and else sides[::-1]))


def _not(thing: Any) -> Any:
    return scalars.truth(thing) ^ True


def _chain(left: Any, *links: tuple[str, Callable[[], Any]]) -> Any:
    name, right = links[0][0], links[0][1]()
    if name in ("In", "NotIn"):
        holds = contains(right, left)
        holds = holds if name == "In" else _not(holds)
    else:
        holds = _RELATIONS[name](left, right)
    return _both(True, holds, lambda: _chain(right, *links[1:])) if links[1:] else holds


_RELATIONS = {
    **{"Lt": operator.lt, "LtE": operator.le, "Gt": operator.gt, "GtE": operator.ge},
    **{"Eq": operator.eq, "NotEq": operator.ne, "Is": operator.is_, "IsNot": operator.is_not},
}
HOOKS = {
    "__both__": _both,
    "__test__": _test,
    "__not__": _not,
    "__choose__": control.choose,
    "__chain__": _chain,
    "__indexed__": indexed,
}


def _hook(name: str, *arguments: ast.expr | str | bool) -> ast.expr:
    given = [each if isinstance(each, ast.expr) else ast.Constant(each) for each in arguments]
    return ast.Call(ast.Name(f"__{name}__", ast.Load()), given, [])


def _later(node: ast.expr) -> ast.expr:
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), node)


class _Expressions(ast.NodeTransformer):
    def test(self, node: ast.expr) -> ast.expr:
        return (
            self._joined(node, "test", self.test)
            if isinstance(node, ast.BoolOp)
            else self.visit(node)
        )

    def visit(self, node: ast.AST) -> Any:
        return ast.copy_location(super().visit(node), node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        return self._joined(node, "both", self.visit)

    def _joined(
        self, node: ast.BoolOp, hook: str, visit: Callable[[ast.expr], ast.expr]
    ) -> ast.expr:
        *firsts, result = map(visit, node.values)
        for first in reversed(firsts):
            result = _hook(hook, isinstance(node.op, ast.And), first, _later(result))
        return ast.copy_location(result, node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        is_not = isinstance(node.op, ast.Not)
        return _hook("not", self.test(node.operand)) if is_not else self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        sides = (_later(self.visit(each)) for each in (node.body, node.orelse))
        return _hook("choose", self.test(node.test), *sides)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if len(node.ops) == 1 and not isinstance(node.ops[0], ast.In | ast.NotIn):
            return node
        pairs = zip(node.ops, node.comparators, strict=True)
        links = ([ast.Constant(type(op).__name__), _later(each)] for op, each in pairs)
        return _hook("chain", node.left, *(ast.Tuple(link, ast.Load()) for link in links))

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        return _hook("bind", node.target.id, self.visit(node.value))

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            node.value = _hook("indexed", node.value)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        self.generic_visit(node)
        return ast.Assign([node.target], node.value) if node.value else ast.Pass()

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        for argument in ast.walk(node.args):
            if isinstance(argument, ast.arg):
                argument.annotation = None
        if not any(isinstance(each, ast.Yield | ast.YieldFrom) for each in own_nodes(node.body)):
            node.body = [ast.Pass()]
        node.decorator_list, node.returns = [], None
        return self.generic_visit(node)


@functools.lru_cache(maxsize=4096)
def code_of(node: ast.stmt | ast.expr, file: str, is_test: bool = False) -> CodeType:
    rewriter, own = _Expressions(), copy.deepcopy(node)
    if isinstance(own, ast.stmt):
        return compile(
            ast.fix_missing_locations(ast.Module([rewriter.visit(own)], [])), file, "exec"
        )
    tree = ast.Expression(rewriter.test(own) if is_test else rewriter.visit(own))
    return compile(ast.fix_missing_locations(tree), file, "eval")


@functools.lru_cache(maxsize=1024)
def storing(target: ast.expr, file: str) -> CodeType:
    value = ast.Name("__value__", ast.Load())
    return code_of(ast.copy_location(ast.Assign([target], value), target), file)


@functools.lru_cache(maxsize=4096)
def caller_at(file: str, line: int) -> CodeType:
    return compile(ast.increment_lineno(ast.parse("work()", mode="eval"), line - 1), file, "eval")
