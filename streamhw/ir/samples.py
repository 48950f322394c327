"""Random arguments for a kernel: ordinary values that it accepts, and special ones."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhw.ir.graph import FixedPort, Graph, Port
from streamhw.ir.interpret import interpret
from streamhw.operators.scalars import FloatType, all_ones, decode, from_bits, scalar_type
from streamhw.util.errors import FixedPointOverflow

#: Tried in turn where a kernel rejects values, as it does an index outside its table. None is a
#: type's natural range.
_RANGES = [None, *((0, (1 << bits) - 1) for bits in (16, 12, 10, 8, 7, 6, 5, 4, 3, 2, 1, 0))]
_FLOAT_RANGES = [None, (0.05, 0.95), (1, 2), (-0.3, 0.3)]
_TRIAL_ITEMS = 512
_TRIAL_ELEMENTS = 1 << 16
_LENGTH_SEARCH = 1 << 16

Range = tuple[float, float] | None
#: A range, and whether the values are sorted, as a table to search must be.
_Style = tuple[Range, bool]


def ordinary(graph: Graph, length: int, random: np.random.Generator) -> list[NDArray[Any]]:
    """Arguments in port order, of the first length from this one on that the kernel takes."""
    sampler = Sampler(graph, random)
    return sampler.ordinary(sampler.allowed_length(length))


class Sampler:
    """Where `ports` are in fixed point, every value lies within their formats and samples.

    `examples` are the arguments of one call. They stand for each that declares no sample range.
    """

    def __init__(
        self,
        graph: Graph,
        random: np.random.Generator,
        ports: Sequence[Port] = (),
        examples: Sequence[NDArray[Any]] = (),
    ) -> None:
        self._graph = graph
        self._random = random
        self._fixed = {p.name: p for p in (*graph.ports, *ports) if isinstance(p, FixedPort)}
        self._examples = {
            port.name: array
            for port, array in zip(graph.ports, examples, strict=False)
            if not port.sample and array.size
        }
        self._styles: dict[str, _Style] = {port.name: (port.sample, False) for port in graph.ports}
        if examples:
            return
        if any(check.error is not FixedPointOverflow for check in graph.checks):
            self._find_accepted_styles()
        if not self._fixed:
            self._find_finite_styles()
        for port in ports:
            range_, is_sorted = self._styles[port.name]
            self._styles[port.name] = port.sample or range_, is_sorted

    def range_of(self, port: Port) -> Range:
        """Of its ordinary values, unless they have the natural range of their type."""
        return self._styles[port.name][0]

    def allowed_length(self, length: int) -> int:
        """The first length from this one on that the kernel takes."""
        candidates = range(length, length + _LENGTH_SEARCH)
        rules = self._graph.length_rules
        return next((n for n in candidates if all(rule.allows(n) for rule in rules)), length)

    def ordinary(self, length: int) -> list[NDArray[Any]]:
        return self._draw(length, self._styles)

    def extreme(self, length: int, streams: float, parameters: float) -> list[NDArray[Any]]:
        """With these shares of the floats at the top of their ranges, and the rest at the bottom.

        Where both ends are drawn and zero lies between them, some are zero.
        """
        arrays = self.ordinary(length)
        for place, port in enumerate(self._graph.ports):
            range_, is_sorted = self._styles[port.name]
            is_free = port.name not in self._examples and not is_sorted
            if is_free and isinstance(port.type, FloatType):
                low, high = range_ or (-1, 1)
                share = streams if port.is_stream else parameters
                draws = self._random.random((2, *arrays[place].shape))
                parts = np.where(draws < share, high, low)
                parts = np.where(
                    (abs(draws - 0.5) < 0.1) & (0 < share < 1), np.clip(0, low, high), parts
                )
                values = parts[0] + 1j * parts[1] if port.dtype.kind == "c" else parts[0]
                arrays[place] = np.asarray(values, port.dtype)
        return arrays

    def special(self, length: int, streams: float, parameters: float = 0) -> list[NDArray[Any]]:
        """With these shares of zeros, subnormals, extremes, infinities, NaNs and random bits."""
        arrays = self.ordinary(length)
        for place, port in enumerate(self._graph.ports):
            share = streams if port.is_stream else parameters
            is_special = self._random.random(arrays[place].shape) < share
            special = self._special(port, arrays[place].shape)
            trial = arrays.copy()
            trial[place] = np.where(is_special, special, arrays[place])
            if not self._graph.checks or self._results(trial) is not None:
                arrays = trial
        return arrays

    def unrestricted(self, length: int) -> list[NDArray[Any]]:
        """Values that the kernel may well reject."""
        return [self._special(port, _shape(port, length)) for port in self._graph.ports]

    def _special(self, port: Port, shape: tuple[int, ...]) -> NDArray[Any]:
        if not (fixed := self._fixed.get(port.name)):
            return special_values(port.dtype, shape, self._random)
        # The ends of the format, and what rounds in and near its last place.
        type_, random = scalar_type(port.dtype), self._random
        assert isinstance(type_, FloatType)
        largest = float(decode(np.array(type_.infinity - 1, np.uint64), type_))
        limit, unit = min(fixed.format.limit, largest), 2.0**-fixed.point
        edges = np.array([0, unit / 4, unit / 2, unit, 1.5 * unit, limit - unit, limit])
        sizes = np.where(
            random.random((2, *shape)) < 0.7,
            random.choice(edges.clip(0, limit), (2, *shape)),
            random.uniform(0, limit, (2, *shape)),
        )
        real, imaginary = sizes * random.choice([-1, 1], sizes.shape)
        return np.asarray(real + 1j * imaginary if port.dtype.kind == "c" else real, port.dtype)

    def _draw(self, length: int, styles: Mapping[str, _Style]) -> list[NDArray[Any]]:
        arrays = []
        start = int(self._random.integers(1 << 31)) if self._examples else 0
        for port in self._graph.ports:
            if (example := self._examples.get(port.name)) is not None:
                rows = (start + np.arange(length)) % len(example) if port.is_stream else ...
                arrays.append(np.array(example[rows]))
                continue
            range_, is_sorted = styles[port.name]
            values = ordinary_values(port.dtype, _shape(port, length), range_, self._random)
            arrays.append(np.asarray(np.sort(values) if is_sorted else values, port.dtype))
        return arrays

    def _results(self, arrays: list[NDArray[Any]]) -> list[NDArray[Any]] | None:
        """None if the kernel rejects the values."""
        try:
            return interpret(self._graph, arrays)
        except FixedPointOverflow:
            return []
        except self._graph.errors:
            return None

    def _trial(self, styles: Mapping[str, _Style]) -> list[NDArray[Any]] | None:
        largest = max(node.size for node in self._graph.nodes())
        items = int(np.clip(_TRIAL_ELEMENTS // largest, 4, _TRIAL_ITEMS)) + self._graph.lead
        return self._results(self._draw(self.allowed_length(items), styles))

    def _find_accepted_styles(self) -> None:
        """Starts from the tamest values, and frees each argument as far as the kernel allows."""
        options = {
            port.name: [
                (range_, is_sorted)
                for range_ in self._ranges_to_try(port)
                for is_sorted in ([False, True] if port.shape and not port.is_stream else [False])
            ]
            for port in self._graph.ports
        }
        self._styles = {name: styles[-1] for name, styles in options.items()}
        for name, styles in options.items():
            trials = (self._styles | {name: style} for style in styles)
            self._styles = next((t for t in trials if self._trial(t) is not None), self._styles)

    def _ranges_to_try(self, port: Port) -> Sequence[Range]:
        if fixed := self._fixed.get(port.name):
            return [fixed.sample]
        return [port.sample] if port.sample else _RANGES

    def _find_finite_styles(self) -> None:
        """A logarithm of normal values is mostly NaN, and NaN against NaN shows nothing."""
        free = [
            port.name
            for port in self._graph.ports
            if isinstance(port.type, FloatType) and self._styles[port.name][0] is None
        ]
        start, best = self._styles, -1.0
        for range_ in _FLOAT_RANGES if free else ():
            styles = start | {name: (range_, start[name][1]) for name in free}
            results = self._trial(styles)
            if results is not None and (share := finite_share(results)) > best:
                self._styles, best = styles, share
            if best == 1:
                return


def ordinary_values(
    dtype: np.dtype[Any], shape: tuple[int, ...], range_: Range, random: np.random.Generator
) -> Any:
    if dtype.kind == "c":
        real, imaginary = (
            ordinary_values(np.dtype(float), shape, range_, random) for _ in range(2)
        )
        return real + 1j * imaginary
    type_ = scalar_type(dtype)
    if isinstance(type_, FloatType):
        return random.uniform(*range_, shape) if range_ else random.standard_normal(shape)
    low, high = range_ or (type_.min, type_.max)
    low, high = (min(max(int(end), type_.min), type_.max) for end in (low, high))
    values = random.integers(low, high, shape, dtype=dtype, endpoint=True)
    if range_ or dtype.kind == "b":
        return values
    # Small values too, or equality would never hold and every product would wrap.
    small = random.integers(max(low, -8), 8, shape, dtype=dtype, endpoint=True)
    return np.where(random.random(shape) < 0.4, small, values)


def special_values(
    dtype: np.dtype[Any], shape: tuple[int, ...], random: np.random.Generator
) -> NDArray[Any]:
    type_ = scalar_type(dtype)
    ones = all_ones(type_)
    if isinstance(type_, FloatType):
        one, normal = type_.one, 1 << type_.fraction
        edges = [0, 1, normal - 1, normal, one - 1, one, one + 1, one - normal]
        edges += [type_.infinity - 1, type_.infinity, type_.nan]
        edges += [edge | type_.sign_bit for edge in edges]
    else:
        edges = [0, 1, ones, ones - 1, ones >> 1, (ones >> 1) + 1]
    parts = (*shape, 2) if dtype.kind == "c" else shape
    bits = np.where(
        random.random(parts) < 0.7,
        random.choice(np.array(edges, np.uint64), parts),
        random.integers(ones, size=parts, dtype=np.uint64, endpoint=True),
    )
    return from_bits(bits, dtype)


def finite_share(results: Sequence[NDArray[Any]]) -> float:
    """In the result that has the least."""
    return min((float(np.isfinite(each).mean()) for each in results if each.size), default=1.0)


def _shape(port: Port, length: int) -> tuple[int, ...]:
    return (length, *port.shape) if port.is_stream else port.shape
