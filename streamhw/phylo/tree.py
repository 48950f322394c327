"""Newick trees.

Biopython's reader is not used: it skips what it does not expect, so that it takes the length in
BEAST's `A:[&rate=1]0.1` for the taxon's name, and it cannot say where a fault is.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from streamhw import InputError
from streamhw.phylo.nexus.matrix import taxon_names
from streamhw.phylo.nexus.syntax import (
    JOINER,
    Command,
    Token,
    blank_comments,
    is_nexus,
    line_of,
    name_key,
    read_commands,
    tokenize,
    unquoted,
)
from streamhw.util.formats import read_text

SIZE_LIMIT = 64 << 20
_SEVERAL = "it holds several trees, and must hold one"

#: The kinds of token that may come before each kind.
_FOLLOWS = {
    "(": {"start", "(", ","},
    "name": {"(", ",", ")"},
    "length": {":"},
    ":": {"(", ",", ")", "name"},
    ",": {"(", ",", ")", "name", "length"},
    ")": {"(", ",", ")", "name", "length"},
    ";": {")", "name", "length"},
}


@dataclass(eq=False, repr=False)
class Clade:
    name: str = ""
    #: Of the branch above, in substitutions a site.
    length: float = math.nan
    children: list["Clade"] = field(default_factory=list)

    def walk(self) -> list["Clade"]:
        """Every clade, parents first. No recursion: a tree may be as deep as it has taxa."""
        clades, stack = [], [self]
        while stack:
            clades.append(stack.pop())
            stack.extend(reversed(clades[-1].children))
        return clades

    def tips(self) -> list["Clade"]:
        return [clade for clade in self.walk() if not clade.children]

    def inner_clades(self) -> list["Clade"]:
        """Children before parents, and larger ones first, so that few results wait in memory."""
        sizes: dict[Clade, int] = {}
        for clade in reversed(self.walk()):
            sizes[clade] = 1 + sum(sizes[child] for child in clade.children)
        order, stack = [], [self]
        while stack:
            order.append(stack.pop())
            inner = (child for child in order[-1].children if child.children)
            stack.extend(sorted(inner, key=sizes.__getitem__, reverse=True))
        return order[::-1]


def read_tree(path: Path, shortest: float | None = None, taxa: Sequence[str] = ()) -> Clade:
    """A tree whose inner clades all have two children or more, from Newick or a NEXUS file.

    Branches below `shortest`, negative ones too, are raised to it. `taxa`, an alignment's, are
    what a NEXUS tree's numbers mean if its own file lists no taxa.
    """
    text = read_text(path, SIZE_LIMIT)
    try:
        if is_nexus(text):
            root = _nexus_tree(read_commands(text), taxa)
        else:
            root = _parse(text, blank_comments(text), 0, len(text))
        while len(root.children) == 1:
            root = root.children[0]
        for clade in root.walk():
            if shortest is not None and clade.length < shortest:
                clade.length = shortest
        _check(root)
    except InputError as error:
        raise InputError(f"tree {path}: {error}") from error
    return pruned(root, ())


def pruned(root: Clade, names: Collection[str]) -> Clade:
    """Takes out these tips, and joins the two branches of each clade that has just one child."""
    gone = {tip for tip in root.tips() if tip.name in names}
    for clade in root.walk()[::-1]:
        if clade.children:
            clade.children = [child for child in clade.children if child not in gone]
            if not clade.children:
                gone.add(clade)
        if len(clade.children) == 1:
            (only,) = clade.children
            clade.name, clade.children = only.name, only.children
            clade.length += only.length
    return root


def _nexus_tree(commands: list[Command], taxa: Sequence[str]) -> Clade:
    block = [command for command in commands if command.block == "trees"]
    trees = [command for command in block if command.name in ("tree", "utree")]
    if len(trees) != 1:
        raise InputError(_SEVERAL if trees else "it holds no tree")
    (tree,) = trees
    start = next((token.end for token in tree.tokens("=") if token.mark), tree.start)
    root = _parse(tree.source, tree.code, start, tree.end)
    translation: dict[str, str] = {}
    for command in block:
        if command.name == "translate":
            words = [token.text for token in command.tokens(",") if not token.mark]
            if len(words) % 2:
                raise InputError(
                    f"line {command.line}: TRANSLATE must hold pairs of a label and a name."
                    " Put a name that has spaces in quotes."
                )
            translation |= zip(words[::2], words[1::2], strict=True)
    tips = root.tips()
    for tip in tips:
        tip.name = translation.get(tip.name, tip.name)
    taxa = taxon_names(commands) or taxa
    # A name comes before a number, as taxa may be called 1, 2 and 3 in any order.
    first_words = {word for name in taxa for word in name.split()[:1]}
    meanings = {str(n): name for n, name in enumerate(taxa, start=1) if str(n) not in first_words}
    spellings = Counter(map(name_key, taxa))
    meanings |= {name_key(name): name for name in taxa if spellings[name_key(name)] == 1}
    for tip in tips:
        tip.name = meanings.get(name_key(tip.name), tip.name)
    return root


def _tokens(code: str, start: int, end: int) -> Iterator[Token]:
    """A name without quotes may hold spaces, and a line may be broken within any word."""
    for is_mark, group in groupby(tokenize(code, "(),:]", start, end), lambda t: bool(t.mark)):
        tokens = list(group)
        first, last = tokens[0], tokens[-1]
        if is_mark or len(tokens) == 1 or _is_quoted(code[first.start : first.end]):
            yield from tokens
        else:
            text = code[first.start : last.end].replace("\n", "").replace(JOINER, "")
            yield Token(unquoted(text), first.start, last.end)


def _is_quoted(word: str) -> bool:
    return unquoted(word) != word


def _unexpected(text: str, index: int) -> InputError:
    column = index - text.rfind("\n", 0, index)
    return InputError(
        f"it is not Newick: unexpected {text[index : index + 20]!r}"
        f" at line {line_of(text, index)}, column {column}"
    )


def _parse(text: str, code: str, start: int, end: int) -> Clade:
    """`code` is the text with its comments blanked."""
    path = [Clade()]
    previous = "start"
    for word, index, after, mark in _tokens(code, start, end):
        kind = mark or ("length" if previous == ":" else "name")
        if (previous, kind) == (";", "("):
            raise InputError(_SEVERAL)
        is_unclosed = code[index] in "'\"" and not _is_quoted(code[index:after])
        if previous not in _FOLLOWS.get(kind, ()) or is_unclosed:
            raise _unexpected(text, index)
        if kind in ",)" and len(path) == 1:
            raise _unexpected(text, index)
        if kind in ",)":
            path.pop()
        if kind in "(,":
            path[-1].children.append(Clade())
            path.append(path[-1].children[-1])
        elif kind == "name":
            path[-1].name = word
        elif kind == "length":
            if not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", word):
                raise _unexpected(text, index)
            path[-1].length = float(word)
        previous = kind
    if previous == "start":
        raise InputError("it holds no tree")
    if len(path) > 1 or previous == ":":
        raise InputError("it ends before its parentheses are closed")
    return path[0]


def _check(root: Clade) -> None:
    if not root.children:
        raise InputError("it has only one taxon")
    seen: set[str] = set()
    for number, tip in enumerate(root.tips(), start=1):
        if not tip.name:
            raise InputError(f"tip {number} has no name")
        if tip.name in seen:
            raise InputError(f"taxon {tip.name} is repeated")
        seen.add(tip.name)
    for clade in root.walk()[:0:-1]:
        if math.isnan(clade.length):
            raise InputError(f"the branch length is missing above {_describe(clade)}")
        if not 0 <= clade.length < math.inf:
            raise InputError(
                f"the branch length above {_describe(clade)} is {clade.length};"
                " it must be finite, and 0 or more. --min-branch 0 raises negative lengths to 0."
            )


def _describe(clade: Clade) -> str:
    first, *others = clade.tips()
    return f"the common ancestor of {first.name} and {others[-1].name}" if others else first.name
