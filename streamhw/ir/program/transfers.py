"""What a program's driver may leave unsent, and how it may cut a call into pieces.

Every index here follows from the arguments, so that the host can test it for each call.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from streamhw.ir.program.indices import ZERO, Index


class Margins(NamedTuple):
    """Where a piece's rows of an array equal the whole call's.

    They begin the greatest of `starts` after its first row. They end as far before its last as the
    least of `ends` lies before the whole array's.
    """

    starts: tuple[Index, ...] = (ZERO,)
    ends: tuple[Index, ...] = ()


@dataclass(frozen=True)
class RowCut:
    """A piece is a call in which the `arguments` are all shorter by one number of rows.

    An integer among them is less by that number. Every other argument is shared by the pieces.
    """

    arguments: tuple[str, ...]
    #: Each must be less by that number in a piece; the same in a piece; and negative in neither.
    extents: tuple[Index, ...]
    steady: tuple[Index, ...]
    holds: tuple[Index, ...]
    #: The extents of reductions over the rows. The pieces must share them out exactly.
    reduced: tuple[Index, ...]
    updated: Mapping[str, Margins]
    #: For each result: its margins; the argument that it is; an operation that merges the pieces'
    #: totals, as `{"merge": op}`; or None for a number that every piece gives alike.
    results: tuple[Margins | Mapping[str, str] | None, ...]
    #: A total's bits depend on `order.tree`, so a piece must be one of its subtrees.
    is_tree: bool
    #: The work that each piece does again, as the bytes that a link would move in that time.
    repeated: Index


@dataclass(frozen=True)
class Transfers:
    #: By argument, bytes that are written before any is read. If that is all, it need not be sent.
    overwritten: Mapping[str, Index] = field(default_factory=dict)
    #: Those for which it is all in the inputs.
    unsent: tuple[str, ...] = ()
    cut: RowCut | None = None
    #: In words, why there is no cut.
    obstacle: str = ""

    def described(self) -> Iterator[str]:
        """In sentences for the user."""
        if self.unsent:
            yield f"Not sent, since the call does not read the values: {', '.join(self.unsent)}."
        if self.cut:
            names = ", ".join(self.cut.arguments)
            yield f"To overlap its transfers, a large call is cut along the rows of {names}."
        elif self.obstacle:
            yield f"A call is always one job, since {self.obstacle}."
