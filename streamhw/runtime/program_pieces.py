"""What a call of a program sends, and its pieces, from its description and the call's sizes.

`values` are those of the description's variables. The compiler leaves to these tests all that
depends on them.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamhw.runtime.calls import dtype_of
from streamhw.runtime.pieces import (
    LEAST_CUT_BYTES,
    Cut,
    Joined,
    Limits,
    Merged,
    Output,
    Rows,
    cut_up,
)
from streamhw.runtime.sizes import likely_largest, size_of


def is_sent(argument: Mapping[str, Any], values: Mapping[int, int]) -> bool:
    """False for an array of which the call reads nothing that it has not written."""
    written = argument.get("overwritten")
    return written is None or size_of(written, values) != _argument_bytes(argument, values)


def _argument_bytes(argument: Mapping[str, Any], values: Mapping[int, int]) -> int:
    return dtype_of(argument).itemsize * math.prod(values[each] for each in argument["shape"])


def moved_bytes(program: Mapping[str, Any], values: Mapping[int, int]) -> tuple[int, int]:
    """Of the arrays that can be cut: those that are sent, and those that are fetched."""
    cut = program["cut"]
    own = (e for e in program["arguments"] if "shape" in e and e["name"] in cut["arguments"])
    sent = sum(_argument_bytes(each, values) for each in own if is_sent(each, values))
    return sent, size_of(cut["fetched"], values)


def program_pieces(
    program: Mapping[str, Any], values: Mapping[int, int], limits: Limits
) -> Cut | None:
    if not (cut := program.get("cut")):
        return None
    arrays = [each for each in program["arguments"] if "shape" in each]
    own = [each for each in arrays if each["name"] in cut["arguments"]]
    shared = sum(_argument_bytes(each, values) for each in arrays if each not in own)
    shared += sum(len(each["bytes"]) // 2 for each in program["constants"])

    def held(piece: Mapping[int, int]) -> int:
        bounds, temporaries = program["bounds"], program["temporaries"]
        sizes = (
            each["copies"] * likely_largest(each["size"], piece, bounds) for each in temporaries
        )
        return sum(sizes) + sum(_argument_bytes(each, piece) for each in own)

    moved = sum(moved_bytes(program, values))
    is_small = limits.pieces == 1 or not (limits.pieces or moved >= LEAST_CUT_BYTES)
    if is_small and (limits.room == math.inf or shared + held(values) <= limits.room):
        return None
    extents = [size_of(each, values) for each in cut["extents"]]
    lengths = [*extents, *(values[each["shape"][0]] for each in own)]
    parts = [each for each in (*cut["updated"].values(), *cut["results"]) if "ends" in each]
    ends = ((min(size_of(n, values) for n in each["ends"]), _start(each, values)) for each in parts)
    rows = min([*lengths, *(end - start for end, start in ends)])
    if any(size_of(each, values) != rows for each in cut["reduced"]):
        return None

    def shrunk(count: int) -> dict[int, int]:
        return {**values, **{each: values[each] - rows + count for each in cut["shrinking"]}}

    def is_alike(count: int) -> bool:
        piece = shrunk(count)
        integers = (
            e for e in program["arguments"] if e["name"] in cut["arguments"] and e not in own
        )
        return (
            [size_of(each, piece) + rows - count for each in cut["extents"]] == extents
            and all(size_of(each, piece) == size_of(each, values) for each in cut["steady"])
            and all(size_of(each, piece) >= 0 for each in cut["holds"])
            and not any(size_of(each["failed"], piece) for each in program["preconditions"])
            and all(piece[each["parts"][0]] >= each["range"][0] for each in integers)
        )

    call = Rows(
        rows,
        max(lengths) - rows,
        moved,
        lambda count: held(shrunk(count)),
        shared,
        likely_largest(cut["repeated"], values, program["bounds"]),
        tile=cut["tile"],
        is_tree=cut["is_tree"],
    )
    found = cut_up(call, limits) if is_alike(rows) else None
    last = len(found.piece(found.pieces - 1)) if found else 0
    return found if found and is_alike(found.each) and is_alike(last) else None


def _start(margins: Mapping[str, Any], values: Mapping[int, int]) -> int:
    return max(size_of(each, values) for each in margins["starts"])


def piece_of(
    program: Mapping[str, Any], given: Mapping[str, Any], cut: Cut, piece: range
) -> dict[str, Any]:
    """Those of its arguments that differ from the whole call's."""
    found = {name: given[name] for name in program["cut"]["arguments"]}
    return {
        name: cut.slice_of(each, piece)
        if isinstance(each, np.ndarray)
        else type(each)(int(each) - cut.rows + len(piece))
        for name, each in found.items()
    }


def outputs_of(
    program: Mapping[str, Any], given: Mapping[str, Any], values: Mapping[int, int], cut: Cut
) -> list[Output]:
    """The arguments that it changes, and then the results that are no arguments."""
    outputs: list[Output] = [
        Joined(cut, given[name], _start(margins, values), is_given=True)
        for name, margins in program["cut"]["updated"].items()
    ]
    for entry, part in zip(program["results"], program["cut"]["results"], strict=True):
        if "ends" in part:
            array = np.empty([size_of(each, values) for each in part["shape"]], dtype_of(entry))
            outputs.append(Joined(cut, array, _start(part, values)))
        elif "merge" in part:
            outputs.append(Merged(part["merge"]))
    return outputs
