"""What a variable's use, documentation and name say of it, where its value is out of sight."""

import ast
import re
from collections import defaultdict

from streamhw.tools.advisor.recognition import catalog
from streamhw.tools.advisor.recognition.catalog import (
    OTHER,
    SEQUENCE,
    Fact,
    Role,
    array,
    scalar,
    words,
)
from streamhw.tools.advisor.recognition.scopes import Scope, dotted, last_name

_ARRAY_ATTRIBUTES = (
    words("shape ndim T dtype flags flat nbytes strides size") | catalog.METHODS.keys()
) - words("copy sort put view conjugate")
_LIST_METHODS = words("append extend insert pop")
_OTHER_METHODS = words(
    "items keys values get update setdefault add split join format startswith strip lower"
)
_WANT_NUMBERS = words(
    "builtins.range numpy.arange numpy.linspace numpy.eye builtins.int builtins.float"
)
_WANT_ARRAYS = (Role.REDUCE, Role.PRODUCT, Role.TAKE, Role.PUT, Role.WINDOW, Role.TRANSPOSE)

_DOCUMENTED = re.compile(r"^\s*(\w+(?:, ?\w+)*) ?(?::|\((?=[^)]*\):)) ?(.+)$", re.MULTILINE)
_ARRAY_WORDS = re.compile(r"array|matrix|vector|tensor", re.IGNORECASE)
_DIMENSIONS = re.compile(r"(\d)-?[dD]\b|\(([\w *+-]*(?:,[\w *+-]*)+)\)")
_NUMBER_WORDS = re.compile(r"^(non-?negative |positive )?(int|float|bool|scalar|number|complex)")
_OTHER_WORDS = re.compile(r"^(str|dict|callable|function|set|Path|slice|[{'\"])", re.IGNORECASE)
_SEQUENCE_WORDS = re.compile(r"^(list|tuple|sequence)", re.IGNORECASE)

_NUMBER_NAME = re.compile(
    r"[ijklmnN]\d?|n[xyzt]|d[txyz]|(n|num|max|min)_\w+|n(rows|cols|dim|steps|iter|obs|bins)"
    r"|(\w+_)?(size|len|length|count|iter|steps?|axis|order|start|stop|end|offset|rate|dim|seed"
    r"|[ar]?tol|eps|epsilon|alpha|beta|gamma|lr|scale|factor|threshold|width|height|degree)"
)
_ARRAY_NAME = re.compile(
    r"[A-MO-Z](\d|_\w+)?|(\w+_)?(arr|array|matrix|mat|vec|vector|data|weights?|values|points|grid"
    r"|image|img|samples|coefs?|coeffs|grad|residuals?|scores|pred|true|proba|positions)_?\d?"
)
_INDEX_NAME = re.compile(r"(\w+_)?(mask|indices|inds|idxs|ids|perm|permutation|labels)(_\w+)?")
_VECTOR_NAME = re.compile(r"[a-z]\d?|\w*(vec|vector|coef|grad|residual|weight)s?_?|beta|theta")


class NameUses:
    """The evidence in one scope's own code, by dotted name."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._firm: dict[str, list[Fact]] = defaultdict(list)
        #: Subscripted or measured: an array, unless something says otherwise.
        self.containers: set[str] = set()
        for node, parent in scope.nodes:
            self._note(node, parent)

    def firm(self, name: str) -> Fact:
        found = self._firm.get(name, [])
        return max(found, key=lambda f: (f.is_array, f.ndim is not None), default=Fact())

    def _say(self, node: ast.AST | None, fact: Fact) -> None:
        if name := dotted(node):
            self._firm[name].append(fact)

    def _note(self, node: ast.AST, parent: ast.AST) -> None:
        match node:
            case ast.Attribute():
                self._note_attribute(node, parent)
            case ast.Subscript():
                self._note_subscript(node)
            case ast.Call():
                self._note_call(node)
            case ast.BinOp(op=ast.MatMult()):
                self._say(node.left, array())
                self._say(node.right, array())
            case ast.Slice():
                for bound in (node.lower, node.upper, node.step):
                    self._say_numbers(bound, "int")
            case ast.Compare(ops=[op]) if type(op) in catalog.OPERATORS:
                if isinstance(parent, ast.If | ast.While | ast.IfExp | ast.BoolOp):
                    for side in (node.left, node.comparators[0]):
                        self._say_numbers(side)

    def _say_numbers(self, node: ast.AST | None, dtype: str = "") -> None:
        if isinstance(node, ast.BinOp):
            self._say_numbers(node.left, dtype)
            self._say_numbers(node.right, dtype)
        self._say(node, scalar(dtype))

    def _note_attribute(self, node: ast.Attribute, parent: ast.AST) -> None:
        targets = parent.targets[0] if isinstance(parent, ast.Assign) else None
        if node.attr == "shape" and isinstance(targets, ast.Tuple):
            self._say(node.value, array(len(targets.elts)))
        elif node.attr in _ARRAY_ATTRIBUTES and dotted(node.value) != "self":
            self._say(node.value, array())
        elif node.attr in _LIST_METHODS:
            self._say(node.value, Fact(SEQUENCE))
        elif node.attr in _OTHER_METHODS and isinstance(parent, ast.Call):
            self._say(node.value, Fact(OTHER))

    def _note_subscript(self, node: ast.Subscript) -> None:
        match node.slice:
            case ast.Constant(value=str()):
                self._say(node.value, Fact(OTHER))
            case ast.Tuple(elts=parts):
                constants = [part.value for part in parts if isinstance(part, ast.Constant)]
                added = constants.count(None) + sum(last_name(p) == "newaxis" for p in parts)
                self._say(node.value, array(None if ... in constants else len(parts) - added or 1))
            case _:
                self.containers.add(dotted(node.value))

    def _note_call(self, node: ast.Call) -> None:
        name = self._scope.resolve(node.func)
        if name in _WANT_NUMBERS or name.startswith("math."):
            for argument in node.args:
                self._say_numbers(argument)
        elif name in ("numpy.zeros", "numpy.ones", "numpy.empty") and node.args:
            for size in getattr(node.args[0], "elts", []):
                self._say_numbers(size, "int")
        elif name == "builtins.len" and node.args:
            self.containers.add(dotted(node.args[0]))
        elif name.startswith("numpy.") and node.args:
            if catalog.FUNCTIONS.get(name) in _WANT_ARRAYS or name.endswith("_like"):
                for argument in node.args[: 2 if name in ("numpy.dot", "numpy.matmul") else 1]:
                    self._say(argument, array())


def documented(scope: Scope) -> dict[str, Fact]:
    """From a docstring in NumPy's or Google's style."""
    node = scope.node
    text = isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node, clean=False)
    found: dict[str, Fact] = {}
    for names, kind in _DOCUMENTED.findall(text or ""):
        for name in names.split(","):
            found.setdefault(name.strip(), described(kind))
    return found


def described(kind: str) -> Fact:
    """From the words of a docstring or an annotation."""
    if _SEQUENCE_WORDS.match(kind):
        return Fact(SEQUENCE)
    if _ARRAY_WORDS.search(kind) and not kind.startswith("callable"):
        ndim = None
        if sizes := _DIMENSIONS.search(kind):
            ndim = int(sizes[1]) if sizes[1] else len(sizes[2].strip(", ").split(","))
        return array(ndim or None, "bool" if "bool" in kind else "")
    if _NUMBER_WORDS.match(kind):
        return scalar()
    return Fact(OTHER) if _OTHER_WORDS.match(kind) else Fact()


def named(name: str) -> Fact:
    name = name.rpartition(".")[2].strip("_")
    if _INDEX_NAME.fullmatch(name):
        return array(None, "bool" if "mask" in name else "int")
    if _NUMBER_NAME.fullmatch(name):
        return scalar()
    return array() if _ARRAY_NAME.fullmatch(name) else Fact()


def likely_ndim(node: ast.AST) -> int | None:
    """Of a factor: by custom matrices have capitals, and vectors do not."""
    name = last_name(node).strip("_")
    return 2 if name[:1].isupper() else 1 if _VECTOR_NAME.fullmatch(name) else None
