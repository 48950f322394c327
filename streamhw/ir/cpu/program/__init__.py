"""A whole program as native code: what `interpret` gives, at the speed of C.

It has the interpreter's bits, but for the C library's functions and the order of a float sum or
product. `codegen` writes the statements, `values` their scalars, and `loops` plans each nest.
"""

from collections.abc import Mapping
from typing import Any

from streamhw.ir.cpu.program.running import NativeProgram, Run
from streamhw.ir.program.interpret import Outcome
from streamhw.ir.program.statements import Program


def run_native(
    program: Program, arguments: Mapping[str, Any], *, seconds: float | None = None
) -> Outcome:
    """As `interpret`. An argument that is only read is not copied: it comes back read-only.

    Raises TimeoutError once it has run for so many `seconds`, which leave compiling out;
    Unsupported for a type that C lacks; and ToolError if there is no compiler.
    """
    run = Run(NativeProgram(program), arguments)
    run.finish(seconds)
    return run.outcome()
