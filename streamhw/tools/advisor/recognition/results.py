"""What an operation gives, from what is known of its inputs in the source."""

import ast
from collections.abc import Iterable, Sequence

from streamhw.tools.advisor.recognition import catalog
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
    scalar,
    words,
)
from streamhw.tools.advisor.recognition.idioms import einsum_indices
from streamhw.tools.advisor.recognition.loops import linear
from streamhw.tools.advisor.recognition.scopes import last_name
from streamhw.tools.advisor.recognition.terms import Term, key_parts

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


def called(node: ast.Call) -> Fact:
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
