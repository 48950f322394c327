"""The commands that say which sites and taxa count: MrBayes's, PAUP's, and those of NEXUS."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from streamhw import InputError
from streamhw.phylo.alphabets import DNA, Alphabet
from streamhw.phylo.nexus.matrix import Rows
from streamhw.phylo.nexus.syntax import Command, Token, abbreviates, name_key, tokenize

Mask = NDArray[np.bool_]

#: Each command, and the fewest letters that MrBayes takes for it.
_COMMANDS = {
    **{"exclude": 3, "include": 1, "delete": 2, "restore": 3, "undelete": 3, "eliminate": 4},
    **{"charset": 6, "taxset": 4, "exset": 5, "wtset": 5, "assume": 6, "weights": 6, "wts": 3},
}
_BLOCKS = ("", "mrbayes", "paup", "assumptions", "sets", "data", "characters")
_RANGE = re.compile(r"([0-9]+|\.)(?:-([0-9]+|\.))?(?:\\([0-9]+))?")


def included(commands: list[Command], rows: Rows, alphabet: Alphabet) -> tuple[Mask, Mask]:
    """The taxa and the sites that are left after the last command."""
    exclusions = _Exclusions(commands, [name for name, _ in rows], _missambig(rows, alphabet))
    for command in commands:
        if command.block in _BLOCKS:
            for name, least in _COMMANDS.items():
                if abbreviates(command.name, name, least):
                    try:
                        exclusions.apply(name, command)
                    except InputError as error:
                        raise InputError(f"line {command.line}: {name}: {error}") from error
    taxa, sites = ~exclusions.taxa.excluded, ~(exclusions.sites.excluded | exclusions.removed)
    if not sites.any():
        raise InputError("it excludes every site")
    if taxa.sum() < min(2, len(taxa)):
        raise InputError("it deletes so many taxa that fewer than two are left")
    return taxa, sites


def _missambig(rows: Rows, alphabet: Alphabet) -> Mask:
    """As MrBayes 3.2.7 finds them: in DNA, a gap or a `?` does not count."""
    overlooked = str.maketrans("?-", "AA") if alphabet is DNA else {}
    found = np.zeros(len(rows[0][1]), bool)
    for _, sequence in rows:
        found |= np.bitwise_count(alphabet.encode(sequence.translate(overlooked))) > 1
    return found


class _Axis:
    """The sites or the taxa, with the ways to name some of them."""

    def __init__(self, unit: str, labels: Sequence[str], size: int, **keywords: Mask) -> None:
        self.excluded = np.zeros(size, bool)
        #: A set is worked out when it is used: other programs' sets need not make sense here.
        self.sets: dict[str, Command] = {}
        self._unit = unit
        self._numbers = {name_key(label): number for number, label in enumerate(labels)}
        self._numbers |= {label: number for number, label in enumerate(labels)}
        self._keywords: Mapping[str, Mask] = {"all": np.ones(size, bool), **keywords}

    def listed(self, command: Command, start: int, end: int, within: Sequence[str] = ()) -> Mask:
        """The union of a list such as `1-.\\3 7 name`. `within` are the sets being defined."""
        chosen = np.zeros_like(self.excluded)
        words: list[str] = []
        for token in tokenize(command.code, "", start, end):
            if words and (token.text.startswith(("-", "\\")) or words[-1].endswith(("-", "\\"))):
                if self._number(words[-1]) is None or token.text.startswith("-"):
                    words[-1] += token.text
                    continue
            words.append(token.text)
        for word in words:
            chosen[self._members(word, within)] = True
        return chosen

    def defined(self, definition: Command, within: Sequence[str] = ()) -> Mask:
        heading, start = _heading(definition)
        if "vector" not in (token.text.lower() for token in heading[1:]):
            return self.listed(definition, start, definition.end, within)
        bits = "".join(definition.code[start : definition.end].split())
        if len(bits) != len(self.excluded) or bits.strip("01"):
            raise InputError(f"a VECTOR must have a 0 or a 1 for each {self._unit}")
        return np.array([bit == "1" for bit in bits])

    def _number(self, label: str) -> int | None:
        return self._numbers.get(label, self._numbers.get(name_key(label)))

    def _members(self, word: str, within: Sequence[str]) -> Mask | slice | int:
        size, key = len(self.excluded), name_key(word)
        if found := _RANGE.fullmatch(word):
            ends = (found[1], found[2] or found[1])
            first, last = (size if each == "." else int(each[:18]) for each in ends)
            step = int((found[3] or "1")[:18])
            if 1 <= first <= last <= size and step:
                return slice(first - 1, last, step)
            if self._number(word) is None:
                raise InputError(f"{word} is not within {self._unit} 1 to {self._unit} {size}")
        if (number := self._number(word)) is not None:
            return number
        if key in self.sets and key not in within:
            return self.defined(self.sets[key], [*within, key])
        for keyword, members in self._keywords.items():
            if abbreviates(word, keyword):
                return members
        low, high = map(self._number, word.partition("-")[::2])
        if low is not None and high is not None and low <= high:
            return slice(low, high + 1)
        raise InputError(f"{word} is not a {self._unit}, a range, or a set that the file defines")


class _Exclusions:
    def __init__(self, commands: list[Command], names: Sequence[str], ambiguous: Mask) -> None:
        labels = [t.text for c in commands if c.name == "charlabels" for t in c.tokens()]
        self.taxa = _Axis("taxon", names, len(names))
        self.sites = _Axis("site", labels[: len(ambiguous)], len(ambiguous), missambig=ambiguous)
        #: Eliminated, or of weight 0. No `include` brings these back.
        self.removed = np.zeros_like(self.sites.excluded)
        self._assumptions: dict[tuple[str, str], Command] = {}

    def apply(self, name: str, command: Command) -> None:
        match name:
            case "charset" | "taxset":
                axis = self.sites if name == "charset" else self.taxa
                axis.sets[_set_name(command)] = command
            case "exclude" | "include":
                _switch(self.sites, command, name == "exclude")
            case "delete" | "restore" | "undelete":
                _switch(self.taxa, command, name == "delete")
            case "eliminate":
                self.removed |= self.sites.listed(command, command.start, command.end)
            case "exset" | "wtset":
                self._assumptions[name, _set_name(command)] = command
                # A star marks the one that is in force.
                if any(token.mark == "*" for token in _heading(command)[0]):
                    self._assume(name, command)
            case "assume":
                for kind, value in command.settings():
                    if kind in ("exset", "wtset"):
                        if (kind, name_key(value.text)) not in self._assumptions:
                            raise InputError(f"the file defines no {kind} {value.text}")
                        self._assume(kind, self._assumptions[kind, name_key(value.text)])
            case _:
                self._weigh(command, command.start)

    def _assume(self, kind: str, definition: Command) -> None:
        if kind == "exset":
            self.sites.excluded = self.sites.defined(definition)
        else:
            self._weigh(definition, _heading(definition)[1])

    def _weigh(self, command: Command, start: int) -> None:
        """Either `weight: sites, weight: sites`, or a weight for each site."""
        text = command.code[start : command.end]
        if ":" not in text:
            weights = text.split()
            weights = list(weights[0]) if len(weights) == 1 else weights
            if len(weights) not in (0, len(self.removed)):
                raise InputError(f"it has {len(weights)} weights for {len(self.removed)} sites")
            self.removed[: len(weights)] |= np.array(list(map(_is_zero, weights)), bool)
        for group in re.finditer("([^:,]*):([^,]*)", text):
            if _is_zero(group[1].strip()):
                first, end = group.span(2)
                self.removed |= self.sites.listed(command, start + first, start + end)


def _is_zero(weight: str) -> bool:
    if not re.fullmatch(r"[01](\.0*)?", weight):
        raise InputError(
            f"it gives sites the weight {weight}, and only 0 and 1 are supported."
            " Remove the command, and weigh the values of --per-site yourself."
        )
    return weight.startswith("0")


def _switch(axis: _Axis, command: Command, is_excluded: bool) -> None:
    """PAUP's `/only` does the opposite to all the rest."""
    text = command.code[command.start : command.end]
    options = re.search(r"/\s*(?:only|prune|cleartrees|condense)\b", text, re.IGNORECASE)
    end = command.start + options.start() if options else command.end
    chosen = axis.listed(command, command.start, end)
    if "only" in command.code[end : command.end].lower():
        axis.excluded[:] = not is_excluded
    axis.excluded[chosen] = is_excluded


def _heading(definition: Command) -> tuple[list[Token], int]:
    """The tokens before the equals sign, and the index after it."""
    heading: list[Token] = []
    for token in definition.tokens("=*()"):
        if token.mark == "=":
            return heading, token.end
        heading.append(token)
    return heading, definition.end


def _set_name(definition: Command) -> str:
    return next((name_key(token.text) for token in _heading(definition)[0] if not token.mark), "")
