"""Sequences that evolve down a tree, written as NEXUS and Newick that MrBayes and IQ-TREE take."""

import re

import numpy as np
from numpy.typing import NDArray

from streamhw import InputError
from streamhw.phylo.alignment import Alignment
from streamhw.phylo.model import Floats, SubstitutionModel
from streamhw.phylo.problem import portable_names
from streamhw.phylo.tree import Clade

States = NDArray[np.uint8]

MOST_TAXA, MOST_CHARACTERS = 100_000, 200_000_000
_LEAST_DRAW, _MOST_DRAW = 10_000, 1 << 18
#: A search for distinct sites is given up when fewer than this share of a draw are new.
_LEAST_YIELD = 0.001
#: MrBayes takes no word of 100,000 characters.
_SITES_IN_A_LINE = 20_000


def random_tree(taxa: int, mean_length: float, random: np.random.Generator) -> Clade:
    """Unrooted. Clades are paired at random, and the branch lengths are exponential."""
    if not 3 <= taxa <= MOST_TAXA:
        raise InputError(f"a random tree has from 3 to {MOST_TAXA:,} taxa, not {taxa:,}")
    if not 0 < mean_length < np.inf:
        raise InputError("the mean branch length must be above 0")

    def taken() -> Clade:
        index = random.integers(len(clades))
        clades[index], clades[-1] = clades[-1], clades[index]
        return clades.pop()

    clades = [Clade(f"t{number + 1}") for number in range(taxa)]
    while len(clades) > 3:
        clades.append(Clade(children=[taken(), taken()]))
    root = Clade(children=clades)
    for clade in root.walk()[1:]:
        clade.length = float(f"{random.exponential(mean_length):.6g}")
    return root


def simulate(
    tree: Clade,
    model: SubstitutionModel,
    sites: int,
    random: np.random.Generator,
    distinct: bool = False,
) -> Alignment:
    """With `distinct`, a site that repeats an earlier one is drawn again."""
    names = tuple(tip.name for tip in tree.tips())
    if not 1 <= sites <= MOST_CHARACTERS // len(names):
        raise InputError(
            f"{len(names):,} taxa can have from 1 to {MOST_CHARACTERS // len(names):,} sites"
        )
    columns = np.empty((0, len(names)), np.uint8)
    while (before := len(columns)) < sites:
        count = min(max(sites, _LEAST_DRAW) if distinct else sites - before, _MOST_DRAW)
        columns = np.concatenate([columns, _evolved(tree, model, count, random)])
        if distinct:
            _, firsts = np.unique(columns.view(f"V{len(names)}")[:, 0], return_index=True)
            columns = columns[np.sort(firsts)]
            if len(columns) < min(sites, before + _LEAST_YIELD * count):
                raise InputError(
                    f"this tree and model give only about {len(columns):,} distinct sites."
                    " Ask for fewer, or for more taxa or longer branches."
                )
    one = model.alphabet.encode(model.alphabet.letters[0])
    return Alignment(names, one << columns[:sites].T, model.alphabet)


def _evolved(
    tree: Clade, model: SubstitutionModel, sites: int, random: np.random.Generator
) -> States:
    """With the axes (site, tip)."""
    rates = np.append(model.rates, 0)
    categories = random.choice(len(rates), sites, p=np.append(model.weights, model.invariant))
    waiting = [(tree, _drawn(np.cumsum(model.frequencies), sites, random))]
    tips = []
    while waiting:
        clade, states = waiting.pop()
        if clade is not tree:
            limits = model.transitions(clade.length, rates).cumsum(axis=2)
            states = _drawn(limits[categories, states], sites, random)
        waiting += [(child, states) for child in reversed(clade.children)]
        if not clade.children:
            tips.append(states)
    return np.stack(tips, axis=1)


def _drawn(limits: Floats, sites: int, random: np.random.Generator) -> States:
    """`limits` are running sums of the states' probabilities."""
    drawn: States = (random.random((sites, 1)) >= limits[..., :-1]).sum(axis=1, dtype=np.uint8)
    return drawn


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
