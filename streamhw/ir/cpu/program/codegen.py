"""A program as one function of C.

Each statement at the top of the program is a stage. Its loops look at a flag of the host's, which
can have the stage given up, and then learns how far it had come.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from streamhw import operators
from streamhw.ir.cpu.program import loops
from streamhw.ir.cpu.program.values import Writer, literal, local_type
from streamhw.ir.graph import Check
from streamhw.ir.order import order_matters
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import ZERO, Variable, index
from streamhw.operators.scalars import FLOAT16, FLOAT32, FLOAT64, FloatType

#: What the function returns, beside the number of a check that failed.
ENDED, OUT_OF_MEMORY = -1, -2
#: A loop that may be long is cut into strips, between which it can be stopped.
_STRIP = 1 << 18
#: A sum in float32 goes on in float64 after so many terms, since its error grows with their number.
_SUM_STRIP = 1 << 12
#: Of partial results along a reduced axis, and of results side by side along a kept one.
_LANE_BYTES, _TILE_BYTES = 128, 16 << 10
#: One call of BLAS takes at most so many rows, columns and terms.
_PANEL = 1536
#: A product with a shorter side, or fewer terms in all, is quicker in plain loops.
_LEAST_SIDE, _LEAST_PRODUCT = 4, 512


@dataclass(frozen=True)
class Code:
    source: str
    #: In the order of the call's words.
    variables: tuple[Variable, ...]
    checks: tuple[Check, ...]
    #: Where a stage can be given up: the statements around that place, from the outside in.
    sites: tuple[tuple[s.Statement, ...], ...]
    slots: int
    #: A stage's row has its seconds, 1 + the site, the share done there, and each `For`'s trip.
    row: int
    uses_blas: bool


class _Counter(NamedTuple):
    """A loop of a nest, as texts. A trip takes `step` of its `extent` points."""

    name: str
    extent: str
    step: str


def generate(program: s.Program, is_exact: bool) -> Code:
    return _Generator(program, is_exact).code()


def _gathers(nest: s.Nest) -> bool:
    return any(each.computed for each in s.elements_read(nest))


class _Generator(Writer):
    def __init__(self, program: s.Program, is_exact: bool) -> None:
        super().__init__(is_exact)
        self._program = program
        self._checks: list[Check] = []
        self._sites: list[tuple[s.Statement, ...]] = []
        self._path: list[s.Statement] = []
        self._counters: list[_Counter] = []
        self._labels: dict[s.Label, str] = {}
        self._flags: dict[Check, str] = {}
        self._slots = self._stage = 0
        self._uses_blas = False

    def code(self) -> Code:
        program = self._program
        for check in program.preconditions:
            self._statement(check)
        for self._stage, statement in enumerate(program.body):
            self._staged(statement)
        for variable in sorted(program.returned, key=lambda each: each.serial):
            name = self.variable(variable)
            self.line(f"__builtin_memcpy(call->words + {name[1:]}, &{name}, sizeof {name});")
        row = 3 + max(map(len, self._sites), default=0)
        head = [f"enum {{ ROW = {row} }};", "int run(Call *call) {"]
        for number, (variable, name) in enumerate(self.variables.items()):
            type_ = local_type(variable.type)
            head.append(f"{type_} {name} = *({type_} *)(call->words + {number});")
        source = "\n".join([*head, *self.lines, f"return {ENDED};", "}"])
        variables, checks, sites = tuple(self.variables), tuple(self._checks), tuple(self._sites)
        return Code(source, variables, checks, sites, self._slots, row, self._uses_blas)

    def _staged(self, statement: s.Statement) -> None:
        if isinstance(statement, s.Effect):
            self._statement(statement)
            return
        seconds = f"if (call->is_timed) call->stages[ROW * {self._stage}]"
        self.line(f"call->stage = {self._stage}; {seconds} -= now();")
        self._statement(statement)
        self.line(f"end{self._stage}: {seconds} += now();")
        self.line(f"if (call->stop > {self._stage + 1}) return {ENDED};")

    def _body(self, body: s.Body) -> None:
        for statement in body:
            self._statement(statement)

    def _statement(self, statement: s.Statement) -> None:
        self._path.append(statement)
        with self.block():
            self._write(statement)
        self._path.pop()

    def _write(self, statement: s.Statement) -> None:
        match statement:
            case s.Assign() | s.Store() | Check():
                self._effects([statement])
            case s.Allocate():
                self._allocate(statement)
            case s.Compute():
                self._compute(statement)
            case s.Reduce():
                self._reduce(statement)
            case s.For():
                # What the body may change must not keep its name.
                extent, trip = self.fresh("n"), self.variable(statement.axis.variable)
                self.line(f"int64_t {extent};")
                with self.block():
                    self.line(f"{extent} = {self.index(statement.axis.extent)};")
                with self.block(f"for ({trip} = 0; {trip} < {extent}; {trip}++)"):
                    self._body(statement.body)
                    self._poll()
            case s.Loop():
                with self.block("for (;;)"):
                    self._body(statement.body)
                    self._poll()
            case s.If():
                self.line(f"_Bool {(truth := self.fresh('c'))};")
                with self.block():
                    self.line(f"{truth} = {self.value(statement.condition)};")
                for head, body in (
                    (f"if ({truth})", statement.then),
                    ("else", statement.otherwise),
                ):
                    with self.block(head):
                        self._body(body)
            case s.Block():
                label = self._labels[statement.label] = self.fresh("after")
                self._body(statement.body)
                self.line(f"{label}:;")
            case s.Exit():
                self.line(f"goto {self._labels[statement.label]};")

    def _poll(self) -> None:
        """At the end of a trip."""
        self._sites.append(tuple(self._path))
        share = "1.0"
        for counter in reversed(self._counters):
            share = f"({counter.name} + {counter.step} * {share}) / {counter.extent}"
        trips = [self.variable(e.axis.variable) for e in self._path if isinstance(e, s.For)]
        with self.block(f"if (__builtin_expect(call->stop > {self._stage}, 0))"):
            for place, value in enumerate([len(self._sites), share, *trips], 1):
                self.line(f"call->stages[ROW * {self._stage} + {place}] = {value};")
            self.line(f"goto end{self._stage};")

    def _allocate(self, allocate: s.Allocate) -> None:
        size = self.local("int64_t", self.index(allocate.size))
        slot = self.local("Slot *", f"call->slots + {self._slots}")
        self._slots += 1 + len(allocate.keeps)
        if kept := [f"{slot}->address == (char *){self.variable(p)}" for p in allocate.keeps]:
            self.line(f"while ({slot}->address && ({' || '.join(kept)})) {slot}++;")
        is_short = f"(!{slot}->address || {slot}->size < {size})"
        grows = f"call->grow({slot} - call->slots, {size})"
        self.line(f"if ({is_short} && !{grows}) return {OUT_OF_MEMORY};")
        self.line(f"{self.variable(allocate.buffer)} = (int64_t){slot}->address;")

    def _effects(self, effects: Sequence[s.Effect]) -> None:
        passed = []
        for check in (each for each in effects if isinstance(each, Check)):
            if check in self._flags:
                self.line(f"{self._flags[check]} |= {self.value(check.failed)};")
                passed.append(f"!{self.value(check.failed)}")
            else:
                self._raise(check, self.value(check.failed))
        for value in (value for effect in effects for value in s.values_of(effect)):
            self.value(value)
        for store in (each for each in effects if isinstance(each, s.Store)):
            guard, place = store.target.guard, self.place(store.target)
            when = f"if ({' & '.join([self.value(guard), *passed])}) " if guard else ""
            self.line(f"{when}{place} = {self.value(store.value)};")
        for assign in (each for each in effects if isinstance(each, s.Assign)):
            for target, value in zip(assign.targets, assign.values, strict=True):
                self.line(f"{self.variable(target)} = {self.value(value)};")

    def _raise(self, check: Check, truth: str) -> None:
        self.line(f"if (__builtin_expect({truth}, 0)) return {len(self._checks)};")
        self._checks.append(check)

    # Nests.

    @contextmanager
    def _gathering_checks(self, nest: s.Nest) -> Iterator[None]:
        """A loop that cannot end early can be vectorised, so its failures are raised after it."""
        checks = [each for each in s.effects_of(nest) if isinstance(each, Check)]
        is_carried = isinstance(nest, s.Compute) and s.variables_written(nest)
        # A gather gains nothing from vectors, and needs no guard once its check has passed.
        if not is_carried and not (_gathers(nest) and (len(checks) == 1 or not self.is_exact)):
            self._flags = {check: self.local("int", "0") for check in checks}
        yield
        self._raise_gathered()
        self._flags = {}

    def _raise_gathered(self) -> None:
        for check, flag in self._flags.items():
            self._raise(check, flag)

    def _any_points(self, axes: Sequence[s.Axis]) -> str:
        return f"if ({' && '.join(f'{self.index(axis.extent)} > 0' for axis in axes) or 1})"

    @contextmanager
    def _loops(self, axes: Sequence[s.Axis], polls: bool = True) -> Iterator[None]:
        with ExitStack() as stack:
            for axis in axes:
                name, extent = self.variable(axis.variable), self.index(axis.extent)
                head = f"for (int64_t {name} = 0; {name} < {extent}; {name}++)"
                stack.enter_context(self.block(head))
                self._counters.append(_Counter(name, extent, "1"))
                stack.callback(self._counters.pop)
            yield
            if axes and polls:
                self._poll()

    @contextmanager
    def _strips(self, axis: s.Axis, length: int | None) -> Iterator[tuple[str, str]]:
        """Where each starts and ends. With no length, the whole axis is one."""
        extent = self.local("int64_t", self.index(axis.extent))
        if length is None:
            yield "0", extent
            return
        start, end = self.fresh("start"), self.fresh("end")
        with self.block(f"for (int64_t {start} = 0, {end}; {start} < {extent}; {start} = {end})"):
            self.line(f"{end} = {start} + LEAST({extent} - {start}, {length});")
            self._counters.append(_Counter(start, extent, f"({end} - {start})"))
            yield start, end
            if length == _STRIP:
                self._raise_gathered()
            self._poll()
            self._counters.pop()

    def _strip_length(self, nest: s.Nest, axis: s.Axis) -> int | None:
        """An array bounds a loop along it, which is short enough if other loops surround it."""
        elements = (e for e in (*s.elements_read(nest), *s.elements_written(nest)) if not e.guard)
        is_bounded = any(loops.stride(each, axis) not in (ZERO, None) for each in elements)
        is_alone = len(nest.axes) == 1 and len(self._path) == 1
        return None if is_bounded and not is_alone else _STRIP

    def _is_vector(self, nest: s.Nest) -> bool:
        checks = (each for each in s.effects_of(nest) if isinstance(each, Check))
        return not loops.is_sequential(nest) and all(each in self._flags for each in checks)

    def _simd(self) -> str:
        flags = "".join(f" reduction(|: {flag})" for flag in self._flags.values())
        return f"#pragma omp simd{flags}"

    def _inner(self, axis: s.Axis, start: str, end: str, is_parallel: bool) -> str:
        if is_parallel:
            self.line(self._simd())
        name = self.variable(axis.variable)
        return f"for (int64_t {name} = {start}; {name} < {end}; {name}++)"

    def _compute(self, nest: s.Compute) -> None:
        if not nest.axes:
            self._effects(nest.effects)
            return
        inner = loops.innermost(nest, self._program.examples)
        roots, targets = s.values_of(nest), s.elements_written(nest)
        with (
            self.block(self._any_points(nest.axes)),
            self._gathering_checks(nest),
            self._loops([axis for axis in nest.axes if axis is not inner]),
        ):
            self.hoist(roots, targets, {inner.variable, *s.variables_written(nest)})
            with self._strips(inner, self._strip_length(nest, inner)) as (start, end):
                with self.block(self._inner(inner, start, end, self._is_vector(nest))):
                    self._effects(nest.effects)

    def _reduce(self, nest: s.Reduce) -> None:
        examples = self._program.examples
        if not self.is_exact and (product := loops.as_product(nest, examples)):
            self._by_blas(nest, product)
            self.line("else")
        with self.block(), self.block(self._any_points(nest.kept)), self._gathering_checks(nest):
            inner = loops.innermost(nest, examples) if nest.axes else None
            if inner is not None and inner in nest.kept:
                self._across(nest, inner)
            else:
                self._along(nest, inner)

    def _identities(self, nest: s.Reduce) -> list[str]:
        """A float sum starts from 0, so that it is never -0."""
        bits = (0 if nest.op == "add" else operators.identity(nest.op, t.type) for t in nest.terms)
        return [literal(each, term.type) for each, term in zip(bits, nest.terms, strict=True)]

    def _combine(self, nest: s.Reduce, totals: Sequence[str], values: Sequence[str]) -> None:
        for term, total, value in zip(nest.terms, totals, values, strict=True):
            combined = self.operation(nest.op, [term.type] * 2, term.type, [total, value])
            self.line(f"{total} = {combined};")

    def _accumulate(self, nest: s.Reduce, totals: Sequence[str]) -> None:
        self._effects(nest.checks)
        self._combine(nest, totals, [self.value(term) for term in nest.terms])

    def _finish(self, nest: s.Reduce, totals: Sequence[str]) -> None:
        places = [
            self.place(t) if isinstance(t, s.Element) else self.variable(t) for t in nest.targets
        ]
        for place, total in zip(places, totals, strict=True):
            self.line(f"{place} = {total};")

    def _rows(self, nest: s.Reduce, length: int, count: str) -> Callable[[str], list[str]]:
        """An array of partial results for each term. Gives their elements at an index."""
        names = [self.fresh("partial") for _ in nest.terms]
        for name, term, identity in zip(names, nest.terms, self._identities(nest), strict=True):
            self.line(f"{local_type(term.type)} {name}[{length}] __attribute__((aligned(64)));")
            self.line(f"for (int64_t k = 0; k < {count}; k++) {name}[k] = {identity};")
        return lambda at: [f"{name}[{at}]" for name in names]

    def _across(self, nest: s.Reduce, inner: s.Axis) -> None:
        tile = _TILE_BYTES // s.bytes_of(nest.terms[0].type) // len(nest.terms) + 1 & ~1
        others = [axis for axis in nest.kept if axis is not inner]
        with self._loops(others, polls=False), self._strips(inner, tile) as (start, end):
            rows = self._rows(nest, tile, f"{end} - {start}")
            totals = rows(f"{self.variable(inner.variable)} - {start}")
            with self.block(self._any_points(nest.reduced)), self._loops(nest.reduced):
                self.hoist(s.values_of(nest), [], {inner.variable})
                with self.block(self._inner(inner, start, end, self._is_vector(nest))):
                    self._accumulate(nest, totals)
            with self.block(self._inner(inner, start, end, True)):
                self._finish(nest, totals)

    def _along(self, nest: s.Reduce, inner: s.Axis | None) -> None:
        types = [term.type for term in nest.terms]
        is_narrow = nest.op == "add" and {FLOAT16, FLOAT32} >= set(types)
        with self._loops(nest.kept):
            identities = self._identities(nest)
            wide = [FLOAT64] * len(types) if is_narrow else types
            totals = list(map(self.local, map(local_type, wide), identities))
            with self.block(self._any_points(nest.reduced)):
                if inner is None:
                    self._accumulate(nest, totals)
                else:
                    with self._loops([axis for axis in nest.reduced if axis is not inner]):
                        self.hoist(s.values_of(nest), [], {inner.variable})
                        length = _SUM_STRIP if is_narrow else self._strip_length(nest, inner)
                        with self._strips(inner, length) as (start, end):
                            self._combine(nest, totals, self._strip(nest, inner, start, end))
            self._finish(nest, totals)

    def _strip(self, nest: s.Reduce, axis: s.Axis, start: str, end: str) -> list[str]:
        """A compiler reorders integers by itself. Floats get a partial result in each lane."""
        type_ = nest.terms[0].type
        types = (local_type(term.type) for term in nest.terms)
        totals = list(map(self.local, types, self._identities(nest)))
        if isinstance(type_, FloatType) and not (_gathers(nest) and order_matters(nest.op, type_)):
            lanes, start = _LANE_BYTES // s.bytes_of(type_), self.local("int64_t", start)
            with self.block(f"if ({end} - {start} >= {lanes})"):
                rows = self._rows(nest, lanes, str(lanes))
                with self.block(f"for (; {end} - {start} >= {lanes}; {start} += {lanes})"):
                    self.line(self._simd() if self._is_vector(nest) else "")
                    with self.block(f"for (int64_t k = 0; k < {lanes}; k++)"):
                        self.line(f"int64_t {self.variable(axis.variable)} = {start} + k;")
                        self._accumulate(nest, rows("k"))
                while lanes := lanes // 2:
                    with self.block(f"for (int k = 0; k < {lanes}; k++)"):
                        self._combine(nest, rows("k"), rows(f"k + {lanes}"))
                self._combine(nest, totals, rows("0"))
        with self.block(self._inner(axis, start, end, False)):
            self._accumulate(nest, totals)
        return totals

    def _by_blas(self, nest: s.Reduce, product: loops.Product) -> None:
        """An `if`, for the sizes and strides that BLAS takes and is quicker on."""
        self._uses_blas, type_ = True, nest.terms[0].type
        sides, matrices = product[:3], product[3:]
        extents = [self.index(axis.extent) for axis in sides]
        tests = [f"{each} >= {_LEAST_SIDE}" for each in extents]
        tests.append(f"1.0 * {' * '.join(extents)} >= {_LEAST_PRODUCT}")
        tests += [f"{self.index(axis.extent)} > 0" for axis in nest.axes]
        leading = []
        for element, rows, columns in matrices:
            step, size = self.index(loops.stride(element, columns) or ZERO), s.bytes_of(type_)
            leading.append(f"{step} / {size}")
            tests.append(f"{step} % {size} == 0 && {leading[-1]} >= {self.index(rows.extent)}")
            tests.append(f"{leading[-1]} <= INT32_MAX")
        others = [axis for axis in nest.axes if axis not in sides]
        with self.block(f"if ({' && '.join(tests)})"), ExitStack() as stack:
            self.line("call->has_called_blas = 1;")
            stack.enter_context(self._loops(others, polls=False))
            counts = []
            for axis in sides:
                start, end = stack.enter_context(self._strips(axis, _PANEL))
                self.line(f"int64_t {self.variable(axis.variable)} = {start};")
                counts.append(f"&(int){{{end} - {start}}}")
            is_later = self.index(sum((index(axis.variable) for axis in nest.reduced), ZERO))
            a, b, c = (
                f"{self.address(matrix.element)}, &(int){{{step}}}"
                for matrix, step in zip(matrices, leading, strict=True)
            )
            pairs = ((product.a, product.m), (product.b, product.k))
            orders = ['"N"' if matrix.rows is axis else '"T"' for matrix, axis in pairs]
            alpha, beta = (f"&({local_type(type_)}){{{x}}}" for x in (1, f"{is_later} > 0"))
            arguments = ", ".join([*orders, *counts, alpha, a, b, beta, c])
            self.line(f"call->gemm[{int(type_ == FLOAT64)}]({arguments});")
