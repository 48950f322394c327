"""Random loops of the kinds that are distributed, interchanged, swept and mirrored."""

import random
import textwrap
from unittest import mock

from streamhw.compiler.choices import Schedule
from streamhw.compiler.program.passes import run_passes
from streamhw.compiler.program.passes.loops import expansion
from streamhw.frontend.program.tracing import trace_program
from tests.fuzz.programs import SIZES, Case, Writer, agrees_with_numpy


class LoopWriter(Writer):
    """Rows and columns of two matrices, at small distances from a counter."""

    def near(self):
        i = self.counters[-1]
        far = (f"{i} - 2", f"{i} + 1", f"n - 1 - {i}", "0", f"p[{i}]", self.counters[0])
        return self.pick(i, i, i, i, i, i, f"{i} - 1", f"{i} - 1", lambda: self.pick(*far))

    def line(self, cut):
        name, at = self.pick("m", "w"), self.near()
        row, column = f"{name}[{at}, {cut}]", f"{name}[{cut}, {at}]"
        usual = column if self.is_down else row
        return self.pick(*[usual] * 8, row, column, f"{self.pick(*'abc')}[{cut}]")

    def cuts(self):
        i = self.counters[-1]
        ragged = (f":{i}",), (f"{i}:",), (f":{i} + 1",), (f"{i}:", f":n - {i}")
        return self.pick(*[(":",)] * 8, ("1:", ":-1"), ("1:-1",), *ragged)

    def number(self):
        def total():
            line = self.line(self.pick(*self.cuts()))
            return f"{line}.sum(dtype=a.dtype)" if self.sums else f"{self.line(':')}.max()"

        own = lambda: f"{self.pick(*'abc')}[{self.near()}]"  # noqa: E731
        return self.pick(own, own, total, total, *self.locals * 3, lambda: self.pick("s", own))

    def row(self, cuts):
        line = lambda: self.line(self.pick(*cuts))  # noqa: E731
        rows = self.rows * 2 * (cuts == (":",))
        return f"({self.combined(lambda: self.pick(line, line, *rows), 1)} + {self.number()})"

    def named(self, names, value):
        self.loops += 1
        names.append(f"t{self.loops}")
        return f"{names[-1]} = {value}"

    def recurrence(self):
        """Along a line, an element at a time."""
        self.loops += 1
        i, j, state = self.counters[-1], f"j{self.loops}", f"z{self.loops}"

        def at(name, step=""):
            return f"{name}[{j}{step}, {i}]" if self.is_down else f"{name}[{i}, {j}{step}]"

        x, y = self.pick("m", "w"), self.pick("m", "w")
        back = self.pick(" - 1", " - 1", " - 2", " + 1")
        body = self.pick(
            f"{at(x)} += {at(y, back)} * {self.pick('3', f'a[{i}]', f'b[{j}]', *self.locals)}",
            f"{state} = {state} * 3 - {at(x)}\n    {at(y)} = {state}",
            f"c[{i}] -= {at(x)} * a[{j}]",
            f"if {at(x)} > {state}:\n        {state} = {at(x)}\n    {at(y)} = {state}",
            f"{at(x)} = {at(x, ' - 1')} - {at(x, ' - 2')} + {state}",
        )
        trips = self.pick("n", "2, n", "2, n", "n - 2, 1, -1", i)
        start = self.number()
        self.locals.append(state)
        return f"{state} = {start}\nfor {j} in range({trips}):\n    {body}"

    def step(self, depth):
        cuts, how, i = self.cuts(), self.pick("=", "+=", "-="), self.counters[-1]
        store = lambda: f"{self.line(self.pick(*cuts))} {how} {self.row(cuts)}"  # noqa: E731

        def used_twice():
            again = "u[:1] += u.sum(dtype=a.dtype)" if self.sums else f"c[{cuts[0]}] += u"
            return f"u = {self.row(cuts)}\n{again}\n{self.line(self.pick(*cuts))} {how} u"

        def guarded():
            tests = (
                f"{i} == 0",
                f"{i} > 1",
                f"0 < {i} < n - 1",
                f"{i} != n - 2",
                f"{i} % 2",
                "n > 3",
            )
            test = self.pick(*tests, *[lambda: f"{self.number()} > 1"] * 3)
            otherwise = f"\nelse:\n{self.steps(depth - 1, 1)}" * self.random.randint(0, 1)
            return f"if {test}:\n{self.steps(depth - 1, self.pick(1, 1, 2))}{otherwise}"

        return self.pick(
            *[store] * 4,
            lambda: self.named(self.locals, self.number()),
            lambda: self.named(self.locals, self.number()),
            lambda: self.named(self.rows, self.row((":",))),
            lambda: f"{self.pick(*'abc')}[{self.near()}] {how} {self.combined(self.number, 1)}",
            lambda: f"{self.pick(*'abc')}[{i}] {how} {self.number()}",
            lambda: f"s {how} {self.number()}",
            lambda: (
                f"{self.pick('c[:] +=', 'c[:] +=', 'c = c -', 'b, c = c, b +')} {self.row((':',))}"
            ),
            lambda: f"{self.pick('c', *self.rows * 2)}[{self.pick(*cuts)}] = {self.row(cuts)}",
            lambda: f"b[:] = {self.row((':',))}\n{self.line(':')} += b * {self.number()}",
            used_twice,
            self.recurrence,
            *[guarded, guarded, lambda: self.nest(depth - 1)] * (depth > 0),
        )

    def steps(self, depth, count):
        known = len(self.locals), len(self.rows)
        text = "\n".join(self.step(depth) for _ in range(count))
        del self.locals[known[0] :], self.rows[known[1] :]
        return textwrap.indent(text, "    ")

    def nest(self, depth):
        self.loops += 1
        trips = self.pick("n", "n", "2, n", "2, n", "1, n - 1", "n - 2, 0, -1", *self.counters[-1:])
        self.counters.append(f"i{self.loops}")
        body = self.steps(depth, self.pick(1, 1, 2, 2, 3, 4))
        return f"for {self.counters.pop()} in range({trips}):\n{body}"

    def source(self):
        self.locals, self.rows, self.is_down = [], [], self.random.random() < 0.4
        body = textwrap.indent(self.nest(2), "    ")
        if self.random.random() < 0.25:
            body = f"    for step in range(n - 1):\n{textwrap.indent(body, '    ')}"
        start = f"s, w = a[0], m * 3{self.pick('', '', ' + b')}"
        return f"def program(n, a, b, c, m, p):\n    {start}\n{body}\n    return s, w, c\n"


class WavefrontWriter(LoopWriter):
    """Steps over rows that read their neighbours, each with a recurrence along it."""

    def source(self):
        def row():
            return f"{self.pick(*'mmw')}[i {self.pick('- 2', '- 1', '+ 0', '+ 1', '+ 1', '+ 2')}]"

        work = (
            lambda: f"{row()} += {row()} - {self.pick(row, 'a[step]', 'step')}",
            lambda: f"for j in range(1, n):\n    {(x := row())}[j] -= {x}[j - 1] * 3",
        )
        body = textwrap.indent("\n".join(self.pick(*work) for _ in range(2)), " " * 12)
        rows = self.pick("2, n - 2", "2, n - 2", "n - 3, 1, -1")
        loops = f"    for step in range(n - 1):\n        for i in range({rows}):\n{body}"
        return f"def program(n, a, b, c, m, p):\n    w = m * 3\n{loops}\n    return w\n"


def check_loops(seed, writer=LoopWriter):
    """Holds it to NumPy, bit for bit. Gives the calls that compared, and the program.

    Half of the cases take every new form whatever it costs, and a third have strips of a few trips.
    """
    case, rng = Case(seed, writer=writer), random.Random(seed)
    sizes = (*SIZES[1:], 11) if writer is WavefrontWriter else SIZES
    trace = trace_program(case.function, case.arguments(rng.choice([5, 40, 200])))
    schedule = Schedule.of(rng.choice(["", "distribute=10000,mirror=10000"]))
    passes = run_passes if seed % 3 else _in_strips
    program = passes(trace.program, fuses=False, schedule=schedule)
    return sum(agrees_with_numpy(case, trace, program, n, "order") for n in sizes), program


def _in_strips(program, **choices):
    with (
        mock.patch.object(expansion, "STRIP_BYTES", 100),
        mock.patch.object(expansion, "is_modest", lambda *_: False),
    ):
        return run_passes(program, **choices)
