"""An alignment, a tree and a model, checked against each other."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from streamhw.phylo.alignment import read_alignment
from streamhw.phylo.alphabets import StateSets
from streamhw.phylo.model import Floats, Model, model_alphabet, parse_model
from streamhw.phylo.taxa import match_taxa
from streamhw.phylo.tree import Clade, pruned, read_tree


@dataclass(frozen=True)
class Problem:
    tree: Clade
    model: Model
    #: The distinct columns of the alignment, as sets of states for each of the tree's names.
    patterns: dict[str, StateSets]
    #: How often each pattern occurs, and the first site that has it.
    counts: NDArray[np.intp]
    first_sites: NDArray[np.intp]
    #: The pattern of each site. Without it, the patterns stand for the sites.
    sites: NDArray[np.intp] | None = None
    #: Each site's number in its file, where that excludes some.
    site_numbers: NDArray[np.intp] | None = None

    def site_number(self, site: int) -> int:
        return site + 1 if self.site_numbers is None else int(self.site_numbers[site])

    @property
    def invariant(self) -> Floats:
        """For each pattern, what the sites that never change add to its likelihood."""
        model = self.model
        shared = model.alphabet.members(np.bitwise_and.reduce(list(self.patterns.values())))
        return model.invariant * (shared @ model.frequencies)


def load_problem(
    alignment_path: Path, tree_path: Path, model: str, min_branch: float | None = None
) -> Problem:
    alignment = read_alignment(alignment_path, model_alphabet(model))
    names = alignment.all_names or alignment.names
    kept = {name: row for row, name in enumerate(alignment.names)}
    tree = read_tree(tree_path, min_branch, names)
    matches = match_taxa([tip.name for tip in tree.tips()], names, set(names) - set(kept))
    rows = {tip: kept[names[match]] for tip, match in matches.items() if names[match] in kept}
    tree = pruned(tree, matches.keys() - rows.keys())
    states = alignment.states
    columns = np.ascontiguousarray(states.T).view(f"V{len(rows) * states.itemsize}")[:, 0]
    _, first_sites, sites, counts = np.unique(
        columns, return_index=True, return_inverse=True, return_counts=True
    )
    patterns = {name: states[row, first_sites] for name, row in rows.items()}
    parsed = parse_model(model, states)
    return Problem(tree, parsed, patterns, counts, first_sites, sites, alignment.site_numbers)
