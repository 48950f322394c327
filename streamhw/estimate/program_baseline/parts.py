"""Smaller calls of a program, cut from the user's own: fewer trips, and corners of the arrays."""

from collections.abc import Iterator, Mapping
from itertools import permutations
from typing import Any

import numpy as np

from streamhw.estimate.program_baseline.counting import Counter, Sizes, is_countable, known
from streamhw.ir.graph import Check
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import Variable
from streamhw.ir.program.interpret import bound_arguments
from streamhw.operators.scalars import IntType

#: No shorter length is halved, and no smaller integer.
_LEAST_LENGTH, _LEAST_NUMBER = 8, 4
#: Sizes this close may be one size with and without a border.
_BORDER = 8
#: Each part has so many times the work of the one before, or is so many halvings from it.
_GROWTH, _HALVINGS = 4, 3


def sizes_of(program: s.Program, arguments: Mapping[str, Any]) -> dict[Variable, int]:
    bound = bound_arguments(program, arguments)
    return {each: value for each, value in bound.items() if isinstance(each.type, IntType)}


def cut_to(program: s.Program, arguments: Mapping[str, Any], sizes: Sizes) -> dict[str, Any]:
    part = dict(arguments)
    for name, data in program.arguments.items():
        if isinstance(data, s.ArrayData):
            shape = tuple(each.evaluated(sizes) for each in data.layout.shape)
            if shape != np.shape(part[name]):
                part[name] = np.asarray(part[name])[tuple(map(slice, shape))].copy()
        elif isinstance(variable := data.parts[0], Variable) and variable in sizes:
            part[name] = type(part[name])(sizes[variable])
    return part


def ladder(counter: Counter, whole: Sizes, joins_equals: bool) -> list[Sizes]:
    """Ever larger sizes that the program's checks allow, up to the whole call's."""
    program, rungs, sizes, halvings = counter.program, [whole], whole, 0
    is_counted, work = is_countable(program.body), counter.work(whole).operations
    arrays = (each for each in program.arguments.values() if isinstance(each, s.ArrayData))
    lengths = {v for each in arrays for length in each.layout.shape for v in length.variables}
    statements = s.walk((*program.preconditions, *program.body))
    tests = (s.index_of(each.failed) for each in statements if isinstance(each, Check))
    failures = [each for each in tests if known(each, whole) == 0]

    def serves(smaller: Sizes) -> bool:
        if any(known(each, smaller) for each in failures):
            return False
        # A number may end a `while`, whose trips no count sees.
        may_end = not is_counted and all(smaller[each] == sizes[each] for each in lengths)
        return may_end or counter.work(smaller).operations < 0.9 * counter.work(sizes).operations

    while smaller := next(filter(serves, _halved(sizes, lengths, joins_equals)), None):
        sizes, halvings = smaller, halvings + 1
        if (less := counter.work(sizes).operations) * _GROWTH <= work or halvings == _HALVINGS:
            rungs.append(sizes)
            work, halvings = less, 0
    return rungs[::-1]


def _halved(sizes: Sizes, lengths: set[Variable], joins_equals: bool) -> Iterator[Sizes]:
    """Counts of trips go first, since fewer trips leave the data in the caches that it is in."""
    groups: list[list[Variable]] = []
    for each in sorted(sizes, key=sizes.__getitem__):
        gap = sizes[each] - sizes[groups[-1][0]] if groups and joins_equals else None
        if gap is not None and gap <= _BORDER * (sizes[each] > 4 * _BORDER):
            groups[-1].append(each)
        else:
            groups.append([each])
    groups.sort(key=lambda group: (not lengths.isdisjoint(group), -sizes[group[0]]))
    groups = [
        group
        for group in groups
        if sizes[group[0]] >= (_LEAST_NUMBER if lengths.isdisjoint(group) else _LEAST_LENGTH)
    ]

    def less(group: list[Variable], by: int = 0) -> dict[Variable, int]:
        return {each: sizes[each] - (by or sizes[group[0]] // 2) for each in group}

    yield from ({**sizes, **less(group)} for group in groups)
    # One may be a multiple of another, or a power.
    for first, second in permutations(groups, 2) if joins_equals else ():
        yield from ({**sizes, **less(first), **less(second, by)} for by in (0, 1))
