"""The one list of passes over a program. Each result is verified."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from streamhw.compiler.choices import Schedule
from streamhw.compiler.program.analysis.dependence import each_statement, first_facts
from streamhw.compiler.program.analysis.streams import stride_along
from streamhw.compiler.program.passes import nests
from streamhw.compiler.program.passes.cleaning import clean
from streamhw.compiler.program.passes.contractions import as_product
from streamhw.compiler.program.passes.cutting import uncut_if_grouped, with_transfers
from streamhw.compiler.program.passes.forwarding import forward
from streamhw.compiler.program.passes.fusion import fuse
from streamhw.compiler.program.passes.loops.distribution import distribute
from streamhw.compiler.program.passes.loops.mirroring import mirror
from streamhw.compiler.program.passes.predication import predicate
from streamhw.compiler.program.passes.vectorising import vectorise
from streamhw.ir.order import order_matters
from streamhw.ir.program.indices import Facts
from streamhw.ir.program.statements import Nest, Program, Reduce, Statement, elements_read, walk
from streamhw.ir.program.verifier import verify
from streamhw.util.errors import InputError

_ANY_SCHEDULE = Schedule()


class Choices(NamedTuple):
    #: Whether sums of products may be fused.
    fuses: bool = True
    schedule: Schedule = _ANY_SCHEDULE


class Pass(NamedTuple):
    name: str
    run: Callable[[Program, Choices], Program]


def order(program: Program, fuses: bool) -> Program:
    """Fixes the order of each float sum, whatever the FCAs and the schedule."""

    def change(statement: Statement, facts: Facts) -> Iterable[Statement]:
        if not isinstance(statement, Nest) or not statement.axes:
            return [statement]
        product = isinstance(statement, Reduce) and as_product(statement, examples, facts, fuses)
        return product or nests.ordered(statement, examples, facts)

    examples = program.examples
    body = each_statement(program.body, first_facts(program), change)
    return uncut_if_grouped(replace(program, body=body))


PASSES = (
    Pass("trace", lambda program, _: program),
    Pass("clean", lambda program, _: clean(program)),
    Pass("predicate", lambda program, _: predicate(program)),
    Pass("fuse", lambda program, _: fuse(program)),
    # A loop that has become a nest may fuse with its neighbours.
    Pass("vectorise", lambda program, _: fuse(vectorise(program))),
    # It only takes notes, which need each index to lie within its own axis.
    Pass("transfers", lambda program, _: with_transfers(program)),
    # A CPU has other costs, so its code is made before these.
    Pass("forward", lambda program, _: forward(program)),
    Pass("distribute", lambda program, chosen: distribute(program, chosen.schedule)),
    Pass("mirror", lambda program, chosen: mirror(program, chosen.schedule)),
    Pass("gather", lambda program, _: nests.gather(program)),
    # The only one that changes bits. Its result is the reference.
    Pass("order", lambda program, chosen: order(program, chosen.fuses)),
)


def run_passes(
    program: Program,
    last: str = PASSES[-1].name,
    fuses: bool = True,
    schedule: Schedule = _ANY_SCHEDULE,
) -> Program:
    traced = program
    for each in PASSES:
        program = each.run(program, Choices(fuses, schedule))
        verify(program)
        if each.name == last:
            break
    if last == PASSES[-1].name and schedule.of_passes != _ANY_SCHEDULE:
        _check_order(traced, program, fuses, schedule.of_passes)
    return program


def _check_order(traced: Program, program: Program, fuses: bool, schedule: Schedule) -> None:
    """A loop's form can decide whether a float sum is a matrix product, or the order of its axes.

    Any other sum has one tree. These must take their terms as they do by the compiler's choice.
    """

    def sums(each: Program) -> list[Reduce]:
        found = (e for e in walk(each.body) if isinstance(e, Reduce))
        return [e for e in found if order_matters(e.op, e.terms[0].type)]

    def way(each: Reduce) -> Hashable:
        reads = elements_read(each)
        axes = ((a.extent, *(stride_along(e, a) for e in reads)) for a in each.reduced)
        return each.source, each.grouping, *axes

    forms = sums(program), sums(run_passes(traced, fuses=fuses))
    lines = {e.source for e in chain(sums(traced), *forms) if e.grouping or e.reduced[1:]}
    ours, theirs = ({way(e): e for e in each if e.source in lines} for each in forms)
    for key, each in (ours | theirs).items():
        if (key in ours) != (key in theirs):
            raise InputError(
                f"with {schedule}, the sum at {each.source.short if each.source else traced.name} "
                "might be added up in another order, and no schedule may change a bit: "
                "leave that choice out"
            )
