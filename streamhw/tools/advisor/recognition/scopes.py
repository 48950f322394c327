"""Which files are the user's, where each name is bound, and which function it stands for."""

import ast
import builtins
import os
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from streamhw.tools.advisor.recognition import catalog

_LIBRARY_FOLDERS = ("site-packages", "dist-packages")
_OUR_FOLDER = __file__.rpartition(f"{os.sep}tools{os.sep}advisor{os.sep}")[0]
_STANDARD_FOLDER = os.__file__.rpartition(os.sep)[0]
#: These mean NumPy by convention, however they were bound.
_NUMPY_NAMES = ("np", "numpy", "xp")
_STAR_MODULES = ("numpy", "numpy.linalg", "math", "pylab")
_MOST_ALIASES = 4
Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def is_own(module: str, file: str, included: Sequence[str]) -> bool:
    """`included` names installed packages and modules that count all the same."""
    if any(module == name or module.startswith(f"{name}.") for name in included):
        return True
    if module.partition(".")[0] == "streamhw" or file.startswith(_OUR_FOLDER + os.sep):
        return False
    is_standard = file.startswith(_STANDARD_FOLDER + os.sep) and (
        module.partition(".")[0] in sys.stdlib_module_names or module.startswith("_sysconfig")
    )
    return not is_standard and not any(
        f"{os.sep}{name}{os.sep}" in file for name in _LIBRARY_FOLDERS
    )


class How(Enum):
    VALUE = auto()
    UPDATE = auto()
    #: The target of a `for`.
    ELEMENT = auto()
    PARAMETER = auto()
    IMPORT = auto()
    DEFINITION = auto()
    OTHER = auto()


@dataclass(eq=False)
class Binding:
    how: How
    scope: "Scope"
    #: The line after which the binding holds.
    line: int
    #: The value, the iterable, the `ast.arg` or the definition.
    node: ast.AST | None = None
    #: Where the name stands in a tuple that is unpacked.
    path: tuple[int, ...] = ()
    imported: str = ""


@dataclass(eq=False)
class Scope:
    node: ast.AST
    parent: "Scope | None" = None
    #: By dotted name, so that `self.u = ...` is a binding too.
    bindings: dict[str, list[Binding]] = field(default_factory=lambda: defaultdict(list))
    stars: list[str] = field(default_factory=list)
    #: The nodes of its own code, each with its parent.
    nodes: list[tuple[ast.AST, ast.AST]] = field(default_factory=list)

    @property
    def name(self) -> str:
        if self.parent is None:
            return "<module>"
        return getattr(self.node, "name", "<lambda>")

    def lookup(self, name: str) -> list[Binding]:
        scope: Scope | None = self
        while scope:
            is_visible = scope is self or not isinstance(scope.node, ast.ClassDef)
            if name in scope.bindings and is_visible:
                return scope.bindings[name]
            scope = scope.parent
        return []

    def resolve(self, node: ast.AST | None, depth: int = 0) -> str:
        """The full name of an imported or built-in thing, as `numpy.linalg.norm`, or ""."""
        if isinstance(node, ast.Attribute):
            owner = self.resolve(node.value, depth)
            return owner and f"{owner}.{node.attr}"
        if not isinstance(node, ast.Name):
            return ""
        if node.id in _NUMPY_NAMES:
            return "numpy"
        bindings = self.lookup(node.id)
        if imports := [each.imported for each in bindings if each.how is How.IMPORT]:
            return next((name for name in imports if name.startswith("numpy")), imports[0])
        if len(bindings) == 1 and bindings[0].how is How.VALUE and depth < _MOST_ALIASES:
            alias = bindings[0].scope.resolve(bindings[0].node, depth + 1)
            return alias if alias == "numpy" or alias in catalog.FUNCTIONS else ""
        return "" if bindings else self._unbound(node.id)

    def _unbound(self, name: str) -> str:
        if self.parent:
            return self.parent._unbound(name)
        for module in reversed(self.stars):
            if f"{module}.{name}" in catalog.FUNCTIONS:
                return f"{module}.{name}"
        if hasattr(builtins, name):
            return f"builtins.{name}"
        return f"{self.stars[0]}.{name}" if self.stars else ""


def dotted(node: ast.AST | None) -> str:
    """`a.b.c` for a name or a chain of attributes, and "" for anything else."""
    if isinstance(node, ast.Attribute):
        owner = dotted(node.value)
        return owner and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def last_name(node: ast.AST) -> str:
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def scopes_of(module: ast.Module) -> dict[ast.AST, Scope]:
    """By the node that opens each."""
    found: dict[ast.AST, Scope] = {module: Scope(module)}
    pending: list[tuple[ast.AST, ast.AST, Scope]] = [
        (statement, module, found[module]) for statement in reversed(module.body)
    ]
    while pending:
        node, parent, scope = pending.pop()
        scope.nodes.append((node, parent))
        _bind(node, scope)
        if isinstance(node, Function | ast.ClassDef):
            scope = found[node] = Scope(node, scope)
        pending += [(child, node, scope) for child in reversed(children(node))]
    return found


def children(node: ast.AST) -> list[ast.AST]:
    """Without the leaves that only mark a context or an operator."""
    return [child for child in ast.iter_child_nodes(node) if child._fields]


def _bind(node: ast.AST, scope: Scope) -> None:
    match node:
        case ast.Name() | ast.Constant() | ast.Attribute() | ast.Call():
            pass
        case ast.Assign():
            for target in node.targets:
                _bind_target(target, Binding(How.VALUE, scope, _end(node), node.value))
        case ast.AnnAssign() | ast.NamedExpr() if node.value:
            _bind_target(node.target, Binding(How.VALUE, scope, _end(node), node.value))
        case ast.AugAssign():
            _bind_target(node.target, Binding(How.UPDATE, scope, _end(node), node.value))
        case ast.For():
            _bind_target(node.target, Binding(How.ELEMENT, scope, node.lineno - 1, node.iter))
        case ast.ListComp() | ast.GeneratorExp() | ast.SetComp() | ast.DictComp():
            for each in node.generators:
                _bind_target(each.target, Binding(How.ELEMENT, scope, node.lineno - 1, each.iter))
        case ast.withitem(optional_vars=ast.expr() as target):
            _bind_target(target, Binding(How.OTHER, scope, target.lineno))
        case ast.arg():
            scope.bindings[node.arg].append(Binding(How.PARAMETER, scope, 0, node))
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            scope.bindings[node.name].append(Binding(How.DEFINITION, scope, node.lineno, node))
        case ast.Import() | ast.ImportFrom():
            _bind_import(node, scope)


def _end(node: ast.stmt | ast.expr) -> int:
    return node.end_lineno or node.lineno


def _bind_target(target: ast.AST, binding: Binding) -> None:
    if name := dotted(target):
        binding.scope.bindings[name].append(binding)
    elif isinstance(target, ast.Tuple | ast.List):
        for position, part in enumerate(target.elts):
            value, path = binding.node, (*binding.path, position)
            is_pairwise = isinstance(value, ast.Tuple) and len(value.elts) == len(target.elts)
            if binding.how is How.VALUE and isinstance(value, ast.Tuple) and is_pairwise:
                value, path = value.elts[position], ()
            _bind_target(part, Binding(binding.how, binding.scope, binding.line, value, path))


def _bind_import(node: ast.Import | ast.ImportFrom, scope: Scope) -> None:
    for alias in node.names:
        if isinstance(node, ast.Import):
            name = alias.asname or alias.name.partition(".")[0]
            full = alias.name if alias.asname else name
        elif alias.name == "*":
            if node.module in _STAR_MODULES:
                scope.stars.append("numpy" if node.module == "pylab" else node.module)
            continue
        else:
            name = alias.asname or alias.name
            full = f"{'.' * node.level}{node.module or ''}.{alias.name}"
        scope.bindings[name].append(Binding(How.IMPORT, scope, node.lineno, imported=full))
