"""Random whole programs: loop nests, slices that alias, updates in place, and early exits.

Each is a function of `(n, a, b, c, m, p)`: three vectors of length `n`, a square matrix, and
indices. Some raise for some sizes, and the hardware must then raise too.
"""

import copy
import linecache
import random
import re
import textwrap

import numpy as np

from streamhw.compiler.program.passes import PASSES, Choices
from streamhw.frontend.program.tracing import trace_program
from streamhw.ir.program.verifier import verify
from streamhw.sim.memory import Ideal
from tests.frontend.program.harness import assert_runs_as
from tests.rtl.program.hardware import Hardware

DTYPES = ("int64", "int32", "int16", "float32", "float64")
SIZES = (5, 8, 3, 2)
HELPERS = """
def bounded(x, most):
    if x > most:
        return most
    return x

def shifted(x, y):
    x[1:] = y[:-1]
    return x[::-1]
"""


class Writer:
    """With `sums`, floats are also added in an order that NumPy leaves open."""

    def __init__(self, seed, sums=False):
        self.random = random.Random(seed)
        self.dtype = self.random.choice(DTYPES)
        self.sums = sums or self.dtype.startswith("int")
        self.counters = []
        self.loops = 0

    def pick(self, *choices):
        choice = self.random.choice(choices)
        return choice() if callable(choice) else choice

    def counter(self):
        return self.pick(*self.counters) if self.counters else self.pick("0", "1")

    def index(self):
        i = self.counter()
        usual = (i, i, i, i, f"{i} - 1", f"n - 1 - {i}", f"p[{i}]", f"({i} + 1) % n", "0", "-1")
        return self.pick(*usual, *usual, f"{i} + 1", f"{i} // 2", "k % n", f"max({i} - 1, 0)")

    def vector(self):
        return self.pick(*"aabbcc", lambda: f"m[{self.index()}]", lambda: f"m[:, {self.index()}]")

    def slices(self):
        """Some that all have one length."""
        i = self.counter()
        return self.pick(
            ("[:]", "[:]", "[::-1]"),
            ("[:]",),
            ("[1:]", "[:-1]", "[:0:-1]"),
            ("[2:]", "[1:-1]", "[:-2]"),
            (f"[:{i}]", f"[n - {i}:]", f"[:{i}][::-1]"),
            (f"[{i}:]", f"[:n - {i}]"),
            ("[::2]", "[::-2]"),
            ("[:n // 2]", "[1::2]", "[n - n // 2:]"),
        )

    def element(self):
        return self.pick(
            lambda: f"{self.pick(*'abc')}[{self.index()}]",
            lambda: f"{self.pick(*'abc')}[{self.index()}]",
            lambda: f"m[{self.index()}, {self.index()}]",
        )

    def combined(self, leaf, depth):
        if depth <= 0 or self.random.random() < 0.3:
            return leaf()
        x, y = (self.combined(leaf, depth - 1) for _ in range(2))
        return self.pick(
            f"({x} + {y})",
            f"({x} - {y})",
            f"({x} * {y})",
            f"({x} * 3)",
            f"np.maximum({x}, {y})",
            f"(-{x} + s)",
        )

    def scalar(self, depth=2):
        def total():
            part = f"{self.vector()}{self.pick(*(cuts := self.slices()))}"
            if not self.sums:
                return f"{self.vector()}.{self.pick('max', 'min')}()"
            other = f"{self.vector()}{self.pick(*cuts)}"
            return self.pick(f"{part}.sum(dtype=a.dtype)", f"({part} @ {other})", "a.max()")

        leaves = (self.element,) * 6 + ("s", "s", total, lambda: f"bounded({self.element()}, s)")
        return self.combined(lambda: self.pick(*leaves), depth)

    def array(self, cuts, depth=2):
        def whole():
            plain = (self.vector,) * 8 + ("a[p]", "m.max(axis=0)", "np.where(a > b, c, s)")
            products = ("(m @ b)", "(c @ m)", "m.sum(axis=1, dtype=a.dtype)") * self.sums
            return self.pick(*plain, *products)

        return self.combined(lambda: f"{whole()}{self.pick(*cuts)}", depth)

    def test(self):
        i = self.counter()
        return self.pick(
            lambda: f"{self.scalar(1)} > {self.scalar(0)}",
            lambda: f"{self.element()} > 0",
            f"{i} % 2 == 0",
            f"0 < {i} < n - 1",
            "k > 2",
            lambda: f"{i} > 1 and {self.element()} < 2",
            lambda: f"not ({self.element()} > 1 or k == 1)",
            "(a > b).any()",
        )

    def simple(self):
        cuts, how = self.slices(), self.pick("=", "=", "+=", "-=", "*=")
        x, y = self.random.sample("abc", 2)
        box = self.pick(("1:, :", ":-1, :"), (":, 1:", ":, :-1"), ("1:, 1:", ":-1, :-1", ":-1, 1:"))
        on_arrays = (
            lambda: f"{self.vector()}{self.pick(*cuts)} {how} {self.array(cuts)}",
            lambda: f"{self.vector()}{self.pick(*cuts)} {how} {self.array(cuts)}",
            lambda: f"{self.vector()}{self.pick(*cuts)} {how} {self.scalar(1)}",
            lambda: f"m[{self.pick(*box)}] {how} m[{self.pick(*box)}] + m[{self.pick(*box)}]",
            "m -= " + self.pick("m.T", x, f"{x}[:, None]", f"np.outer({x}, {y})"),
            lambda: f"{x} = {self.array(('[:]', '[::-1]'), 1)}",
            lambda: f"{x}[{y} > 1] {how} {self.pick('s', f'{y}[{y} > 1]')}",
            lambda: f"{x}[p] {how} {self.array(('[:]',), 1)}",
            self.pick(f"{x}, {y} = {y}, {x}", f"{x} = {y}.copy()", f"{x} = shifted({x}, {y})"),
        )
        on_scalars = (
            lambda: f"{self.element()} {how} {self.scalar()}",
            lambda: f"{self.element()} {how} {self.scalar()}",
            lambda: f"{self.element()} {how} {self.scalar()}",
            lambda: f"s {how} {self.scalar(1)}",
            lambda: f"k = {self.pick('k + 1', f'k + {self.counter()}', 'k // 2', 'abs(3 - k)')}",
        )
        return (
            self.pick(*on_scalars) if self.random.random() < self.scalars else self.pick(*on_arrays)
        )

    def held(self):
        """A temporary or a view that is used after its source may have changed."""
        cuts, name = self.slices(), f"t{self.loops}"
        self.loops += 1
        made, between = self.array(cuts, self.pick(0, 1, 1)), self.simple()
        return f"{name} = {made}\n{between}\n{self.vector()}{self.pick(*cuts)} += {name}"

    def loop(self, depth):
        name, outer = f"i{self.loops}", self.counter()
        self.loops += 1
        ranges = (
            "n",
            "n",
            "1, n",
            "1, n - 1",
            outer,
            f"{outer}, n",
            "n - 1, -1, -1",
            "0, n, 2",
            "2",
        )
        head = self.pick(
            *(f"for {name} in range({each}):" for each in ranges),
            f"for {name}, s in enumerate({self.pick(*'abc')}):",
            f"{name} = -1\nwhile {name} < n - 1:\n    {name} += 1",
        )
        self.counters.append(name)
        before, self.scalars = self.scalars, self.pick(1, 1, 0.5, 0)
        body = self.block(depth - 1, self.random.randint(1, 3))
        self.counters.pop()
        self.scalars = before
        return f"{head}\n{body}"

    def branch(self, depth):
        leaves = ("break", "continue") if self.counters else ()
        if self.random.random() < 0.3:
            return f"if {self.test()}:\n    {self.pick(*leaves, *leaves, 'return s, k, b')}"
        otherwise = f"\nelse:\n{self.block(depth - 1, 1)}" * self.random.randint(0, 1)
        return f"if {self.test()}:\n{self.block(depth - 1, self.random.randint(1, 2))}{otherwise}"

    def block(self, depth, count):
        nested = (lambda: self.loop(depth),) * 3 + (lambda: self.branch(depth),) * 2
        kinds = (self.simple,) * (2 if depth == 3 else 7) + (self.held,) + nested * (depth > 0)
        return textwrap.indent("\n".join(self.pick(*kinds) for _ in range(count)), "    ")

    def source(self):
        self.scalars = 0.2
        body = self.block(3, self.random.randint(1, 3))
        return f"def program(n, a, b, c, m, p):\n    s, k = a[0], 0\n{body}\n    return s, k, a\n"


def _defined(text, file):
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    names = {"np": np, "__name__": "random_program"}
    exec(compile(text, file, "exec"), names)
    return names["program"]


class Case:
    def __init__(self, seed, sums=False, writer=Writer):
        writer = writer(seed, sums)
        self.seed, self.dtype, self.source = seed, writer.dtype, writer.source()
        text = self.source + HELPERS
        self.function = _defined(text, f"<random program {seed}>")
        # NumPy means to copy a source that overlaps, but forgets to where a row meets a column.
        copying = re.sub(r"(?m)\] = (.*)$", r"] = np.copy(\1)[()]", text)
        self.oracle = _defined(copying, f"<oracle {seed}>")
        #: Which zero is the larger depends on NumPy's vector loops.
        self.signed_zeros = not re.search(r"\.(max|min)\(", text)

    def arguments(self, n):
        rng = np.random.default_rng([self.seed, n])
        scale = 1 if self.dtype.startswith("int") else 0.37
        a, b, c, m = (
            (rng.integers(-4, 6, shape) * scale).astype(self.dtype) for shape in (n, n, n, (n, n))
        )
        return [n, a, b, c, m, rng.integers(-n, n, n)]

    def error(self, n):
        """What NumPy raises at this size, if anything."""
        try:
            with np.errstate(all="ignore"):
                self.oracle(*copy.deepcopy(self.arguments(n)))
        except (IndexError, ValueError) as error:
            return error
        return None


def check_passes(seed):
    """Holds the program to NumPy, bit for bit, after each pass. Gives the calls that compared."""
    case, compared = Case(seed), 0
    trace = trace_program(case.function, case.arguments(SIZES[0]))
    program = trace.program
    for each in PASSES:
        program = each.run(program, Choices(fuses=False))
        verify(program)
        for n in SIZES if each is PASSES[-1] else SIZES[:1]:
            compared += agrees_with_numpy(case, trace, program, n, each.name) and each is PASSES[-1]
    return compared


def agrees_with_numpy(case, trace, program, n, after):
    """False if both raise."""
    try:
        assert_runs_as(case.oracle, trace, program, case.arguments(n), 0, case.signed_zeros)
    except (IndexError, ValueError) as error:
        is_stretch = "length of 1" in str(error)
        is_right = is_stretch or (case.error(n) and "random program" in str(error))
        assert is_right, f"after {after}, with n = {n}:\n{case.source}"
        return False
    except AssertionError as error:
        raise AssertionError(f"after {after}, with n = {n}:\n{case.source}") from error
    return True


def check_hardware(seed, writer=Writer):
    """Holds the RTL to the interpreter, at random options. Gives the calls that did not raise."""
    case, rng = Case(seed, True, writer), random.Random(seed)
    options = {"fcas": rng.choice([1, 2, 3, 4]), "fold": rng.choice([1, 1, 2, 3])}
    if rng.random() < 0.5:
        options |= {"width": rng.choice([64, 256]), "masters": rng.choice([1, 2])}
        options |= {"burst": rng.choice([2, 16]), "in_flight": rng.choice([1, 4, 16])}
    options["schedule"] = {
        "banks": rng.choice(["off", 2, 16]),
        "channels": rng.choice([1, 2, 4]) if options.get("masters", 1) == 1 else 1,
    }
    hardware = Hardware(case.function, case.arguments(SIZES[0]), **options)
    memories = Ideal(rng.randint(1, 40)), Ideal(rng.randint(1, 9), pauses=rng.uniform(0.1, 0.7))
    drivers = [hardware.driver(memory, seed) for memory in memories]
    calls = [(driver, case.arguments(n)) for driver in drivers for n in (*SIZES, 1, 11)]
    return sum(bool(hardware.agrees(driver, *args)) for driver, args in calls)
