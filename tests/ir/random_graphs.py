"""Seeded random graphs and arguments, with types and nodes that no front end need produce."""

import math
from dataclasses import replace

import numpy as np

from streamhw import operators
from streamhw.ir import nodes as g
from streamhw.ir.graph import Graph, Port, Result
from streamhw.ir.nodes import apply, constant, converted, integer
from streamhw.operators.scalars import (
    BOOL,
    FLOAT16,
    FLOAT32,
    INT64,
    FloatType,
    IntType,
    all_ones,
    from_bits,
    scalar_type,
    to_bits,
)

INTEGERS = [BOOL, IntType(8, False), IntType(8, True), IntType(16, True), INT64, IntType(64, False)]
INTEGER_OPS = "add sub mul floordiv mod and or xor shl shr min max".split()
FLOAT_OPS = "add sub mul div add mul min fmax copysign".split()
SMALL_SHAPES = [(), (), (2,), (3,), (2, 3)]


def dtype_of(type_):
    if isinstance(type_, FloatType):
        return np.dtype(f"f{type_.width // 8}")
    if type_ == BOOL:
        return np.dtype(bool)
    return np.dtype(f"{'i' if type_.signed else 'u'}{max(1, type_.width // 8)}")


def graph_of(values, start=0):
    """A graph that returns `values`, with a port for each argument that they read."""
    mask = g.Span(type=BOOL, start=start)
    results = [
        Result(v, mask if v.rate == g.Rate.STREAM else None, dtype_of(v.type), v.shape)
        for v in values
    ]
    graph = Graph("test", (), tuple(results), returns_tuple=True)
    ports = {
        node.name: Port(
            node.name, isinstance(node, g.Input), dtype_of(node.type), node.shape, node.type
        )
        for node in graph.nodes()
        if isinstance(node, g.Input | g.Parameter)
    }
    ports.setdefault("pace", Port("pace", True, np.dtype(bool), (), BOOL))
    return replace(graph, ports=tuple(ports.values()))


def arranged(node, pick):
    """`pick` applied to `node` as to a NumPy array."""
    index = np.asarray(pick(np.arange(node.size).reshape(node.shape)))
    return g.Shuffle(type=node.type, shape=index.shape, operands=(node,), index=index)


def collapsed(op, node):
    return g.ReduceAxis(op=op, type=node.type, shape=node.shape[:-1], operands=(node,))


def random_bits(random, type_, shape, special=True):
    """Plain values; if `special`, with some edge cases and some arbitrary patterns."""
    noise = random.integers(all_ones(type_), size=shape, dtype=np.uint64, endpoint=True)
    if isinstance(type_, FloatType):
        plain = operators.encode(np.asarray(random.normal(size=shape)), type_)
        edges = [0.0, -0.0, 1.0, -1.0, 2.0, 0.5, np.inf, np.nan, 2.0**-type_.bias, 2.0**type_.bias]
        edge = operators.encode(np.asarray(random.choice(edges, size=shape)), type_)
        odd = 0.3 / max(1, math.prod(shape[1:]) // 4)
    else:
        plain = np.asarray(random.integers(-2, 9, size=shape)).astype(np.uint64)
        edges = [value & all_ones(type_) for value in (0, 1, -1, type_.min, type_.max)]
        edge = random.choice(np.array(edges, np.uint64), size=shape)
        odd = 0.6
    kind = random.random(size=shape) + (not special)
    bits = np.where(kind < odd / 2, noise, np.where(kind < odd, edge, plain))
    return np.asarray(bits & np.uint64(all_ones(type_)))


def random_arguments(graph, length, seed=0):
    random = np.random.default_rng(seed)
    return [
        from_bits(
            random_bits(random, scalar_type(port.dtype), (length,) * port.is_stream + port.shape),
            port.dtype,
        )
        for port in graph.ports
    ]


def assert_same_bits(got, expected):
    for one, other in zip(got, expected, strict=True):
        assert (one.dtype, one.shape) == (other.dtype, other.shape)
        np.testing.assert_array_equal(to_bits(one), to_bits(other))


class RandomGraph:
    def __init__(self, seed, shapes=SMALL_SHAPES):
        self.random = np.random.default_rng(seed)
        self.shapes = shapes
        self.made = []
        self.delay = 0

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def any_type(self):
        return self.pick([*INTEGERS, FLOAT32, FLOAT32, FLOAT16])

    def graph(self, depth=4):
        values = [
            self.value(self.any_type(), self.pick(self.shapes), depth)
            for _ in range(self.pick([1, 2]))
        ]
        finals = [self.final(depth - 1) for _ in range(self.pick([0, 0, 1]))]
        return graph_of(values + finals, start=self.delay)

    def counted(self):
        """A mask of positions at which everything made so far is defined."""
        span = g.Span(type=BOOL, start=self.delay)
        return apply("and", BOOL, span, self.leaf(BOOL, (), g.Input)) if self.pick([0, 1]) else span

    def combiner(self, type_):
        floats = isinstance(type_, FloatType)
        return self.pick(["add", "mul", "min", "max", *(["add"] if floats else ["and", "xor"])])

    def final(self, depth):
        type_, shape = self.any_type(), self.pick(self.shapes)
        value, op = self.value(type_, shape, depth), self.combiner(type_)
        if self.pick([0, 1]):
            in_order = bool(self.pick([0, 1]))
            operands = (value, self.counted())
            return g.Reduce(op=op, type=type_, shape=shape, operands=operands, in_order=in_order)
        index, neutral = self.index(5, shape, depth), operators.identity(op, type_)
        mask = arranged(self.counted(), lambda a: np.broadcast_to(a, shape))
        operands = (index, value, mask, constant(neutral, type_, shape))
        return g.Scatter(op=op, type=type_, shape=(5,), operands=operands, empty=neutral)

    def index(self, size, shape, depth):
        raw = self.value(self.pick(INTEGERS), shape, depth)
        return apply("mod", INT64, raw, integer(size, shape=shape))

    def leaf(self, type_, shape, kind=None):
        kind = kind or self.pick([g.Input, g.Input, g.Parameter, g.Constant, g.Constant])
        if kind is g.Constant:
            bits = random_bits(self.random, type_, self.pick([(), (), shape]))
            return constant(bits, type_, shape)
        name = f"{kind.__name__}_{type_}_{'x'.join(map(str, shape))}_{self.pick([0, 1])}"
        return kind(name=name, type=type_, shape=shape)

    def value(self, type_, shape, depth):
        earlier = [node for node in self.made if (node.type, node.shape) == (type_, shape)]
        if earlier and self.random.random() < 0.25:
            return self.pick(earlier)
        if depth <= 0 or self.random.random() < 0.12:
            return self.leaf(type_, shape)
        makers = [self.applied] * 8 + [self.arrangement] * 3
        makers += [self.collapse, self.collapse, self.gather, self.delayed, self.carried]
        self.made.append(self.pick(makers)(type_, shape, depth - 1))
        return self.made[-1]

    def applied(self, type_, shape, depth):
        same, other = [type_] * 2, self.any_type()
        options = [("convert", [other]), ("select", [BOOL, *same])]
        if isinstance(type_, FloatType):
            options += [(op, same) for op in FLOAT_OPS]
            options += [(op, [type_]) for op in ("neg", "neg", "abs", "rint")]
        else:
            mixed = [self.pick([type_, self.pick(INTEGERS)]) for _ in same]
            options += [(op, mixed) for op in INTEGER_OPS]
            options += [(op, mixed[:1]) for op in ("neg", "not", "abs", "sign", "popcount")]
        if type_ == BOOL:
            options += [(op, [other, other]) for op in ("lt", "le", "eq", "ne") * 3]
            options += [("signbit", [FLOAT32])] * 3
        if type_.width == 16:
            options.append(("bitcast", [self.pick([FLOAT16, IntType(16, True)])]))
        op, types = self.pick(options)
        return apply(op, type_, *(self.value(each, shape, depth) for each in types))

    def arrangement(self, type_, shape, depth):
        views = [
            (shape[::-1], lambda a: a.T),
            (shape[1:], lambda a: np.broadcast_to(a, shape)),
            (shape[:-1], lambda a: np.broadcast_to(a[..., None] if shape else a, shape)),
            ((math.prod(shape),), lambda a: a[::-1].reshape(shape)),
            ((math.prod(shape),), lambda a: np.roll(a, 1).reshape(shape)),
            ((math.prod(shape) + 2,), lambda a: a[2:].reshape(shape)),
            ((math.prod(shape), 2), lambda a: a[:, 1].reshape(shape)),
        ]
        if self.pick([0, 1, 1]):
            inner, view = self.pick(views)
            return arranged(self.value(type_, inner, depth), view)
        operands = tuple(self.value(type_, self.pick(self.shapes), depth) for _ in range(2))
        index = self.random.integers(sum(operand.size for operand in operands), size=shape)
        index = np.sort(index, axis=None).reshape(shape) if self.pick([0, 1]) else np.asarray(index)
        return g.Shuffle(type=type_, shape=shape, operands=operands, index=index)

    def collapse(self, type_, shape, depth):
        length = self.pick([k for k in (1, 2, 3, 5, 8, 11, 23) if k * math.prod(shape) < 500] + [1])
        return collapsed(self.combiner(type_), self.value(type_, (*shape, length), depth))

    def gather(self, type_, shape, depth):
        table = self.value(type_, self.pick([(4,), (3, 5)]), self.pick([0, 0, depth]))
        return g.Gather(
            type=type_, shape=shape, operands=(table, self.index(table.size, shape, depth))
        )

    def delayed(self, type_, shape, depth):
        operands, items = (self.value(type_, shape, depth),), self.pick([1, 2])
        self.delay += items
        return g.Delay(type=type_, shape=shape, operands=operands, items=items)

    def carried(self, type_, shape, depth):
        value = self.value(type_, shape, depth)
        if self.pick([0, 1]):
            op = "max" if isinstance(type_, FloatType) else self.combiner(type_)
            mask = arranged(self.counted(), lambda a: np.broadcast_to(a, shape))
            neutral = constant(operators.identity(op, type_), type_, shape)
            terms = apply("select", type_, mask, value, neutral)
            return g.AssociativeScan(op=op, type=type_, shape=shape, operands=(terms,))
        state, item = (g.Argument(type=type_, shape=shape) for _ in range(2))
        scaled = apply("mul", type_, state, self.leaf(type_, shape, g.Constant))
        step = converted(apply("sub", type_, item, scaled), type_)
        initial = self.leaf(type_, shape, self.pick([g.Constant, g.Parameter]))
        operands = (self.counted(), initial, value)
        scan = g.Scan(type=BOOL, operands=operands, arguments=(state, item), step=(step,))
        return g.State(type=type_, shape=shape, operands=(scan,), which=0)
