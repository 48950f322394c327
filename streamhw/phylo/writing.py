"""Alignments as NEXUS and trees as Newick, under names that MrBayes and IQ-TREE take."""

import re

import numpy as np

from streamhw.phylo.alignment import Alignment
from streamhw.phylo.problem import portable_names
from streamhw.phylo.tree import Clade

#: MrBayes takes no word of 100,000 characters.
_SITES_IN_A_LINE = 20_000


def nexus_of(alignment: Alignment, remark: str) -> str:
    """Each character must be one state."""
    alphabet, (taxa, sites) = alignment.alphabet, alignment.states.shape
    letters = np.frombuffer(alphabet.letters.encode(), np.uint8)
    rows = letters[np.bitwise_count(alignment.states - 1)]
    names = portable_names(alignment.names)
    width = max(map(len, names))
    lines = [
        "#NEXUS",
        _comment(remark),
        "begin data;",
        f"dimensions ntax={taxa} nchar={sites};",
        f"format datatype={alphabet.name.lower()}{' interleave' * (sites > _SITES_IN_A_LINE)};",
        "matrix",
    ]
    for first in range(0, sites, _SITES_IN_A_LINE):
        block = rows[:, first : first + _SITES_IN_A_LINE]
        lines += [f"{n:{width}}  {r.tobytes().decode()}" for n, r in zip(names, block, strict=True)]
        lines.append("")
    return "\n".join([*lines, ";", "end;", ""])


def newick_of(tree: Clade, remark: str) -> str:
    pieces = [_comment(remark)]
    tips = tree.tips()
    names = dict(zip(tips, portable_names([tip.name for tip in tips]), strict=True))
    waiting: list[Clade | str] = [tree]
    while waiting:
        clade = waiting.pop()
        if isinstance(clade, str):
            pieces.append(clade)
            continue
        ending = ";\n" if clade is tree else f":{clade.length!r}"
        pieces.append("(" if clade.children else names[clade] + ending)
        for number, child in enumerate(reversed(clade.children)):
            waiting += ["," if number else ")" + ending, child]
    return "".join(pieces)


def _comment(text: str) -> str:
    return f"[{re.sub(r'[][]', '', text)}]"
