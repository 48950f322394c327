"""The one list of passes over a program. Each result is verified."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from streamhw.compiler.program.analysis.dependence import each_statement, first_facts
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
from streamhw.ir.program.indices import Facts
from streamhw.ir.program.statements import Nest, Program, Reduce, Statement
from streamhw.ir.program.verifier import verify


class Pass(NamedTuple):
    name: str
    #: Also told whether sums of products may be fused.
    run: Callable[[Program, bool], Program]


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
    Pass("distribute", lambda program, _: distribute(program)),
    Pass("mirror", lambda program, _: mirror(program)),
    Pass("gather", lambda program, _: nests.gather(program)),
    # The only one that changes bits. Its result is the reference.
    Pass("order", order),
)


def run_passes(program: Program, last: str = PASSES[-1].name, fuses: bool = True) -> Program:
    for each in PASSES:
        program = each.run(program, fuses)
        verify(program)
        if each.name == last:
            break
    return program
