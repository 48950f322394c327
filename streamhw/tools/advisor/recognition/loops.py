"""The statements of Python loops in one form, `target[...] (+)= value`, and their accesses.

Loop variables that hold elements become subscripts, and temporaries are replaced by their values.
"""

import ast
import copy
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from streamhw.tools.advisor.recognition import catalog
from streamhw.tools.advisor.recognition.scopes import Scope, children, dotted, last_name
from streamhw.tools.advisor.recognition.terms import key_parts

#: Past this many nodes, a temporary is left as a name.
_LARGEST_TEMPORARY = 200
_ACCUMULATING = catalog.words("add subtract multiply bitwise_or bitwise_and bitwise_xor")
_REDUCERS = {"sum": "add", "fsum": "add", "mean": "add", "prod": "multiply"}
_REDUCERS |= {"max": "maximum", "min": "minimum", "any": "bitwise_or", "all": "bitwise_and"}
_COLLECTORS = ("list", "tuple", "fromiter")
_EXTREMES = {"max": "maximum", "maximum": "maximum", "min": "minimum", "minimum": "minimum"}
_SCALAR_FUNCTIONS = catalog.words("abs min max int float round len pow range enumerate zip")


@dataclass(frozen=True)
class Index:
    node: ast.expr
    counters: frozenset[str]
    #: It is itself read from an array, as in `a[b[i]]`.
    is_indirect: bool

    @property
    def text(self) -> str:
        return ast.unparse(self.node)


@dataclass(frozen=True)
class Access:
    """`array[i][j]` and `array[i, j]` alike."""

    array: str
    indices: tuple[Index, ...]

    @property
    def counters(self) -> frozenset[str]:
        return frozenset().union(*(index.counters for index in self.indices))

    @property
    def order(self) -> list[frozenset[str]]:
        return [index.counters for index in self.indices if index.counters]

    @property
    def is_indirect(self) -> bool:
        return any(index.is_indirect for index in self.indices)

    @property
    def has_slices(self) -> bool:
        return any(isinstance(index.node, ast.Slice) for index in self.indices)

    @property
    def position(self) -> tuple[str, ...]:
        return tuple(index.text for index in self.indices)


def access_of(node: ast.AST, counters: frozenset[str]) -> Access | None:
    keys: list[ast.expr] = []
    while isinstance(node, ast.Subscript):
        keys[:0], node = key_parts(node.slice), node.value
    array = dotted(node)
    if not keys or not array or array.endswith(".shape"):
        return None
    indices = (
        Index(key, names_in(key) & counters, any(a.counters for a in accesses_in(key, counters)))
        for key in keys
    )
    return Access(array, tuple(indices))


def accesses_in(node: ast.AST, counters: frozenset[str]) -> Iterator[Access]:
    """The outermost ones: `a[b[i]]` is one access."""
    if access := access_of(node, counters):
        yield access
    else:
        for child in children(node):
            yield from accesses_in(child, counters)


def names_in(node: ast.AST) -> frozenset[str]:
    return frozenset(each.id for each in ast.walk(node) if isinstance(each, ast.Name))


def substituted(node: ast.expr, meanings: Mapping[str, ast.expr]) -> ast.expr:
    """A copy with names replaced."""
    if isinstance(node, ast.Name):
        return meanings.get(node.id, node)
    changed = copy.copy(node)
    for name, value in ast.iter_fields(node):
        if isinstance(value, ast.expr):
            setattr(changed, name, substituted(value, meanings))
        elif isinstance(value, list) and all(isinstance(each, ast.expr) for each in value):
            setattr(changed, name, [substituted(each, meanings) for each in value])
    return changed


def linear(node: ast.expr | None) -> tuple[str, int]:
    """An expression as the text of an anchor, and a constant added to it."""
    match node:
        case None:
            return "", 0
        case ast.Constant(value=int(value)):
            return "", value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(value))):
            return "", -value
        case ast.BinOp(op=ast.Add() | ast.Sub(), right=ast.Constant(value=int(value))):
            anchor, offset = linear(node.left)
            return anchor, offset + (value if isinstance(node.op, ast.Add) else -value)
        case ast.BinOp(op=ast.Add(), left=ast.Constant(value=int(value))):
            anchor, offset = linear(node.right)
            return anchor, offset + value
    return ast.unparse(node), 0


@dataclass(frozen=True)
class Loop:
    #: The `for` or `while`, or the whole comprehension.
    node: ast.stmt | ast.expr
    counter: str
    #: The arguments of its `range`, if it can be written with one.
    bounds: tuple[ast.expr, ...] | None


@dataclass(eq=False)
class LoopStatement:
    #: The statement, or a comprehension's element.
    node: ast.stmt | ast.expr
    scope: Scope
    loops: tuple[Loop, ...]
    target: Access
    value: ast.expr
    #: The ufunc that joins the value to the target's old one, if any.
    accumulates: str = ""
    is_conditional: bool = False

    @cached_property
    def counters(self) -> frozenset[str]:
        return frozenset(loop.counter for loop in self.loops)

    @cached_property
    def reads(self) -> list[Access]:
        return [each for each in accesses_in(self.value, self.counters) if each.counters]

    @cached_property
    def used(self) -> list[Loop]:
        """The loops that move it through its arrays, outermost first."""
        counters = self.target.counters.union(*(each.counters for each in self.reads))
        return [loop for loop in self.loops if loop.counter in counters]

    @cached_property
    def reduced(self) -> frozenset[str]:
        return frozenset(loop.counter for loop in self.used) - self.target.counters


@dataclass(frozen=True)
class _Place:
    """What holds at one point of a loop's body."""

    scope: Scope
    loops: tuple[Loop, ...] = ()
    meanings: dict[str, ast.expr] = field(default_factory=dict)
    #: For each plain variable, the counters in force where it was last set.
    started: dict[str, tuple[str, ...]] = field(default_factory=dict)
    test: ast.expr | None = None

    @property
    def counters(self) -> tuple[str, ...]:
        return tuple(loop.counter for loop in self.loops)

    def variable(self, name: str, counters: tuple[str, ...]) -> Access:
        """A plain variable or a growing list, as an array with an element for each pass."""
        key = ast.Tuple([ast.Name(counter) for counter in counters])
        access = access_of(ast.Subscript(ast.Name(name), key), frozenset(counters))
        return access or Access(name, ())


def statements_in(scope: Scope) -> Iterator[LoopStatement]:
    body = getattr(scope.node, "body", [])
    if isinstance(body, list):
        yield from _block(body, _Place(scope))
    for node, parent in scope.nodes:
        if isinstance(node, ast.ListComp | ast.GeneratorExp):
            yield from _comprehension(node, parent, _Place(scope))


def is_plain(node: ast.AST, scope: Scope) -> bool:
    """It calls nothing but arithmetic, so its time is its own."""
    for each in ast.walk(node):
        if isinstance(each, ast.Yield | ast.YieldFrom | ast.Await):
            return False
        if isinstance(each, ast.Call) and last_name(each.func) != "append":
            module, _, name = scope.resolve(each.func).rpartition(".")
            is_builtin = module == "builtins" and name in _SCALAR_FUNCTIONS | _REDUCERS.keys()
            is_numpy = module == "numpy" and name in catalog.UFUNCS | {"ndindex"}
            if not (is_builtin or is_numpy or module in ("math", "cmath")):
                return False
    return True


def _block(body: list[ast.stmt], place: _Place) -> Iterator[LoopStatement]:
    for node in body:
        match node:
            case ast.For():
                yield from _block(node.body, _entered(node, node.target, node.iter, place))
            case ast.While():
                yield from _block(node.body, _counted(node, place))
            case ast.If():
                for branch in (node.body, node.orelse):
                    test = node.test if place.loops else None
                    inner = replace(place, meanings=dict(place.meanings), test=test)
                    yield from _block(branch, inner)
            case ast.With() | ast.Try():
                yield from _block(node.body, place)
            case _ if place.loops:
                yield from _statement(node, place)
                continue
        for name in _assigned(node) if place.meanings else ():
            place.meanings.pop(name, None)


def _assigned(node: ast.AST) -> Counter[str]:
    names = (each for each in ast.walk(node) if isinstance(each, ast.Name))
    return Counter(each.id for each in names if isinstance(each.ctx, ast.Store))


def _inside(node: ast.AST, place: _Place, loops: list[Loop]) -> _Place:
    changed = _assigned(node)
    kept = {name: value for name, value in place.meanings.items() if name not in changed}
    return _Place(place.scope, (*place.loops, *loops), kept, dict(place.started), place.test)


def _entered(node: ast.stmt | ast.expr, target: ast.expr, over: ast.expr, place: _Place) -> _Place:
    over = substituted(over, place.meanings)
    function = last_name(over.func) if isinstance(over, ast.Call) else ""
    arguments = over.args if isinstance(over, ast.Call) else []
    names = [dotted(each) for each in getattr(target, "elts", [target])]
    if function in ("range", "prange", "trange", "arange") and isinstance(target, ast.Name):
        return _inside(node, place, [Loop(node, target.id, tuple(arguments))])
    if function in ("ndindex", "product") and all(names):
        return _inside(node, place, [Loop(node, name, None) for name in names])
    counter = f"_{len(place.loops)}"
    if function == "enumerate" and len(arguments) == 1 and isinstance(target, ast.Tuple):
        counter, target, over = names[0] or counter, target.elts[-1], arguments[0]
    pairs = [(target, over)]
    if isinstance(over, ast.Call) and last_name(over.func) == "zip":
        pairs = list(zip(getattr(target, "elts", []), over.args, strict=False))
    length = tuple(ast.Call(ast.Name("len"), [source], []) for _, source in pairs[:1])
    inner = _inside(node, place, [Loop(node, counter, length or None)])
    for name, source in pairs:
        inner.meanings.update(_elements(name, source, counter))
    return inner


def _elements(target: ast.expr, source: ast.expr, counter: str) -> dict[str, ast.expr]:
    if isinstance(source, ast.Attribute) and source.attr == "flat":
        source = source.value
    element = ast.Subscript(source, ast.Name(counter))
    if isinstance(target, ast.Name):
        return {target.id: element}
    parts = enumerate(getattr(target, "elts", []))
    return {dotted(part): ast.Subscript(element, ast.Constant(place)) for place, part in parts}


def _counted(node: ast.While, place: _Place) -> _Place:
    """`while i < n: ...; i += 1`"""
    stepped = (
        each.target if isinstance(each, ast.AugAssign) else each.targets[0]
        for each in node.body
        if isinstance(each, ast.AugAssign | ast.Assign) and not _has_subscript(each)
    )
    counters = {dotted(name) for name in stepped} & names_in(node.test)
    return _inside(node, place, [Loop(node, name, None) for name in sorted(counters)])


def _has_subscript(node: ast.AST) -> bool:
    return any(isinstance(each, ast.Subscript) for each in ast.walk(node))


def _statement(node: ast.stmt, place: _Place) -> Iterator[LoopStatement]:
    match node:
        case ast.AugAssign():
            yield from _assignment(node, node.target, node.value, place)
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
            for target, value in zip(targets, values, strict=False):
                yield from _assignment(node, target, value, place)
        case ast.Assign(targets=[target]) | ast.AnnAssign(target=target) if node.value:
            yield from _assignment(node, target, node.value, place)
        case ast.Expr(value=ast.Call(func=ast.Attribute(attr="append") as method, args=[value])):
            target_list = place.variable(dotted(method.value) or "result", place.counters[-1:])
            value = substituted(value, place.meanings)
            is_filtered = place.test is not None
            yield LoopStatement(node, place.scope, place.loops, target_list, value, "", is_filtered)


def _assignment(
    node: ast.stmt, target: ast.expr, value: ast.expr, place: _Place
) -> Iterator[LoopStatement]:
    operation, value, is_conditional = _accumulation(node, target, value, place)
    value = substituted(value, place.meanings)
    if name := dotted(target):
        is_temporary = name in place.meanings
        place.meanings.pop(name, None)
        if name in place.counters:
            return
        if not operation:
            place.started[name] = place.counters
            if sum(1 for _ in ast.walk(value)) < _LARGEST_TEMPORARY and name not in names_in(value):
                place.meanings[name] = value
            return
        access = None if is_temporary else place.variable(name, place.started.get(name, ()))
    else:
        access = access_of(substituted(target, place.meanings), frozenset(place.counters))
        for changed in _assigned(target):
            place.meanings.pop(changed, None)
    if access and operation in _ACCUMULATING | {"", "divide", "maximum", "minimum"}:
        yield LoopStatement(
            node, place.scope, place.loops, access, value, operation, is_conditional
        )


def _accumulation(
    node: ast.stmt, target: ast.expr, value: ast.expr, place: _Place
) -> tuple[str, ast.expr, bool]:
    """The joining operation, the value without the target, and whether an `if` guards it."""
    is_conditional, text = place.test is not None, ast.unparse(target)
    if isinstance(node, ast.AugAssign):
        return catalog.OPERATORS[type(node.op)], value, is_conditional
    operation, sides = "", []
    if isinstance(value, ast.BinOp) and catalog.OPERATORS[type(value.op)] in _ACCUMULATING:
        operation, sides = catalog.OPERATORS[type(value.op)], [value.left, value.right]
    elif isinstance(value, ast.Call) and len(value.args) == 2:
        operation, sides = _EXTREMES.get(last_name(value.func), ""), value.args
    for old, new in zip(sides[: 1 if operation == "subtract" else 2], sides[::-1], strict=False):
        if operation and ast.unparse(old) == text:
            return operation, new, is_conditional
    match place.test:
        case ast.Compare(ops=[ast.Gt() | ast.GtE() | ast.Lt() | ast.LtE() as op]) as test:
            compared = [ast.unparse(test.left), ast.unparse(test.comparators[0])]
            if sorted(compared) == sorted([text, ast.unparse(value)]):
                rises = isinstance(op, ast.Gt | ast.GtE) == (compared[1] == text)
                return "maximum" if rises else "minimum", value, False
    return "", value, is_conditional


def _comprehension(
    node: ast.ListComp | ast.GeneratorExp, parent: ast.AST, place: _Place
) -> Iterator[LoopStatement]:
    if isinstance(parent, ast.ListComp) and parent.elt is node:
        return
    whole, element, operation = _consumed(node, parent), node, ""
    if whole is None:
        return
    kept: tuple[str, ...] = ()
    is_conditional, inner = False, whole
    while True:
        if isinstance(inner, ast.Call) and (operation := _REDUCERS.get(last_name(inner.func), "")):
            kept = place.counters
        for each in element.generators:
            place = _entered(whole, each.target, each.iter, place)
            is_conditional |= bool(each.ifs)
        inner = element.elt
        nested = inner.args[0] if isinstance(inner, ast.Call) and inner.args else inner
        if operation or not isinstance(nested, ast.ListComp | ast.GeneratorExp):
            break
        element = nested
    target = place.variable("result", kept if operation else place.counters)
    value = substituted(element.elt, place.meanings)
    yield LoopStatement(
        element.elt, place.scope, place.loops, target, value, operation, is_conditional
    )


def _consumed(node: ast.ListComp | ast.GeneratorExp, parent: ast.AST) -> ast.expr | None:
    """The expression within which all of the comprehension runs."""
    if isinstance(parent, ast.Call) and parent.args[:1] == [node]:
        if last_name(parent.func) in (*_REDUCERS, *_COLLECTORS):
            return parent
    return node if isinstance(node, ast.ListComp) else None
