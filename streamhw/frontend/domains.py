"""Where a stream's elements lie among the positions of a call."""

from dataclasses import dataclass, replace

import numpy as np

from streamhw.frontend import builder, lengths
from streamhw.frontend.context import current, refuse, user_line
from streamhw.frontend.exceptions import may_raise
from streamhw.frontend.lengths import Length, N, larger, length, positive, smaller, when
from streamhw.ir.graph import Check, LengthRule
from streamhw.ir.nodes import Node, Rate
from streamhw.operators.scalars import INT64, IntType
from streamhw.util.errors import SourceLine

Bound = Length | int | None

#: The most short lengths for which a bound is looked up, not computed.
_TABULATED = 64


@dataclass(frozen=True, eq=False)
class Domain:
    """An axis whose length is not known until the call.

    It occupies `count` positions, `step` apart from `first`. Each holds `group` of the axis's
    elements: more than one after `x.ravel()`. A filter keeps those that `keep` marks, which is a
    scalar or has one element for each of the group. A filter of an array that is not a stream has
    one position and is not `streaming`.
    """

    first: Length
    count: Length
    step: int = 1
    group: int = 1
    keep: Node | None = None
    streaming: bool = True

    @staticmethod
    def of_length(size: Length) -> "Domain":
        """The domain of a new array of `size` elements."""
        require_length(smaller(size, 0), "negative dimensions are not allowed")
        group, step = size.slope.as_integer_ratio() if size.rise else (1, 1)
        if group < 1 or not never(size % group):
            refuse(
                f"a stream of {size} elements cannot be built",
                "use len(x) plus or minus a constant, or a multiple or fraction of len(x)",
            )
        domain = Domain(length(0), larger(size, 0) // group, step, group)
        return domain.delayed(domain.lookahead)

    @property
    def plain(self) -> bool:
        return self.group == 1 and self.keep is None

    @property
    def last(self) -> Length:
        return self.first + (self.count - 1) * self.step

    @property
    def _overhang(self) -> int | None:
        """How far the end of a long stream lies past n, if it keeps pace with n."""
        past = self.last + 1 - N
        return None if past.rise else int(past.table[past.head :].max())

    @property
    def reach(self) -> int:
        """The most positions past n that this domain ever occupies."""
        return int(max(0, when(self.count, self.last + 1 - N).most))

    @property
    def lookahead(self) -> int:
        """The delay after which a `Span` can tell where this domain ends."""
        if self.first.eventual is None:
            return 0
        return max(0, -(self._overhang or 0))

    def delayed(self, items: int) -> "Domain":
        keep = self.keep and builder.delay(self.keep, items)
        return replace(self, first=self.first + items, keep=keep) if items else self

    def sliced(self, start: Bound, stop: Bound, step: int) -> "Domain":
        """The positions that Python's `[start:stop:step]` takes, for a positive step."""
        begin = self._from_start(start or 0)
        end = self.count if stop is None else smaller(self._from_start(stop), self.count)
        count = larger((end - begin + step - 1) // step, 0)
        first = self.first + begin * self.step
        return replace(self, first=first, count=count, step=self.step * step)

    def _from_start(self, bound: Length | int) -> Length:
        bound = length(bound)
        if bound.constant is not None and bound.constant >= 0:
            return bound
        return lengths.where(lengths.positive(bound * -1), larger(bound + self.count, 0), bound)

    def occupied(self) -> Node:
        """True at this domain's positions, whether or not a filter keeps them."""
        reach, start = self.reach, self.first.eventual
        if start is None or not never(when(self.count, self.first - start)):
            inside = builder.both(
                builder.span(0, reach), builder.apply("not", _before(self.first, reach))
            )
            if self.step > 1:
                phase = builder.apply("mod", self._offset(), builder.literal(self.step))
                inside = builder.both(inside, builder.apply("eq", phase, builder.literal(0)))
            return builder.both(inside, _before(_plainest(self.last + 1, self.step), reach))
        for overhang in max(0, self._overhang or 0), reach:
            spanned = larger((N + overhang - start + self.step - 1) // self.step, 0)
            if never(spanned - self.count):
                return builder.span(start, overhang, self.step)
        count = self.count
        if count.eventual is not None and never(smaller(spanned, count.eventual) - count):
            count = length(count.eventual)
        end = _plainest((count - 1) * self.step + start + 1, self.step)
        return builder.both(builder.span(start, reach, self.step), _before(end, reach))

    def mask(self) -> Node:
        """True at the positions that hold elements; a filter within groups is left to callers."""
        scalar_keep = self.keep if self.keep and self.keep.shape == () else None
        return builder.both(scalar_keep, self.occupied())

    def _offset(self) -> Node:
        if self.first.constant == 0:
            return builder.convert(builder.position(), INT64)
        return builder.apply("sub", builder.position(), length_node(self.first))

    def index(self) -> Node:
        """Each element's index along the axis, of shape (group,)."""
        if self.keep is not None:
            if self.group > 1:
                refuse(
                    "the elements of a filter over several axes cannot be numbered",
                    "keep the array's shape with np.where(mask, x, fill)",
                )
            seen = builder.prefix("add", builder.literal(1), self.mask())
            return builder.reshape(builder.apply("sub", seen, builder.literal(1)), (1,))
        index = self._offset()
        if self.step > 1:
            index = builder.apply("floordiv", index, builder.literal(self.step))
        if self.group == 1:
            return builder.reshape(index, (1,))
        within = builder.constant(range(self.group), INT64)
        return builder.apply(
            "add", builder.apply("mul", index, builder.literal(self.group)), within
        )

    def size(self) -> Length | Node:
        """The length of the axis: a node if it depends on the data."""
        if self.keep is None:
            return self.count * self.group
        kept = builder.broadcast(builder.convert(self.keep, INT64), (self.group,))
        total = builder.reduce_axis("add", kept)
        return builder.reduce("add", total, self.occupied()) if self.streaming else total

    def require_elements(self, least: int, message: str, error: type[Exception]) -> None:
        size = self.size()
        if isinstance(size, Length):
            require_length(smaller(size - least, 0), message, error)
        else:
            check(builder.apply("lt", size, builder.literal(least)), None, message, error)

    def __str__(self) -> str:
        return "a filter's count" if self.keep else str(self.count * self.group)


def _plainest(end: Length, step: int) -> Length:
    """An end that takes no division, and that is short of the position `step` after the last."""
    past = end - N
    if step == 1 or past.rise:
        return end
    overhang = int(past.table[past.head :].max())

    def misses(bound: Length) -> Length:
        return larger(positive(end - bound), positive(bound - end - (step - 1)))

    missed = misses(N + overhang)
    if missed.eventual != 0:
        return end
    if missed.head <= _TABULATED and overhang >= 0:
        return lengths.where(missed, end, N + overhang)
    clamped = larger(N + overhang, int(end.at(np.arange(missed.head + 1)).max()))
    return next((each for each in (N + overhang, clamped) if never(misses(each))), end)


def _before(bound: Length, reach: int) -> Node:
    """Whether the position, which is below n + reach, is below the bound.

    Spans answer that for long streams, and a small table for the few short ones that differ. Only
    other bounds take arithmetic as wide as the position.
    """
    overhang = (bound - N).eventual
    if bound.head > _TABULATED or (bound.eventual is None and (overhang is None or overhang < 0)):
        return builder.apply("lt", builder.position(), length_node(bound))
    if bound.eventual is None:
        usually = builder.span(0, overhang or 0)
    else:
        usually = builder.apply("not", builder.span(max(0, bound.eventual), reach))
    if bound.head == 0:
        return usually
    table = bound.table[: bound.head].clip(0)
    narrow = IntType.holding(0, max(int(table.max()), bound.head))
    entry = builder.gather(
        builder.constant(table, narrow), builder.convert(builder.stream_length(), narrow)
    )
    early = builder.apply("not", builder.span(int(table.max()), reach))
    shortly = builder.both(early, builder.apply("lt", builder.position(narrow), entry))
    is_short = builder.apply("lt", builder.stream_length(), builder.literal(bound.head))
    return builder.select(is_short, shortly, usually)


def check(
    failed: Node,
    domain: Domain | None,
    message: str,
    error: type[Exception],
    source: SourceLine | None = None,
) -> None:
    """Makes the call raise `error` if any element of `failed` is true anywhere in the domain."""
    may_raise(error)
    trace = current()
    failed = builder.any_of(failed)
    if domain is not None and domain.streaming:
        failed = builder.reduce("or", failed, domain.mask())
    checks = trace.checks if trace.step_checks is None else trace.step_checks
    assert failed.rate != Rate.STREAM or trace.step_checks is not None
    if all(known.failed is not failed for known in checks):
        checks.append(Check(failed, error, message, source or user_line()))


def length_node(size: Length) -> Node:
    """The value in hardware, as int64."""
    built = current().length_nodes
    if size not in built:
        built[size] = _clamped_node(size) or _recipe_node(size)
    return built[size]


def _clamped_node(size: Length) -> Node | None:
    """Most lengths are n plus a constant, between limits, however they came about."""
    if size.constant is not None:
        return builder.literal(size.constant)
    low, end = int(size.table[0]), int(size.table[-1])
    offset = end - size.head
    clamped = np.maximum(np.arange(size.head + 1) + offset, low)
    if size.period > 1 or size.rise not in (0, 1) or (clamped != size.table).any():
        return None
    node = builder.convert(builder.stream_length(), INT64)
    for op, number, needed in (
        ("add", offset, offset),
        ("max", low, low > offset),
        ("min", end, not size.rise),
    ):
        node = builder.apply(op, node, builder.literal(number)) if needed else node
    return node


def _recipe_node(size: Length) -> Node:
    op, *operands = size.recipe
    parts = [length_node(operand) for operand in operands]
    if op == "select":
        parts[0] = builder.apply("ne", parts[0], builder.literal(0))
    return builder.apply(op, *parts)


def never(value: Length) -> bool:
    """Whether the value is zero for every length that the kernel accepts."""
    if value.constant == 0:
        return True
    return lengths.where(current().excluded or length(0), 0, positive(abs(value))).constant == 0


def require_length(
    violation: Length,
    message: str,
    error: type[Exception] = ValueError,
    source: SourceLine | None = None,
) -> None:
    """Makes the call raise `error` for the lengths at which `violation` is not zero."""
    if never(violation):
        return
    may_raise(error)
    trace = current()
    broken = positive(abs(violation))
    trace.excluded = larger(trace.excluded or 0, broken)
    trace.rules.append(LengthRule(broken.within(0, 0), error, message, source or user_line()))
