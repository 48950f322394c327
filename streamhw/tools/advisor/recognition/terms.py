"""An expression as a tree of array operations, down to operands that we do not look into."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field

from streamhw.tools.advisor.recognition import catalog
from streamhw.tools.advisor.recognition.catalog import Role
from streamhw.tools.advisor.recognition.scopes import Scope

_COMPREHENSIONS = (ast.ListComp, ast.GeneratorExp)


@dataclass(eq=False)
class Term:
    role: Role
    node: ast.AST
    #: The operation, as NumPy names it. Other libraries' names start with the library's.
    name: str = ""
    #: A method's receiver comes first.
    inputs: list["Term"] = field(default_factory=list)
    options: dict[str, "Term"] = field(default_factory=dict)
    #: Its place among the terms of its site.
    number: int = -1

    @property
    def parts(self) -> list["Term"]:
        return [*self.inputs, *self.options.values()]

    def walk(self) -> Iterator["Term"]:
        """Each term after its parts."""
        for part in self.parts:
            yield from part.walk()
        yield self

    def argument(self, position: int, keyword: str) -> "Term | None":
        return self.inputs[position] if position < len(self.inputs) else self.options.get(keyword)

    @property
    def destination(self) -> "Term | None":
        """The array that it writes in place."""
        if self.role in (Role.STORE, Role.UPDATE) or self.name == "copyto":
            return self.inputs[0]
        if self.role is Role.PUT and not self.name.startswith(("bincount", "histogram")):
            return self.inputs[0]
        if self.role is Role.MAP and self.name in catalog.UFUNCS and len(self.inputs) == 3:
            return self.inputs[2]
        return self.options.get("out")


def read_statement(node: ast.stmt, scope: Scope) -> Term | None:
    """For a statement whose target is part of the work."""
    match node:
        case ast.AugAssign() if not _is_text(node.value):
            inputs = [read(node.target, scope), read(node.value, scope)]
            return Term(Role.UPDATE, node, catalog.OPERATORS[type(node.op)], inputs)
        case ast.Assign(targets=[ast.Subscript() as target]) if not _is_text(target.slice):
            return Term(Role.STORE, node, "copy", [read(target, scope), read(node.value, scope)])
    return None


def read(node: ast.expr, scope: Scope) -> Term:
    match node:
        case ast.Constant():
            return Term(Role.CONSTANT, node)
        case ast.BinOp() if not _is_text(node.left) and not _is_text(node.right):
            return _operator(node, node.op, [node.left, node.right], scope)
        case ast.UnaryOp() if not isinstance(node.op, ast.Not):
            return _operator(node, node.op, [node.operand], scope)
        case ast.Compare(ops=[op], comparators=[right]):
            if type(op) in catalog.OPERATORS and not _is_text(right):
                return _operator(node, op, [node.left, right], scope)
        case ast.Attribute(ctx=ast.Load()) if node.attr in catalog.ATTRIBUTES:
            if not scope.resolve(node.value).startswith("numpy"):
                role = catalog.ATTRIBUTES[node.attr]
                return Term(role, node, node.attr, [read(node.value, scope)])
        case ast.Subscript():
            return _index(node, scope)
        case ast.Call():
            return _call(node, scope)
    return Term(Role.OPERAND, node)


def key_parts(node: ast.AST) -> list[ast.expr]:
    assert isinstance(node, ast.expr)
    return node.elts if isinstance(node, ast.Tuple) else [node]


def _is_text(node: ast.expr) -> bool:
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str | bytes)
    return isinstance(node, ast.JoinedStr)


def _operator(node: ast.expr, op: ast.AST, operands: list[ast.expr], scope: Scope) -> Term:
    inputs = [read(operand, scope) for operand in operands]
    if all(each.role is Role.CONSTANT for each in inputs):
        return Term(Role.CONSTANT, node)
    role = Role.PRODUCT if isinstance(op, ast.MatMult) else Role.MAP
    return Term(role, node, catalog.OPERATORS[type(op)], inputs)


def _index(node: ast.Subscript, scope: Scope) -> Term:
    is_load = isinstance(node.ctx, ast.Load)
    if is_load and (_is_text(node.slice) or scope.resolve(node.value).startswith("numpy.")):
        return Term(Role.OPERAND, node)
    indices = [p for p in key_parts(node.slice) if not isinstance(p, ast.Slice | ast.Starred)]
    key = Term(Role.KEY, node.slice, inputs=[read(index, scope) for index in indices])
    return Term(Role.INDEX, node, "index", [read(node.value, scope), key])


def _call(node: ast.Call, scope: Scope) -> Term:
    role, name, receiver = _callee(node, scope)
    operands = [*receiver, *node.args]
    is_spread = any(isinstance(each, ast.Starred) for each in operands)
    if role is Role.FOREIGN:
        return foreign(node, name, receiver)
    if role is None or is_spread or not operands or isinstance(operands[0], _COMPREHENSIONS):
        return Term(Role.OPERAND, node)
    inputs = [read(operand, scope) for operand in operands]
    options = {each.arg: read(each.value, scope) for each in node.keywords if each.arg}
    return Term(role, node, name, inputs, options)


def foreign(node: ast.Call, name: str, receiver: list[ast.expr]) -> Term:
    operands = [*receiver, *node.args, *(keyword.value for keyword in node.keywords)]
    plain = [each for each in operands if not isinstance(each, ast.Starred | ast.Constant)]
    return Term(Role.FOREIGN, node, name, [Term(Role.OPERAND, each) for each in plain])


def _callee(node: ast.Call, scope: Scope) -> tuple[Role | None, str, list[ast.expr]]:
    full = scope.resolve(node.func)
    role, name = catalog.FUNCTIONS.get(full), full.removeprefix("numpy.")
    if name == "where" and len(node.args) == 1:
        return Role.FOREIGN, name, []
    if name.startswith("builtins.") and role is Role.REDUCE and len(node.args) != 1:
        return None, name, []
    if role:
        return role, "absolute" if name in ("abs", "builtins.abs") else name, []
    if full.partition(".")[0] in catalog.LIBRARIES:
        return None if name in catalog.INQUIRIES else Role.FOREIGN, name, []
    # `from model import weights` may name an array, but `torch.sum` is no method.
    if isinstance(node.func, ast.Attribute) and not _is_module_call(node, full):
        return catalog.METHODS.get(node.func.attr), node.func.attr, [node.func.value]
    return None, name, []


def _is_module_call(node: ast.Call, full: str) -> bool:
    return full.count(".") == 1 and bool(node.args)
