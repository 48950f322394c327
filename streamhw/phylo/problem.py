"""An alignment, a tree and a model, with their taxa matched and checked against each other."""

import difflib
import re
import unicodedata
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from streamhw import InputError
from streamhw.phylo.alignment import read_alignment
from streamhw.phylo.alphabets import StateSets
from streamhw.phylo.model import Floats, SubstitutionModel, model_alphabet, parse_model
from streamhw.phylo.nexus.syntax import unquoted
from streamhw.phylo.tree import Clade, pruned, read_tree

_SHOWN = 5
#: MrBayes holds a name in 100 bytes.
_LONGEST = 99
#: `sumt` takes these for commands wherever they stand in a file of trees.
_KEYWORDS = ("begin", "end", "endblock", "tree", "translate")


def _underscored(name: str) -> str:
    """NEXUS and Newick write a space as an underscore, and IQ-TREE most punctuation too.

    Letters and signs beyond ASCII stay, since they may be all that tells two names apart.
    """
    composed = unicodedata.normalize("NFC", unquoted(name))
    return re.sub(r"\s|[^A-Za-z0-9.\x80-\U0010ffff-]", "_", composed)


def _ascii_by_byte(name: str) -> str:
    """As IQ-TREE writes a name in its trees."""
    return re.sub(rb"[\x80-\xff]", b"_", _underscored(name).encode()).decode()


def _ascii_by_letter(name: str) -> str:
    return re.sub(r"[^\0-\x7f]", "_", _underscored(name))


def _first_word(name: str) -> str:
    """Most programs drop the description that follows a FASTA name."""
    return _underscored("".join(name.split()[:1]))


#: Ways to spell (a tree's name, an alignment's name), the strictest first. Only one of a pair
#: ever loses its letters beyond ASCII, so two names that both have some must agree in them.
_SPELLINGS: tuple[tuple[Callable[[str], str], Callable[[str], str]], ...] = (
    (str, str),
    (_underscored, _underscored),
    (_underscored, _first_word),
    (_underscored, _ascii_by_byte),
    (_underscored, _ascii_by_letter),
    (_ascii_by_letter, _underscored),
    (_underscored, lambda name: _ascii_by_byte(_first_word(name))),
    (_underscored, lambda name: _ascii_by_letter(_first_word(name))),
)


def portable_names(names: Sequence[str]) -> list[str]:
    """Names that MrBayes and IQ-TREE both take as they are. Most need no change.

    MrBayes takes no quotes, ignores case, and reads the start of `12-a` as a number.
    """
    plain = []
    for name in names:
        spelt = re.sub(r"[^\0-\x7f]", lambda found: f"_u{ord(found[0]):04x}", _underscored(name))
        plain.append(re.sub(r"^((?:[\d.]+(?:[eE]-?[\d.]+|[eE]-(?=-))?)?)-", r"\1_", spelt) or "_")
    spellings, originals = Counter(map(str.lower, plain)), Counter(map(str.lower, names))
    for index, (name, spelt) in enumerate(zip(names, plain, strict=True)):
        is_shared = (originals if spelt == name else spellings)[spelt.lower()] > 1
        if is_shared or len(spelt) > _LONGEST or spelt.lower() in _KEYWORDS:
            plain[index] = f"{spelt[: _LONGEST - 9]}_{zlib.crc32(name.encode()):08x}"
    return plain


def match_taxa(
    in_tree: Sequence[str], in_alignment: Sequence[str], optional: Collection[str] = ()
) -> dict[str, int]:
    """The alignment's row for each of the tree's names. The tree may lack the `optional` ones."""
    rows: dict[str, int] = {}
    unmatched = {name: row for row, name in enumerate(in_alignment)}
    if set(portable := portable_names(in_tree)) == set(unmatched):
        if len(in_tree) == len(unmatched):
            return {name: unmatched[each] for name, each in zip(in_tree, portable, strict=True)}
    for tree_spelling, alignment_spelling in _SPELLINGS:
        candidates = _grouped(unmatched, alignment_spelling)
        waiting = (name for name in in_tree if name not in rows)
        for spelt, names in _grouped(waiting, tree_spelling).items():
            found = candidates.get(spelt, [])
            if found and len(found) + len(names) > 2:
                place, repeats = ("alignment", found) if len(found) > 1 else ("tree", names)
                raise InputError(f"taxon {spelt} is repeated in the {place}: {_listed(repeats)}")
            if found:
                rows[names[0]] = unmatched.pop(found[0])
    missing = [name for name in in_tree if name not in rows]
    unused = [name for name in unmatched if name not in optional]
    if missing or unused:
        raise InputError(_mismatch(missing, unused))
    return rows


def _grouped(names: Iterable[str], spelling: Callable[[str], str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[spelling(name)].append(name)
    return groups


def _mismatch(only_in_tree: list[str], only_in_alignment: list[str]) -> str:
    lines = ["the tree and the alignment have different taxa."]
    if only_in_tree:
        lines.append(f"Missing from the alignment: {_listed(only_in_tree)}")
    if only_in_alignment:
        lines.append(f"Missing from the tree: {_listed(only_in_alignment)}")
    if only_in_tree and all(map(str.isdecimal, only_in_tree)):
        lines.append("Numbers stand for the alignment's taxa, from 1, only in a NEXUS TREES block.")
    for name in only_in_tree[:1]:
        for near in difflib.get_close_matches(name, only_in_alignment, n=1):
            lines.append(f"Is the tree's {name} the alignment's {near}?")
    return "\n".join(lines)


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
    return ", ".join(names[:_SHOWN]) + more


@dataclass(frozen=True)
class Problem:
    """An alignment, a tree and a model, checked against each other. `load_problem` makes one.

    >>> from pathlib import Path
    >>> from streamhw.phylo import load_problem
    >>> _ = Path("three.fasta").write_text(">a\\nAACG\\n>b\\nAACT\\n>c\\nAAGT\\n")
    >>> _ = Path("three.nwk").write_text("(a:0.1, b:0.2, c:0.3);")
    >>> problem = load_problem(Path("three.fasta"), Path("three.nwk"), "JC")
    >>> problem.counts.tolist()  # the first two sites have one pattern
    [2, 1, 1]
    """

    tree: Clade
    model: SubstitutionModel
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
    """Reads a FASTA, PHYLIP or NEXUS alignment and a Newick tree, and matches their taxa.

    `model` is written as for IQ-TREE, such as "HKY{4}+F+G4{0.5}". Branches that are shorter than
    `min_branch` are raised to it.

    >>> from pathlib import Path
    >>> from streamhw.phylo import load_problem
    >>> _ = Path("three.fasta").write_text(">a\\nAACG\\n>b\\nAACT\\n>c\\nAAGT\\n")
    >>> _ = Path("three.nwk").write_text("(a:0.1, b:0.2, c:0.3);")
    >>> problem = load_problem(Path("three.fasta"), Path("three.nwk"), "JC")
    >>> sorted(problem.patterns)
    ['a', 'b', 'c']
    """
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
