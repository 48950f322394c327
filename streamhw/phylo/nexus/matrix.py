"""The TAXA, DATA and CHARACTERS blocks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from streamhw import InputError
from streamhw.phylo.alphabets import DNA, PROTEIN, Alphabet, resemblance
from streamhw.phylo.nexus.syntax import JOINER, Command, abbreviates, line_of, name_key, tokenize
from streamhw.util.progress import log

Rows = list[tuple[str, str]]

_BLOCKS = ("taxa", "data", "characters")
_DATATYPES = {"dna": DNA, "rna": DNA, "nucleotide": DNA, "protein": PROTEIN}
_STATE_SET = re.compile(r"\{[^{}()]*\}|\([^{}()]*\)")
_REST_OF_SET = re.compile(r"[A-Za-z,\s]{0,200}[})]")
_EQUATE = re.compile(rf"(\S)\s*=\s*({_STATE_SET.pattern}|\S)")
#: The only values of these options under which a matrix holds plain letters.
_PLAIN = {"tokens": "no", "items": "states", "statesformat": "statespresent"}


@dataclass
class _Format:
    alphabet: Alphabet | None = None
    is_interleaved: bool = False
    is_transposed: bool = False
    has_labels: bool = True
    match: str = ""
    #: What the file's own symbols stand for.
    symbols: dict[str, str] = field(default_factory=dict)


class _Word(NamedTuple):
    text: str
    start: int
    begins_line: bool


def read_matrix(commands: list[Command]) -> tuple[Rows, Alphabet | None]:
    """Each taxon's name and sequence, and the alphabet if the file states it.

    The rows are in the order that numbers the taxa. Gap and missing symbols become `?`.
    """
    rows, form = _labelled_rows(commands)
    alphabet = form.alphabet or resemblance("".join(cells for _, cells in rows)) or DNA
    symbols = str.maketrans(form.symbols)
    rows = [(name, _coded(name, cells.translate(symbols), alphabet)) for name, cells in rows]
    if form.match:
        first_name, first = rows[0]
        if form.match in first:
            raise InputError(f"the first taxon, {first_name}, has the MATCHCHAR {form.match!r}")
        rows = [(name, _matched(sequence, first, form.match)) for name, sequence in rows]
    numbers = {name_key(name): number for number, name in enumerate(_taxon_labels(commands))}
    if numbers.keys() == {name_key(name) for name, _ in rows}:
        rows.sort(key=lambda row: numbers[name_key(row[0])])
    return rows, form.alphabet


def taxon_names(commands: list[Command]) -> list[str]:
    """In the order that numbers them. There are none in a file of trees alone."""
    labels = _taxon_labels(commands)
    if labels or not _named(commands, "matrix"):
        return labels
    return [name for name, _ in _labelled_rows(commands)[0]]


def _named(commands: list[Command], name: str) -> list[Command]:
    return [c for c in commands if c.block in _BLOCKS and abbreviates(c.name, name, least=3)]


def _taxon_labels(commands: list[Command]) -> list[str]:
    return [token.text for each in _named(commands, "taxlabels")[:1] for token in each.tokens()]


def _labelled_rows(commands: list[Command]) -> tuple[Rows, _Format]:
    matrices = _named(commands, "matrix")
    if len(matrices) != 1:
        raise InputError(f"it has {len(matrices)} character matrices, and must have one")
    form, labels = _format(commands), _taxon_labels(commands)
    taxa, sites = _dimension(commands, "ntax", len(labels)), _dimension(commands, "nchar", 0)
    if (form.is_transposed or not form.has_labels) and len(labels) != taxa:
        raise InputError(f"TRANSPOSE and NOLABELS need a TAXLABELS command with {taxa} names")
    count, length = (sites, taxa) if form.is_transposed else (taxa, sites)
    words = list(_words(matrices[0], form.has_labels))
    starts = [word.text for word in words if word.begins_line]
    # IQ-TREE and MrBayes refuse a matrix that is interleaved without saying so. Its names show it.
    repeats = form.has_labels and starts == starts[:count] * (len(starts) // count)
    if form.is_interleaved or repeats or len(starts) == count:
        rows = _rows_by_line(words, count, form.has_labels)
    else:
        rows = _rows_by_length(words, length, form.has_labels)
    _check_shape(rows, count, length, form, matrices[0])
    if form.is_transposed:
        columns = [re.findall(rf"{_STATE_SET.pattern}|.", cells) for _, cells in rows]
        return list(zip(labels, map("".join, zip(*columns, strict=True)), strict=True)), form
    names = [name.text for name, _ in rows] if form.has_labels else labels
    return [(name, cells) for name, (_, cells) in zip(names, rows, strict=True)], form


def _dimension(commands: list[Command], name: str, default: int) -> int:
    size = default
    for command in _named(commands, "dimensions"):
        for option, value in command.settings():
            if abbreviates(option, name, least=2):
                if not re.fullmatch(r"0*[1-9][0-9]{0,11}", value.text):
                    raise InputError(
                        f"line {command.line}: {name.upper()} is {value.text!r},"
                        " but must be a whole number above 0"
                    )
                size = int(value.text)
    if not size:
        raise InputError(f"no DIMENSIONS command gives {name.upper()}")
    return size


def _format(commands: list[Command]) -> _Format:
    form = _Format()
    for command in _named(commands, "format"):
        for option, token in command.settings():
            value = token.text
            is_on = not abbreviates(value, "no")
            if abbreviates(option, "datatype"):
                form.alphabet = _datatype(value.lower())
            elif abbreviates(option, "interleave", least=2):
                form.is_interleaved = is_on
            elif abbreviates(option, "gap") or abbreviates(option, "missing", least=2):
                symbol = _symbol(option, value)
                form.symbols |= dict.fromkeys({symbol, symbol.swapcase()[0]}, "?")
            elif abbreviates(option, "matchchar", least=2):
                form.match = _symbol(option, value)
            elif option == "equate":
                form.symbols |= dict(_EQUATE.findall(value))
            elif option == "transpose":
                form.is_transposed = is_on
            elif option in ("labels", "nolabels"):
                form.has_labels = is_on and option == "labels"
            elif option in _PLAIN and value.strip("( )").lower() != _PLAIN[option]:
                raise InputError(f"the FORMAT option {option.upper()} is not supported")
    return form


def _datatype(value: str) -> Alphabet:
    alphabets = set()
    for kind in re.findall(r"(\w+)\s*:", value) or [value]:
        known = [each for name, each in _DATATYPES.items() if abbreviates(kind, name)]
        if not known:
            raise InputError(f"it holds {kind} data; only DNA, RNA and proteins are supported")
        alphabets.add(known[0])
    if len(alphabets) > 1:
        raise InputError("it holds mixed DNA and protein data, and a model is for one of them")
    return alphabets.pop()


def _symbol(option: str, value: str) -> str:
    if len(value) != 1:
        raise InputError(f"{option.upper()} is {value!r}, but must be one character")
    return value


def _words(matrix: Command, has_labels: bool) -> Iterator[_Word]:
    """A set of states is never split, whatever spaces it holds."""
    code, previous_end = matrix.code, None
    tokens = matrix.tokens()
    for token in tokens:
        begins_line = previous_end is None or code.find("\n", previous_end, token.start) >= 0
        text, previous_end = token.text, token.end
        while code[token.start] not in "'\"" and _ends_in_open_set(text):
            rest = _REST_OF_SET.match(code, previous_end, matrix.end)
            if not rest:
                break
            while previous_end < rest.end():
                following = next(tokens)
                text, previous_end = text + following.text, following.end
        if has_labels and begins_line and code.find(JOINER, token.start, token.end) >= 0:
            # MrBayes lets a comment alone part a name from its sequence.
            after = next(tokenize(code, "", token.end, matrix.end), None)
            if after is None or "\n" in code[token.end : after.start]:
                name, _, cells = code[token.start : token.end].partition(JOINER)
                yield _Word(name, token.start, True)
                text, begins_line = cells.replace(JOINER, ""), False
        yield _Word(text, token.start, begins_line)


def _ends_in_open_set(text: str) -> bool:
    return max(text.rfind("{"), text.rfind("(")) > max(text.rfind("}"), text.rfind(")"))


def _length(cells: str) -> int:
    return len(_STATE_SET.sub("?", cells) if "{" in cells or "(" in cells else cells)


def _rows_by_line(words: list[_Word], count: int, has_labels: bool) -> list[tuple[_Word, str]]:
    """Each line adds to one row. A name alone on its line has its letters on the next."""
    lines: list[list[_Word]] = []
    for word in words:
        if word.begins_line and not (has_labels and lines and len(lines[-1]) == 1):
            lines.append([])
        lines[-1].append(word)
    rows: list[tuple[_Word, list[str]]] = [(line[0], []) for line in lines[:count]]
    by_name = {name_key(name.text): row for row, (name, _) in enumerate(rows)}
    for number, line in enumerate(lines):
        row, name = number % count, line[0].text
        if has_labels and name != rows[row][0].text:
            if name_key(name) not in by_name:
                raise InputError(f"{name} is not among the first {count} taxa, which NTAX counts")
            row = by_name[name_key(name)]
        rows[row][1].extend(word.text for word in line[has_labels:])
    return [(name, "".join(pieces)) for name, pieces in rows]


def _rows_by_length(words: list[_Word], length: int, has_labels: bool) -> list[tuple[_Word, str]]:
    """A row runs on over any number of lines, until it is full."""
    rows: list[tuple[_Word, list[str]]] = []
    lacking = 0
    for word in words:
        size = _length(word.text)
        # A line that overfills a row is taken for the next name, so that the short row is blamed.
        if lacking <= 0 or (word.begins_line and size > lacking and rows[-1][1]):
            rows.append((word, []))
            lacking = length
            if has_labels:
                continue
        rows[-1][1].append(word.text)
        lacking -= size
    return [(name, "".join(pieces)) for name, pieces in rows]


def _check_shape(
    rows: list[tuple[_Word, str]], count: int, length: int, form: _Format, matrix: Command
) -> None:
    down, across = ("NCHAR", "NTAX") if form.is_transposed else ("NTAX", "NCHAR")
    for number, (first, cells) in enumerate(rows[:count], start=1):
        if _length(cells) != length:
            name = first.text if form.has_labels else f"row {number}"
            raise InputError(
                f"line {line_of(matrix.source, first.start)}: {name} has {_length(cells)} sites,"
                f" but {across} is {length}"
            )
    if len(rows) != count:
        raise InputError(f"the matrix has {len(rows)} rows, but {down} is {count}")


def _coded(name: str, cells: str, alphabet: Alphabet) -> str:
    """Each set of states, such as {A,G}, as the one letter that stands for it."""
    uncoded = []

    def code(found: re.Match[str]) -> str:
        letters = re.sub(r"[\s,]", "", found[0][1:-1])
        if not (letters and alphabet.encode(letters).all()):
            raise InputError(f"{name} has {found[0]}, which is not a set of {alphabet.name} states")
        letter = alphabet.code_for(letters)
        if letter is None:
            uncoded.append(found[0])
        return letter or "?"

    sequence = _STATE_SET.sub(code, cells)
    if uncoded:
        log.warning("As in IQ-TREE, %s in %s is read as unknown.", ", ".join(uncoded[:5]), name)
    return sequence


def _matched(sequence: str, first: str, match: str) -> str:
    return "".join(a if b == match else b for a, b in zip(first, sequence, strict=True))
