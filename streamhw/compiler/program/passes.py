"""The one list of passes over a program. Each result is verified."""

from collections.abc import Callable
from typing import NamedTuple

from streamhw.compiler.program import nests
from streamhw.compiler.program.cleaning import clean
from streamhw.compiler.program.fusion import fuse
from streamhw.compiler.program.vectorising import vectorise
from streamhw.ir.program.statements import Program
from streamhw.ir.program.verifier import verify


class Pass(NamedTuple):
    name: str
    run: Callable[[Program], Program]


PASSES = (
    Pass("trace", lambda program: program),
    Pass("clean", clean),
    Pass("fuse", fuse),
    # A loop that has become a nest may fuse with its neighbours.
    Pass("vectorise", lambda program: fuse(vectorise(program))),
    Pass("gather", nests.gather),
    # The only one that changes bits. Its result is the reference.
    Pass("order", nests.order),
)


def run_passes(program: Program, last: str = PASSES[-1].name) -> Program:
    for each in PASSES:
        program = each.run(program)
        verify(program)
        if each.name == last:
            break
    return program
