"""Random programs of what fuses: masks, neighbouring updates, pointwise loops and work on rows.

Each is a function of `(n, x, y, u, w)`: a count, two matrices, and a value for each of their rows
and for each of their columns.
"""

import random
import textwrap
from dataclasses import replace

import numpy as np

from streamhw.compiler.choices import Schedule
from streamhw.compiler.program.analysis.rowwise import COLUMN, ROW, graph_of, row_work_of
from streamhw.compiler.program.analysis.stencils import stencils_of
from streamhw.compiler.program.engines.dataflow import RowPipeline
from streamhw.compiler.program.passes import run_passes
from streamhw.compiler.program.planning import plan_of
from streamhw.frontend.program.tracing import trace_program
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import ZERO, index
from streamhw.sim.memory import Ideal
from tests.frontend.program.harness import assert_runs_as
from tests.fuzz.programs import _defined
from tests.rtl.program.hardware import TARGET, Hardware

#: The last has rows that are too long for the pipeline's FIFOs.
SHAPES = ((4, 7), (5, 5), (9, 2), (2, 19))


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.points, self.rows, self.masks, self.scalars = ["x", "y"], ["u"], [], ["3", "w[0]"]
        self.count = 0

    def pick(self, *choices):
        choice = self.random.choice(choices)
        return choice() if callable(choice) else choice

    def name(self, among):
        self.count += 1
        among.append(f"t{self.count}")
        return among[-1]

    def combined(self, first, other):
        a, b = self.pick(*first), self.pick(*first, *other, *self.scalars)
        return self.pick(f"({a} + {b})", f"({b} - {a})", f"({a} * {b})", f"np.maximum({a}, {b})")

    def point(self, is_plain=False):
        others = ("w", *(f"{each}[:, None]" for each in (*self.rows, self.rows[-1], self.rows[-1])))
        odd = ("x[::-1]", "y[:, ::-1]", "x[0]", "y[:, :1]", "np.arange(len(w), dtype=w.dtype)")
        others = () if is_plain else (*others, self.pick(*odd))
        return self.combined([*self.points, lambda: self.combined(self.points, others)], others)

    def mask(self):
        return self.pick(*self.masks * 3, "(x > 0)", lambda: f"({self.point(True)} > y)")

    def masked(self):
        mask, how = self.mask(), self.pick("=", "+=", "*=")
        picked = [f"{each}[{mask}]" for each in self.points]
        value = self.pick(lambda: self.combined(picked, ()), *self.scalars, f"{picked[0]}[::-1]")
        return self.pick(
            f"{self.pick(*picked)} {how} {value}",
            f"{self.pick(*picked)} {how} {value}",
            f"u += {self.combined(picked, ())}.sum(dtype=u.dtype)",
            f"x[u > 0] {how} y[u > 0] - w",
        )

    def pointwise(self):
        value, target = self.point(True), self.pick(*self.points)
        return self.pick(
            f"{target} += {value}",
            f"{target}[:] = {value}",
            f"{target} = {value}",
            lambda: f"{self.name(self.masks)} = {value} > {target}",
            self.masked,
        )

    def row_wise(self):
        value, total = self.point(), self.pick("max(axis=1)", "sum(axis=1, dtype=x.dtype)")
        each_row = self.combined(self.rows, ())
        return self.pick(
            lambda: f"{self.name(self.rows)} = {value}.{total}",
            lambda: f"{self.name(self.rows)} = {value}.{total}",
            lambda: f"{self.name(self.rows)} = {each_row}",
            lambda: f"{self.name(self.points)} = {value}",
            f"{self.pick(*self.points)} -= {value}",
            f"{self.pick(*self.rows)} += {value}.{total}",
            f"{self.pick(*self.rows, 'w')} *= 2",
        )

    def loop(self):
        outer = [list(each) for each in (self.points, self.rows, self.masks)]
        self.scalars.append("k")
        body = self.block(self.pick([self.pointwise], [self.pointwise], [self.row_wise]))
        self.points, self.rows, self.masks = outer
        self.scalars.pop()
        return f"for k in range(n):\n{body}"

    def block(self, kinds):
        lines = (self.pick(*kinds) for _ in range(self.random.randint(2, 5)))
        return textwrap.indent("\n".join(lines), "    ")

    def source(self):
        kinds = self.pick([self.row_wise], [self.row_wise] * 4 + [self.pointwise], [self.pointwise])
        body = self.block(kinds * 4 + [self.loop]) + "\n" + self.block(kinds)
        results = f"{self.points[-1]}, {self.pick(*self.rows)}"
        return f"def program(n, x, y, u, w):\n{body}\n    return {results}\n"


class Case:
    def __init__(self, seed):
        self.seed, self.source = seed, Writer(seed).source()
        self.function = _defined(self.source, f"<fused program {seed}>")

    def arguments(self, shape):
        rng = np.random.default_rng([self.seed, *shape])
        arrays = (rng.integers(-4, 6, each, np.int16) for each in (shape, shape, *shape))
        return [shape[0] + 1, *arrays]

    def schedule(self, reference, lanes):
        chosen = {"rows": (lanes, 16)} if row_work_of(reference) else {}
        return chosen | ({"block": (lanes, 2)} if stencils_of(reference) else {})


def staged(work):
    """Statements that do what its stages do. Each has only what its channels and readers bring."""
    axes = s.Axis.over(work.rows), s.Axis.over(work.length)
    row, column = (index(each.variable) for each in axes)
    places = {"point": row * work.length + column, "row": row, "column": column}

    def element(root, kind, type_, offset=ZERO, parts=1, part=0):
        size = s.bytes_of(type_)
        layout = s.Layout(root, (index(s.MAX_ELEMENTS),), (index(size * parts),), offset)
        return s.Element(type=type_, layout=layout, indices=(places[kind],), part=part * size)

    def parts_of(array):
        return [
            element(array.root, array.kind, array.type, array.offset, array.parts, k)
            for k in range(array.parts)
        ]

    queued = {}
    for stage in work.stages:
        kind, own = ("point", axes) if stage.is_per_point else ("row", axes[:1])
        at_hand = {COLUMN: axes[1].variable} if stage.is_per_point else {ROW: axes[0].variable}
        at_hand |= {node: each for (sink, node), each in queued.items() if sink is stage}
        for array, parts in stage.reads.items():
            at_hand.update(zip(parts, parts_of(array), strict=True))
        roots, items = graph_of(stage, work.steady)
        leaves = {each: at_hand[node] for each, node in items.items()}
        leaves |= {each: node for node, each in work.steady.items()}
        given = dict(
            zip(
                stage.given,
                map(s.Rewriter(lambda n, e=leaves: e.get(n, n)).node, roots),
                strict=True,
            )
        )
        for channel in (each for each in work.channels if each.source is stage):
            for node in channel.values:
                buffer = s.Buffer(name="fifo")
                yield s.Allocate(buffer, work.rows * work.length * 8)
                queued[channel.sink, node] = place = element(
                    buffer, "row" if channel.has_totals else kind, node.type
                )
                if channel.has_totals:
                    op, term = stage.totals[node]
                    yield s.Reduce(axes[:1], axes[1:], op, (given[term],), (place,))
                else:
                    yield s.Compute(own, (s.Store(place, given[node]),))
        pairs = (
            e
            for array, parts in stage.writes.items()
            for e in zip(parts_of(array), parts, strict=True)
        )
        yield s.Compute(own, tuple(s.Store(target, given[node]) for target, node in pairs))


def check_plan(seed):
    """Holds the plan to NumPy, with its row pipelines stage by stage. Gives its engines' kinds."""
    case = Case(seed)
    trace = trace_program(case.function, case.arguments(SHAPES[0]))
    reference = run_passes(trace.program)
    plan = plan_of(reference, 64, 1, TARGET, Schedule.of(case.schedule(reference, 2)))
    works = {
        e.statement: e.engine.work for e in plan.engine_tasks if isinstance(e.engine, RowPipeline)
    }

    def changed(body):
        for each in body:
            yield from staged(works[each]) if each in works else [s.with_bodies(each, changed)]

    program = replace(plan.program, body=tuple(changed(plan.program.body)))
    for shape in SHAPES:
        try:
            assert_runs_as(case.function, trace, program, case.arguments(shape))
        except AssertionError as error:
            raise AssertionError(f"with shape {shape}:\n{case.source}") from error
    return [each.kind for each in plan.engines]


def check_hardware(seed):
    """Holds the RTL to the interpreter, at random options. Gives its engines' kinds."""
    case, rng = Case(seed), random.Random(seed)
    inputs, lanes = case.arguments(SHAPES[0]), rng.choice([1, 2, 4])
    reference = run_passes(trace_program(case.function, inputs).program)
    fcas = max([4, *(2 * lanes * each.fcas for each in stencils_of(reference))])
    bus = {
        "width": rng.choice([64, 256]),
        "burst": rng.choice([2, 16]),
        "masters": rng.choice([1, 2]),
    }
    schedule = case.schedule(reference, lanes) | {"banks": rng.choice(["off", 4])}
    hardware = Hardware(case.function, inputs, fcas, rng.choice([1, 1, 2]), schedule, **bus)
    for memory in Ideal(rng.randint(1, 40)), Ideal(rng.randint(1, 9), pauses=rng.uniform(0.1, 0.7)):
        driver = hardware.driver(memory, seed)
        for shape in (*SHAPES, (1, 16), (40, 1), (0, 3)):
            hardware.agrees(driver, *case.arguments(shape))
    return [each.kind for each in hardware.plan.engines]
