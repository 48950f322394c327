"""Guesses which values are arrays, without running anything.

A name is traced to its assignments, a parameter to the calls of its function, and an attribute to
the assignments of that attribute anywhere in the program. Failing that, hints decide.
"""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from streamhw.tools.advisor.recognition import catalog, hints, terms
from streamhw.tools.advisor.recognition.catalog import (
    ARRAY,
    FANCY,
    KEY,
    OTHER,
    SCALAR,
    SEQUENCE,
    UNKNOWN,
    Fact,
    Role,
    array,
    of_literal,
    scalar,
    words,
)
from streamhw.tools.advisor.recognition.idioms import einsum_indices
from streamhw.tools.advisor.recognition.loops import linear
from streamhw.tools.advisor.recognition.scopes import Binding, How, Scope, dotted, last_name
from streamhw.tools.advisor.recognition.sites import Module, Site
from streamhw.tools.advisor.recognition.terms import Term, key_parts

#: Bindings followed one through another, and callers or assignments asked about one name.
_DEEPEST, _MOST_WITNESSES = 24, 6
_NUMBER_ATTRIBUTES = words("size ndim nbytes itemsize nnz eps tiny pi e inf nan")

_NUMBER_FUNCTIONS = words(
    "len int float bool round complex ord divmod item tell time perf_counter ndim size det"
)
_SEQUENCE_FUNCTIONS = words("list tuple sorted tolist split shape")
_OTHER_FUNCTIONS = words("dict set str slice frozenset open format join repr finfo iinfo dtype")
_ARRAY_FUNCTIONS = catalog.MAKERS | words(
    """check_array validate_data column_or_1d toarray to_numpy asarray_chkfinite solve inv pinv
    cholesky solve_triangular cho_solve svd qr eigh eig fft ifft rfft irfft fft2 ifft2 fftn ifftn
    fftfreq cdist pdist predict predict_proba transform fit_transform safe_sparse_dot"""
)
#: With the position of their `size`.
_RANDOM = {"random": 0, "rand": 0, "randn": 0, "standard_normal": 0, "random_sample": 0}
_RANDOM |= {"normal": 2, "uniform": 2, "integers": 2, "randint": 2, "choice": 1, "poisson": 1}
_RANDOM |= {"exponential": 1, "lognormal": 2, "binomial": 2, "gamma": 2, "standard_t": 1}
_VECTORS = words("arange linspace logspace ravel flatten flatnonzero bincount fromiter permutation")


class Inference:
    def __init__(self, modules: Sequence[Module]) -> None:
        self._calls: dict[str, list[tuple[ast.Call, Scope]]] = defaultdict(list)
        self._functions: dict[str, list[Scope]] = defaultdict(list)
        self._attributes: dict[str, list[Binding]] = defaultdict(list)
        self._globals: dict[str, list[Binding]] = defaultdict(list)
        self._known: dict[Binding, Fact] = {}
        self._depth = 0
        self._usage = cache(hints.NameUses)
        self._documented = cache(hints.documented)
        for module in modules:
            for scope in module.scopes.values():
                self._index(scope)

    def facts(self, site: Site) -> list[Fact]:
        found: dict[Term, Fact] = {}
        self._term(site.root, site.scope, found)
        return [found[term] for term in site.terms]

    def name(self, name: str, scope: Scope, line: int) -> Fact:
        """Of a dotted name, as read on a line."""
        bindings = scope.lookup(name)
        if not bindings and "." in name:
            bindings = self._attributes.get(name.rpartition(".")[2], [])[:_MOST_WITNESSES]
        if bindings and bindings[0].scope is scope:
            earlier = [each for each in bindings if each.line < line] or bindings
            fact = self._latest(earlier)
        else:
            fact = joined(map(self._bound, bindings))
        return self._with_hints(fact, name, scope)

    def _index(self, scope: Scope) -> None:
        self._functions[scope.name].append(scope)
        for name, bindings in scope.bindings.items():
            if "." in name:
                self._attributes[name.rpartition(".")[2]] += bindings
            elif scope.parent is None:
                self._globals[name] += [each for each in bindings if each.how is How.VALUE]
        for node, _ in scope.nodes:
            if isinstance(node, ast.Call):
                self._calls[last_name(node.func)].append((node, scope))
            elif isinstance(node, ast.AnnAssign) and isinstance(scope.node, ast.ClassDef):
                field = Binding(
                    How.PARAMETER, scope, 0, ast.arg(dotted(node.target), node.annotation)
                )
                self._attributes[dotted(node.target)].append(field)

    def _latest(self, bindings: list[Binding]) -> Fact:
        """`x += y` is an array if either is, and `x = f(x)` tends to keep its kind."""
        found = []
        for binding in sorted(bindings, key=lambda each: -each.line)[:_MOST_WITNESSES]:
            found.append(fact := self._bound(binding))
            if binding.how is How.ELEMENT:
                break
            if binding.how is not How.UPDATE and joined([fact]).kind != UNKNOWN:
                break
        return joined(reversed(found))

    def _with_hints(self, fact: Fact, name: str, scope: Scope) -> Fact:
        if fact.kind != UNKNOWN and not (fact.is_array and fact.ndim is None):
            return fact
        used = self._usage(scope).firm(name)
        if fact.is_array:
            return fact._replace(ndim=used.ndim) if used.is_array else fact
        if used.kind != UNKNOWN:
            return used
        return array() if name in self._usage(scope).containers else hints.named(name)

    def _bound(self, binding: Binding) -> Fact:
        if binding not in self._known and self._depth < _DEEPEST:
            self._known[binding] = Fact()
            self._depth += 1
            try:
                self._known[binding] = self._follow(binding)
            finally:
                self._depth -= 1
        return self._known.get(binding, Fact())

    def _follow(self, binding: Binding) -> Fact:
        node, scope = binding.node, binding.scope
        if binding.how is How.IMPORT:
            return joined(map(self._bound, self._globals[binding.imported.rpartition(".")[2]][:2]))
        if isinstance(node, ast.arg):
            return self._parameter(node, scope)
        if not isinstance(node, ast.expr):
            return Fact()
        if binding.how is How.ELEMENT:
            return self._element(node, binding.path, scope)
        return self._part(node, binding.path, scope)

    def _part(self, node: ast.expr, path: tuple[int, ...], scope: Scope) -> Fact:
        """Of a value, or of one of the things that it is unpacked into."""
        if not path:
            return self._term(terms.read(node, scope), scope, {})
        if isinstance(node, ast.Tuple):
            return joined(self._part(each, path[1:], scope) for each in node.elts[path[0] :][:1])
        if isinstance(node, ast.Call) and (returned := list(self._returns(node))):
            return joined(self._part(value, path, owner) for value, owner in returned)
        whole = self._part(node, (), scope)
        return array() if whole.is_array and isinstance(node, ast.Call) else element_of(whole)

    def _element(self, node: ast.expr, path: tuple[int, ...], scope: Scope) -> Fact:
        name = last_name(node.func) if isinstance(node, ast.Call) else ""
        arguments = node.args if isinstance(node, ast.Call) else []
        if name in ("range", "prange", "trange", "ndindex") or (name, path) == ("enumerate", (0,)):
            return scalar("int")
        if name in ("enumerate", "zip") and path:
            sources = arguments[path[0] * (name == "zip") :][:1]
            return joined(self._element(each, path[1:], scope) for each in sources)
        if name in ("reversed", "tqdm") and arguments:
            return self._element(arguments[0], path, scope)
        fact = self._part(node, (), scope)
        for _ in range(1 + len(path)):
            fact = element_of(fact)
        return fact

    def _parameter(self, node: ast.arg, scope: Scope) -> Fact:
        owner = scope.parent if scope.name == "__init__" and scope.parent else scope
        said = [
            hints.described(ast.unparse(node.annotation)) if node.annotation else Fact(),
            self._documented(scope).get(node.arg, Fact()),
            self._documented(owner).get(node.arg, Fact()),
        ]
        if (fact := joined(said)).kind != UNKNOWN and fact.ndim is not None:
            return fact
        given = (self._part(value, (), where) for value, where in self._given(node, scope, owner))
        return joined([*said, *given])

    def _given(self, node: ast.arg, scope: Scope, owner: Scope) -> Iterator[tuple[ast.expr, Scope]]:
        """The arguments that calls pass for a parameter, and its default."""
        signature = getattr(scope.node, "args", None)
        if not isinstance(signature, ast.arguments) or not scope.parent:
            return
        names = [each.arg for each in (*signature.posonlyargs, *signature.args)]
        defaults = dict(zip(reversed(names), reversed(signature.defaults), strict=False))
        names = names[1:] if names[:1] in (["self"], ["cls"]) else names
        for call, caller in self._calls.get(owner.name, [])[:_MOST_WITNESSES]:
            passed = dict(zip(names, call.args, strict=False))
            passed |= {each.arg or "": each.value for each in call.keywords}
            if node.arg in passed:
                yield passed[node.arg], caller
        if node.arg in defaults:
            yield defaults[node.arg], scope.parent

    def _returns(self, call: ast.Call) -> Iterator[tuple[ast.expr, Scope]]:
        for function in self._functions.get(last_name(call.func), [])[:2]:
            for node, _ in function.nodes:
                if isinstance(node, ast.Return) and node.value:
                    yield node.value, function

    def _term(self, term: Term, scope: Scope, found: dict[Term, Fact]) -> Fact:
        inputs = [self._term(part, scope, found) for part in term.parts][: len(term.inputs)]
        if term.role is Role.PRODUCT:
            for place, factor in enumerate(term.inputs):
                if inputs[place].may_be_array:
                    ndim = inputs[place].ndim or hints.likely_ndim(factor.node)
                    inputs[place] = found[factor] = array(ndim)
        if term.role in (Role.OPERAND, Role.CONSTANT, Role.FOREIGN):
            found[term] = self._operand(term.node, scope)
        else:
            found[term] = result_of(term, inputs)
        return found[term]

    def _operand(self, node: ast.AST, scope: Scope) -> Fact:
        match node:
            case ast.Constant():
                return of_literal(node.value)
            case ast.BinOp() | ast.UnaryOp() | ast.Compare():
                is_text = any(isinstance(each, ast.JoinedStr) for each in ast.walk(node))
                return Fact(OTHER, value="") if is_text else scalar()
            case ast.Attribute() if node.attr in _NUMBER_ATTRIBUTES:
                return scalar()
            case ast.Attribute(attr="shape"):
                return Fact(SEQUENCE, value=scalar("int"))
            case ast.Name() | ast.Attribute() if name := dotted(node):
                return self.name(name, scope, node.lineno)
            case ast.List() | ast.Tuple():
                return Fact(SEQUENCE, value=self._any_of(node.elts[:2], scope))
            case ast.ListComp():
                return Fact(SEQUENCE, value=self._any_of([node.elt], scope))
            case ast.IfExp():
                return self._any_of([node.body, node.orelse], scope)
            case ast.Subscript() if scope.resolve(node.value).startswith("numpy."):
                return array()
            case ast.Call():
                return self._called(node, scope)
            case ast.Dict() | ast.Set() | ast.DictComp() | ast.SetComp() | ast.JoinedStr():
                return Fact(OTHER, value="")
        return Fact()

    def _called(self, node: ast.Call, scope: Scope) -> Fact:
        full = scope.resolve(node.func)
        if full.startswith(("math.", "random.")) or full in ("builtins.min", "builtins.max"):
            return scalar()
        if not full.startswith("numpy.") and (returned := list(self._returns(node))):
            return joined(self._part(value, (), owner) for value, owner in returned)
        fact = result_of_call(node)
        if full.startswith("numpy.") and full.endswith("_like") and node.args:
            return joined([fact, self._part(node.args[0], (), scope)])
        return fact

    def _any_of(self, nodes: Iterable[ast.expr], scope: Scope) -> Fact:
        return joined(self._part(node, (), scope) for node in nodes)


# What an operation gives, from what is known of its inputs in the source.


def joined(facts: Iterable[Fact]) -> Fact:
    """Of a value that may be any of these. An array outweighs the rest."""
    known = [fact for fact in facts if fact.kind != UNKNOWN and fact != Fact(OTHER)]
    if arrays := [fact for fact in known if fact.is_array]:
        ndims = {fact.ndim for fact in arrays} - {None}
        return array(ndims.pop() if len(ndims) == 1 else None, arrays[0].dtype)
    return known[0] if known else Fact()


def result_of(term: Term, inputs: Sequence[Fact]) -> Fact:
    first = inputs[0] if inputs else Fact()
    match term.role:
        case Role.KEY:
            return _key(term, inputs)
        case Role.INDEX:
            return _indexed(*inputs)
        case Role.MAP | Role.UPDATE:
            return _mapped(term, inputs)
        case Role.REDUCE:
            return _reduced(term, first)
        case Role.PRODUCT:
            return _product(term, inputs)
        case Role.COPY if term.name == "copy" and first.kind != ARRAY:
            return first
        case Role.VIEW if term.name in ("real", "imag"):
            return first
        case Role.VIEW | Role.COPY if term.name in ("reshape", *_VECTORS):
            return array(_reshaped(term), first.dtype)
        case Role.VIEW | Role.COPY | Role.TRANSPOSE | Role.WINDOW:
            keeps_axes = first.is_array and "atleast" not in term.name and "dims" not in term.name
            return array(first.ndim if keeps_axes else None)
        case Role.TAKE | Role.PUT:
            return array(1 if term.name in _VECTORS else None)
    return Fact()


def result_of_call(node: ast.Call) -> Fact:
    """From the name of a function that we cannot look into."""
    name, keywords = last_name(node.func), {each.arg: each.value for each in node.keywords}
    if name in _RANDOM:
        position = _RANDOM[name]
        size = keywords.get("size") or next(iter(node.args[position:]), None)
        ndim = len(node.args) if name in ("rand", "randn") else _axes(size) if size else 0
        return array(ndim)
    if name in ("zeros", "ones", "empty", "full") and node.args:
        return array(_axes(node.args[0]))
    if name in catalog.INDEX_MAKERS or name in _ARRAY_FUNCTIONS:
        return array(1 if name in _VECTORS else 2 if name in ("eye", "identity") else None)
    if name in _NUMBER_FUNCTIONS:
        return scalar()
    if name in _SEQUENCE_FUNCTIONS:
        return Fact(SEQUENCE)
    return Fact(OTHER, value=name) if name in _OTHER_FUNCTIONS else Fact()


def element_of(fact: Fact) -> Fact:
    """What iterating gives. A SEQUENCE's `value` may be the fact of its elements."""
    if fact.is_array and fact.ndim:
        return array(fact.ndim - 1)
    return fact.value if fact.kind == SEQUENCE and isinstance(fact.value, Fact) else Fact()


def _axes(shape: ast.AST) -> int | None:
    if isinstance(shape, ast.Tuple | ast.List):
        return len(shape.elts) or None
    return None if "shape" in last_name(shape) or isinstance(shape, ast.BinOp) else 1


def _reshaped(term: Term) -> int | None:
    if term.name != "reshape" or len(term.inputs) < 2:
        return 1
    return len(term.inputs) - 1 if len(term.inputs) > 2 else _axes(term.inputs[1].node)


def _key(term: Term, inputs: Sequence[Fact]) -> Fact:
    facts = {each.node: fact for each, fact in zip(term.inputs, inputs, strict=True)}
    parts = tuple(_key_part(part, facts.get(part, Fact())) for part in key_parts(term.node))
    ndim = max((fact.ndim or 0 for fact in inputs if fact.is_array), default=0) or None
    is_open = any(fact.kind == UNKNOWN for fact in inputs)
    return Fact(KEY, FANCY if FANCY in parts else UNKNOWN if is_open else "", ndim, value=parts)


def _key_part(node: ast.expr, fact: Fact) -> object:
    if isinstance(node, ast.Slice):
        (anchor, start), (stop_anchor, stop) = linear(node.lower), linear(node.upper)
        step_anchor, step = linear(node.step)
        is_known = node.upper and stop_anchor == anchor
        return anchor + step_anchor, start, stop if is_known else None, step or None
    if isinstance(node, ast.Constant) and node.value in (None, ...):
        return node.value and "..."
    if last_name(node) == "newaxis":
        return None
    is_list = isinstance(node, ast.List | ast.ListComp)
    return FANCY if fact.is_array or is_list else ast.unparse(node)


def _indexed(base: Fact, key: Fact) -> Fact:
    parts = key.value
    spans = sum(isinstance(part, tuple) for part in parts)
    if base.kind == SEQUENCE:
        return base if spans else element_of(base)
    if not base.may_be_array:
        return Fact()
    if key.dtype == FANCY:
        return array(key.ndim if base.ndim == 1 else base.ndim if spans else None)
    if "..." in parts:
        return array()
    added = parts.count(None)
    if base.ndim is not None and base.ndim >= len(parts) - added:
        ndim = base.ndim - len(parts) + spans + 2 * added
        return Fact() if key.dtype == UNKNOWN and not ndim else array(ndim)
    if spans or added:
        return array(spans + added if len(parts) > 1 else None)
    return scalar() if len(parts) > 1 and key.dtype != UNKNOWN else Fact()


def _mapped(term: Term, inputs: Sequence[Fact]) -> Fact:
    kinds = {fact.kind for fact in inputs}
    dtype = "bool" if term.name in catalog.PREDICATES else ""
    if term.name.endswith("outer"):
        return array(2)
    if arrays := [fact for fact in inputs if fact.is_array]:
        ndims = [fact.ndim for fact in arrays if fact.ndim]
        is_sure = len(ndims) == len(arrays) or max(ndims, default=0) > 1
        return array(max(ndims) if is_sure else None, dtype)
    if kinds == {SCALAR}:
        return scalar(dtype)
    if isinstance(term.node, ast.Call):
        return Fact() if term.name in ("absolute", "round") else array(None, dtype)
    return next((Fact(kind) for kind in (OTHER, SEQUENCE) if kind in kinds), Fact())


def _reduced(term: Term, source: Fact) -> Fact:
    axis = term.argument(2 if term.name.endswith("norm") else 1, "axis")
    if term.name.startswith("builtins.") or term.name in ("allclose", "array_equal", "trace"):
        return scalar()
    if "keepdims" in term.options or term.name.endswith("reduceat"):
        return array(source.ndim)
    if axis is None or getattr(axis.node, "value", 0) is None:
        return scalar()
    return array(source.ndim - 1 if source.is_array and source.ndim else None)


def _product(term: Term, inputs: Sequence[Fact]) -> Fact:
    if term.name == "einsum":
        indices = einsum_indices(inputs[0].value)
        return array(len(indices[1]) if indices and "." not in indices[1] else None)
    if term.name == "vdot":
        return scalar()
    ndims = [fact.ndim for fact in inputs[:2] if fact.is_array and fact.ndim]
    return array(max(*ndims, 2) - ndims.count(1) if len(ndims) == 2 else None)
