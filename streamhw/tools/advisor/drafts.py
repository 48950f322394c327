"""An observed expression or loop, rewritten as a kernel's body and arguments.

Only what has no equal form on whole arrays is refused here. The front end says what builds.
"""

import ast
import copy
import keyword
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamhw.tools.advisor.recognition.catalog import ARRAY, SCALAR, SEQUENCE, SPARSE, Fact, Role
from streamhw.tools.advisor.recognition.idioms import Dataflow, is_fancy, is_view, shifted_views
from streamhw.tools.advisor.recognition.loops import (
    Access,
    LoopStatement,
    access_of,
    accesses_in,
    linear,
    names_in,
)
from streamhw.tools.advisor.recognition.scopes import dotted
from streamhw.tools.advisor.recognition.sites import Site
from streamhw.tools.advisor.recognition.terms import Term

_RESERVED = ("np", "scipy", "streamhw", "Stream", "Param", "len", "abs", "result")
_TAKE_SETTINGS = (Role.REDUCE, Role.VIEW, Role.TRANSPOSE, Role.COPY, Role.WINDOW, Role.PUT)
_WAY_OUT = "write it as an expression of whole arrays, and run `advise` again"
_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
#: Functions of single numbers that NumPy has under another name.
_UFUNC_NAMES = {
    "builtins.min": "minimum",
    "builtins.max": "maximum",
    "math.pow": "float_power",
    "math.remainder": "",
}


class NoKernel(Exception):
    """Why a region cannot be written as a kernel."""


@dataclass
class KernelArgument:
    name: str
    #: What it stands for in the program.
    code: str
    fact: Fact
    #: As `values.sample_of` gives it.
    sample: Any
    #: It is indexed into, so must be whole.
    is_table: bool = False


@dataclass
class Draft:
    #: The statements before the `return`, and its value.
    lines: list[str] = field(default_factory=list)
    value: str = "result"
    #: Of the array into which the program stores the value, if it does.
    dtype: str = ""
    arguments: dict[str, KernelArgument] = field(default_factory=dict)
    #: Its arrays have one shape and no element needs another, so they can be one flat stream.
    is_flat: bool = False

    def argument(self, code: str, fact: Fact, sample: Any, is_table: bool = False) -> ast.Name:
        if code not in self.arguments:
            name = identifier(code, [each.name for each in self.arguments.values()])
            self.arguments[code] = KernelArgument(name, code, fact, sample)
        self.arguments[code].is_table |= is_table
        return ast.Name(self.arguments[code].name)


def identifier(text: str, taken: Iterable[str]) -> str:
    words = re.findall(r"[A-Za-z][A-Za-z0-9]*|(?<=_)\d+", text.removeprefix("self."))
    name = "_".join(word for word in words[:3] if word != "None") or "value"
    used = {*taken, *_RESERVED, *keyword.kwlist}
    names = (name + f"_{number}" * (number > 1) for number in range(1, len(used) + 2))
    return next(each for each in names if each not in used)


def parsed(code: str) -> ast.expr:
    return ast.parse(code, mode="eval").body


def draft_of_site(site: Site, facts: list[Fact], samples: dict[int, Any]) -> Draft:
    return _Writer(site, facts, samples).written()


class _Writer:
    def __init__(self, site: Site, facts: list[Fact], samples: dict[int, Any]) -> None:
        self._site, self._facts, self._samples = site, facts, samples
        self._flow = Dataflow(site.root, facts)
        shapes = {self._flow[view.inputs[0]].shape for view in shifted_views(site.root, facts)}
        #: The slices that the kernel makes itself: a stencil's, and those of arrays like its own.
        self._shifted = [
            term
            for term in site.terms
            if term.role is Role.INDEX and is_view(term, facts) and self._flow[term].is_array
            if self._flow[term.inputs[0]].shape in shapes
        ]
        self._draft = Draft()
        #: The array that is changed in place, for which the kernel's `result` stands.
        self._changed: Term | None = None

    def written(self) -> Draft:
        root, draft, flow = self._site.root, self._draft, self._flow
        target = root.destination
        if target and is_fancy(target, self._facts):
            return self._in_place(target.inputs[0], target.inputs[1].inputs)
        if target and isinstance(root.node, ast.Call):
            if target is not root.options.get("out") or "where" in root.options:
                return self._in_place(target, root.inputs[1:2] * (root.role is Role.PUT))
        if isinstance(root.node, ast.AugAssign):
            old, change = map(self._expression, root.inputs)
            self._type_numbers(root)
            value: ast.expr = ast.BinOp(old, root.node.op, change)
        else:
            value = self._expression(root.inputs[1] if root.role is Role.STORE else root)
        draft.value = ast.unparse(value)
        draft.dtype = flow[target].dtype if target and flow[target].is_array else ""
        shapes = {each.fact.shape for each in draft.arguments.values() if each.fact.is_array}
        draft.is_flat = (
            len(shapes) == 1
            and not self._shifted
            and all(map(self._ignores_shape, flow.steps))
            and not any(term.role is Role.TRANSPOSE for term in root.walk())
        )
        return draft

    def _in_place(self, array: Term, indices: list[Term]) -> Draft:
        """The statement as it is, on a copy of the array that it changes."""
        root, self._changed = self._site.root, array
        is_table = any(self._flow[each].dtype != "bool" for each in indices)
        copy_ = f"result = {self._argument(array, is_table).id}.copy()"
        if isinstance(root.node, ast.Call):
            statement = self._operation(root)
        else:
            statement = _replaced(root.node, {t.node: self._expression(t) for t in root.inputs})
        self._draft.lines = [copy_, ast.unparse(statement)]
        return self._draft

    def _ignores_shape(self, step: Term) -> bool:
        is_total = step.role is Role.REDUCE and step.name != "trace" and not self._flow[step].shape
        is_map = step.role is Role.MAP and not step.name.endswith(("outer", "cross"))
        has_axis = {"axis", "ord"} & step.options.keys() or (is_total and len(step.inputs) > 1)
        keeps_places = step.role in (Role.STORE, Role.UPDATE) or step.name in ("copy", "astype")
        return (is_map or is_total or keeps_places) and not has_axis

    def _expression(self, term: Term, is_setting: bool = False) -> ast.expr:
        fact = self._flow[term]
        assert isinstance(term.node, ast.expr)
        if term is self._changed:
            return ast.Name("result")
        if term.role is Role.CONSTANT:
            return term.node
        if term.role is Role.KEY:
            parts = {each.node: self._expression(each, is_setting=True) for each in term.inputs}
            key: ast.expr = _replaced(term.node, parts)
            return key
        if term in self._shifted or (is_view(term, self._facts) and self._flow.is_computed(term)):
            return self._view(term) if term.role is Role.INDEX else self._operation(term)
        if is_fancy(term, self._facts):
            return self._gather(term)
        if term in self._flow.steps or (term.role is Role.TRANSPOSE and fact.is_array):
            return self._operation(term)
        if any(each in self._flow.steps for each in term.walk()):
            return self._operation(term)
        if fact.kind == ARRAY or (fact.kind == SCALAR and not is_setting):
            return self._argument(term)
        return _literal(term, fact)

    def _argument(self, term: Term, is_table: bool = False) -> ast.Name:
        sample = self._samples.get(term.number)
        return self._draft.argument(self._code_of(term), self._flow[term], sample, is_table)

    def _code_of(self, term: Term) -> str:
        """Two calls that read alike may give different values, so they are told apart."""
        code = ast.unparse(term.node)
        if not any(isinstance(node, ast.Call) for node in ast.walk(term.node)):
            return code
        earlier = sum(ast.unparse(each.node) == code for each in self._site.terms[: term.number])
        return code + f" #{earlier + 1}" * bool(earlier)

    def _gather(self, term: Term) -> ast.expr:
        base, key = term.inputs
        is_mask = any(self._flow[each].dtype == "bool" for each in key.inputs)
        is_whole = not (is_mask or base is self._changed or self._flow.is_computed(base))
        table = self._argument(base, is_table=True) if is_whole else self._expression(base)
        return ast.Subscript(table, self._expression(key))

    def _view(self, term: Term) -> ast.expr:
        """With bounds that count from the ends, so that they hold for any length."""
        base, key = term.inputs
        sizes, parts = list(self._flow[base].shape), []
        for part in self._flow[key].value:
            if isinstance(part, tuple):
                parts.append(_slice(part[1:], sizes.pop(0)))
                continue
            parts.append(str(part))
            if part == "...":
                later = self._flow[key].value[len(parts) :]
                del sizes[: len(sizes) - sum(each is not None for each in later)]
            elif part is not None:
                del sizes[:1]
        return parsed(f"({ast.unparse(self._expression(base))})[{', '.join(parts)}]")

    def _type_numbers(self, term: Term) -> None:
        """A Python number takes the type that NumPy gives it beside the other operands."""
        operands = term.inputs[::2] if term.name.endswith(".at") else term.inputs
        typed = [self._flow[each].dtype for each in operands if self._flow[each].itemsize]
        for part in operands if typed else ():
            argument = self._draft.arguments.get(self._code_of(part))
            if argument and not argument.fact.itemsize:
                dtype = np.result_type(*typed, argument.fact.value)
                argument.fact = argument.fact._replace(dtype=dtype.name, itemsize=dtype.itemsize)

    def _operation(self, term: Term) -> ast.expr:
        out = term.options.get("out")
        skipped = None if out is self._changed else out
        if term.destination not in (None, out, self._changed):
            raise NoKernel(f"it writes its result through an argument of {term.name}")
        takes_settings = term.role in _TAKE_SETTINGS and not term.name.endswith(".at")
        parts = {}
        for place, part in enumerate(term.parts):
            is_setting = place > 0 and (takes_settings or (term.name, place) == ("power", 1))
            if part is not skipped:
                parts[part.node] = self._expression(part, is_setting)
        self._type_numbers(term)
        node = _replaced(term.node, parts)
        if isinstance(node, ast.Call) and isinstance(term.node, ast.Call):
            node.keywords = [each for each in node.keywords if not skipped or each.arg != "out"]
            package, _, name = self._site.scope.resolve(term.node.func).partition(".")
            if package in ("numpy", "builtins", "scipy"):
                node.func = parsed(f"{'scipy' if package == 'scipy' else 'np'}.{name}")
            elif getattr(term.node.func, "value", None) not in parts:
                raise NoKernel(f"it calls {term.name}, whose code is not extracted")
            if term.name == "builtins.sum":
                node.keywords.append(ast.keyword("axis", ast.Constant(0)))
                node.keywords.append(ast.keyword("dtype", parsed(f"np.{self._flow[term].dtype}")))
        return node


def _replaced(node: ast.AST, parts: dict[ast.AST, ast.expr]) -> Any:
    """A copy, with new nodes in the places of those parts."""
    return copy.deepcopy(node, {id(old): new for old, new in parts.items()})


def _slice(bounds: tuple[Any, ...], size: int) -> str:
    start, stop, step = slice(*bounds).indices(size)
    if step < 0:
        return ":".join("" if each is None else str(each) for each in bounds)
    return f"{start or ''}:{stop - size or ''}" + f":{step}" * (step > 1)


def _literal(term: Term, fact: Fact) -> ast.expr:
    if fact.kind == SPARSE:
        raise NoKernel(f"`{ast.unparse(term.node)}` is a sparse matrix: see designs/spmv.py")
    if fact.kind == SEQUENCE and fact.value:
        return parsed(fact.value)
    if fact.value is not None and isinstance(fact.value, int | float | str):
        return ast.Constant(fact.value)
    if fact.dtype and fact.kind != SCALAR:
        return parsed("None" if fact.dtype == "None" else f"np.{fact.dtype}")
    raise NoKernel(f"`{ast.unparse(term.node)}` is neither a dense array nor a number")


def draft_of_loop(
    statement: LoopStatement, names: list[str], facts: list[Fact], samples: dict[int, Any]
) -> Draft:
    """The kernel takes whole arrays, whatever the loop's bounds were."""
    known = {name: (facts[at], samples.get(at)) for at, name in enumerate(names)}
    for loop in statement.used:
        bounds = loop.bounds or ()
        if any(names_in(each) & statement.counters for each in bounds):
            raise NoKernel(f"this loop's bounds change with the loop around it: {_WAY_OUT}")
        if len(bounds) == 3 and linear(bounds[2]) not in (("", 1), ("", -1)):
            raise NoKernel(f"this loop skips elements: {_WAY_OUT}")
    draft = _contraction(statement, known) or _LoopWriter(statement, known).written()
    target, _ = known.get(statement.target.array, (Fact(), None))
    draft.dtype = target.dtype if target.is_array and statement.target.indices else ""
    return draft


def _contraction(statement: LoopStatement, known: dict[str, tuple[Fact, Any]]) -> Draft | None:
    """A nest that multiplies elements and adds them up, or only moves them, is an einsum."""
    letters = dict(zip((loop.counter for loop in statement.used), "ijklmn", strict=False))
    factors, pending = [], [statement.value]
    for node in pending:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
            pending += [node.left, node.right]
        else:
            factors.append(access_of(node, statement.counters))
    target, accesses = statement.target, [each for each in factors if each]
    indices = [index.text for each in (*accesses, target) for index in each.indices]
    is_plain = len(accesses) == len(factors) and set(indices) <= letters.keys()
    joins_rightly = statement.accumulates == ("add" if statement.reduced else "")
    if len(letters) < 2 or not (is_plain and joins_rightly) or statement.is_conditional:
        return None
    if any(each.array == target.array or each.array not in known for each in accesses):
        return None
    draft = Draft()
    names = [draft.argument(each.array, *known[each.array]).id for each in accesses]
    *given, result = ("".join(letters[i.text] for i in a.indices) for a in (*accesses, target))
    draft.value = f'np.einsum("{",".join(given)}->{result}", {", ".join(names)})'
    return draft


class _LoopWriter(ast.NodeTransformer):
    def __init__(self, statement: LoopStatement, known: dict[str, tuple[Fact, Any]]) -> None:
        self._statement, self._known, self._draft = statement, known, Draft()
        self._counters = [loop.counter for loop in statement.used]
        reads = [*statement.reads, *[statement.target] * bool(statement.accumulates)]
        for access in reads:  # It grows: an index that is itself read from an array is a read.
            reads += [a for i in access.indices for a in accesses_in(i.node, statement.counters)]
        direct = [each for each in reads if each.counters and not each.is_indirect]
        #: For each counter, the least and the greatest offset at which it reads.
        self._reach = [
            (min(offsets), max(offsets))
            for offsets in zip([0] * len(self._counters), *map(self._offsets, direct), strict=True)
        ]

    def written(self) -> Draft:
        statement, target, draft = self._statement, self._statement.target, self._draft
        if statement.is_conditional:
            raise NoKernel(f"this loop's work depends on an `if`: {_WAY_OUT}")
        if any(r.array == target.array and r.position != target.position for r in statement.reads):
            raise NoKernel("each pass needs the one before: write it with streamhw.scan")
        value, joined = self._code(statement.value), statement.accumulates
        if target.is_indirect and joined and len(target.indices) == 1:
            bins, index = self._named(target.array, True).id, self._code(target.indices[0].node)
            draft.lines = [f"result = {bins}.copy()", f"np.{joined}.at(result, {index}, {value})"]
            value = "result"
        elif not target.counters and joined in _REDUCTIONS:
            value = f"np.{_REDUCTIONS[joined]}({value})"
        elif target.is_indirect or not target.counters:
            raise NoKernel(f"this loop's target has no form in a kernel: {_WAY_OUT}")
        elif joined:
            value = f"np.{joined}({ast.unparse(self._view(target))}, {value})"
        else:
            self._offsets(target)
        draft.value = value
        return draft

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        access = access_of(node, self._statement.counters)
        if access and access.is_indirect and len(access.indices) == 1:
            return ast.Subscript(self._named(access.array, True), self.visit(node.slice))
        if not access:
            raise NoKernel(f"`{ast.unparse(node)}` is no element of an array: {_WAY_OUT}")
        return self._view(access)

    def visit_Name(self, node: ast.Name | ast.Attribute) -> ast.expr:
        name = dotted(node)
        if self._known.get(name, (Fact(),))[0].kind != SCALAR or name in self._statement.counters:
            raise NoKernel(f"`{ast.unparse(node)}` is no number that holds all along: {_WAY_OUT}")
        return self._named(name)

    visit_Attribute = visit_Name

    def visit_Call(self, node: ast.Call) -> ast.expr:
        full = self._statement.scope.resolve(node.func)
        name = _UFUNC_NAMES.get(full, full.rpartition(".")[2])
        if getattr(getattr(np, name, None), "nin", None) != len(node.args) or node.keywords:
            raise NoKernel(f"`{ast.unparse(node)}` works on single elements: {_WAY_OUT}")
        return ast.Call(parsed(f"np.{name}"), list(map(self.visit, node.args)), [])

    def _code(self, node: ast.expr) -> str:
        return ast.unparse(self.visit(copy.deepcopy(node)))

    def _named(self, name: str, is_table: bool = False) -> ast.Name:
        fact, sample = self._known.get(name, (Fact(), None))
        if not fact.dtype or fact.kind not in (SCALAR, ARRAY):
            raise NoKernel(f"`{name}` is not a NumPy array")
        return self._draft.argument(name, fact, sample, is_table)

    def _view(self, access: Access) -> ast.expr:
        name = self._named(access.array).id
        pairs = zip(self._offsets(access), self._reach, strict=True)
        slices = [f"{offset - low or ''}:{offset - high or ''}" for offset, (low, high) in pairs]
        return parsed(name if set(slices) == {":"} else f"{name}[{', '.join(slices)}]")

    def _offsets(self, access: Access) -> list[int]:
        """Of each index from its counter. The counters must come in the loops' order."""
        offsets = []
        for index, counter in zip(access.indices, self._counters, strict=False):
            anchor, offset = linear(index.node)
            offsets += [offset] * (anchor == counter)
        if not len(offsets) == len(access.indices) == len(self._counters):
            raise NoKernel(f"`{access.array}` is not read in the order of the loops: {_WAY_OUT}")
        return offsets
