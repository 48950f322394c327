"""Alignments of DNA or proteins, from FASTA, PHYLIP or NEXUS."""

import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import chain, compress
from pathlib import Path

import numpy as np
from Bio.AlignIO.PhylipIO import PhylipIterator, RelaxedPhylipIterator, SequentialPhylipIterator
from Bio.SeqIO.FastaIO import SimpleFastaParser
from numpy.typing import NDArray

from streamhw import InputError
from streamhw.phylo.alphabets import DNA, PROTEIN, Alphabet, StateSets, resemblance
from streamhw.phylo.nexus.exclusions import Mask, included
from streamhw.phylo.nexus.matrix import Rows, read_matrix
from streamhw.phylo.nexus.syntax import Command, abbreviates, is_nexus, read_commands
from streamhw.util.formats import read_text
from streamhw.util.progress import log

SIZE_LIMIT = 512 << 20

_PHYLIP_HEADER = re.compile(r"\s*(\d{1,9})[ \t]+(\d{1,12})\b.*")
_STRICT_NAME = 10
#: Stands in for full stops, which Biopython refuses without naming the taxon.
_STOP = "\0"


@dataclass(frozen=True)
class Alignment:
    names: tuple[str, ...]
    #: (taxon, site): the set of states that each character allows, one bit a state.
    states: StateSets
    alphabet: Alphabet = DNA
    #: Where a NEXUS file leaves data out: all of its taxa in order, and the sites' numbers in it.
    all_names: tuple[str, ...] = ()
    site_numbers: NDArray[np.intp] | None = None


def read_alignment(path: Path, expected: Alphabet | None = None) -> Alignment:
    """The format is told from the content, whatever the file is called.

    The alphabet is the one that a NEXUS header names, or else that most sequences resemble.
    `expected`, a model's, settles a doubt; data of the other kind is refused.
    """
    text = read_text(path, SIZE_LIMIT)
    try:
        commands = _with_executed(text, (path.resolve(),)) if is_nexus(text) else None
        rows, declared = (_parse(text), None) if commands is None else read_matrix(commands)
        alphabet = declared or _resembled(rows) or expected or DNA
        if expected not in (None, alphabet):
            raise InputError(_wrong_kind(alphabet, declared=declared is not None))
        alignment = _encode(rows, alphabet)
        if commands is None:
            return alignment
        return _subset(alignment, *included(commands, rows, alphabet), path)
    except UnicodeEncodeError as error:
        found = error.object[error.start]
        raise InputError(
            f"alignment {path}: a sequence holds {found!r}, not a nucleotide or an amino acid"
        ) from error
    except InputError as error:
        raise InputError(f"alignment {path}: {error}") from error


def _with_executed(text: str, paths: tuple[Path, ...]) -> list[Command]:
    """A file's commands, and those of the files that it executes. The last path is its own."""
    commands = []
    for command in read_commands(text):
        commands.append(command)
        if command.is_for_mrbayes and abbreviates(command.name, "execute", least=3):
            name = command.file_name()
            path = (paths[0].parent / name).resolve()
            try:
                if path not in paths:
                    commands += _with_executed(read_text(path, SIZE_LIMIT), (*paths, path))
            except InputError as error:
                raise InputError(f"line {command.line}: execute {name}: {error}") from error
    return commands


def _subset(whole: Alignment, taxa: Mask, sites: Mask, path: Path) -> Alignment:
    if taxa.all() and sites.all():
        return whole
    log.warning(
        "%s excludes %d of its %d sites, and deletes %d of its %d taxa.",
        *(path, np.sum(~sites), len(sites), np.sum(~taxa), len(taxa)),
    )
    names, numbers = tuple(compress(whole.names, taxa)), np.flatnonzero(sites) + 1
    return Alignment(names, whole.states[np.ix_(taxa, sites)], whole.alphabet, whole.names, numbers)


def _parse(text: str) -> Rows:
    if is_phylip(text):
        return min(read_phylip(text), key=_count_unknown_characters)
    lines = [line.strip() for line in text.split("\n")]
    lines = [line for line in lines if line and not line.startswith((";", "#"))]
    if not lines:
        raise InputError("it is empty")
    if not lines[0].startswith(">"):
        raise InputError(f"it is not FASTA, PHYLIP or NEXUS: it begins {lines[0][:30]!r}")
    records = SimpleFastaParser(io.StringIO("\n".join(lines)))
    return [(title.strip(), "".join(letters.split())) for title, letters in records]


def _resembled(rows: Rows) -> Alphabet | None:
    votes = Counter(resemblance(sequence) for _, sequence in rows)
    if votes[DNA] == votes[PROTEIN]:
        return None
    return DNA if votes[DNA] > votes[PROTEIN] else PROTEIN


def _wrong_kind(found: Alphabet, declared: bool) -> str:
    other, example = (PROTEIN, "JC") if found is DNA else (DNA, "LG")
    advice = f"but the model is for {other.name}. Choose a {found.name} model, such as {example}"
    if declared:
        return f"its header says {found.name} data, {advice}."
    return f"it looks like {found.name} data, {advice}, or state the DATATYPE in a NEXUS file."


def _count_unknown_characters(rows: Rows) -> int:
    alphabet = _resembled(rows) or DNA
    return sum(int(np.count_nonzero(alphabet.encode(sequence) == 0)) for _, sequence in rows)


def _encode(rows: Rows, alphabet: Alphabet) -> Alignment:
    names = tuple(name for name, _ in rows)
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"taxon {name} is repeated")
    states = [alphabet.encode(sequence) for _, sequence in rows]
    for (name, sequence), row in zip(rows, states, strict=True):
        if not row.all():
            raise InputError(_stray(name, sequence, int(row.argmin()), alphabet))
    sites, _ = Counter(map(len, states)).most_common(1)[0]
    for name, row in zip(names, states, strict=True):
        if len(row) != sites:
            other = next(other for other, sequence in rows if len(sequence) == sites)
            raise InputError(
                f"it is ragged: {name} has {len(row)} sites, but {other} has {sites}."
                " Align the sequences first."
            )
    if not sites:
        raise InputError("it has no sites")
    return Alignment(names, np.stack(states), alphabet)


def _stray(name: str, sequence: str, site: int, alphabet: Alphabet) -> str:
    found = f"{name} has {sequence[site]!r} at site {site + 1}"
    if alphabet is DNA and resemblance(sequence) is PROTEIN:
        return f"it is read as DNA, but {name} looks like protein data ({found})"
    if sequence[site] == ".":
        return (
            f"{found}, which may mean a gap or the first taxon's letter."
            " Write '-' or the letter, or use NEXUS with MATCHCHAR."
        )
    return f"{found}, which is not {alphabet.unit}, an IUPAC code or a gap"


# PHYLIP files do not say which of four layouts they use.


class _RelaxedSequentialIterator(RelaxedPhylipIterator, SequentialPhylipIterator):
    """Names of any length, each followed by its whole sequence over any number of lines."""


_LAYOUTS = (
    RelaxedPhylipIterator,
    PhylipIterator,
    _RelaxedSequentialIterator,
    SequentialPhylipIterator,
)


def is_phylip(text: str) -> bool:
    return bool(_PHYLIP_HEADER.match(text))


def read_phylip(text: str) -> list[list[tuple[str, str]]]:
    """The names and sequences under each layout that gives the size that the header states."""
    header, *lines = [line for line in text.replace("\t", " ").split("\n") if line.strip()]
    taxa, sites = map(int, re.findall(r"\d+", header)[:2])
    if len(lines) < taxa or not taxa:
        raise InputError(f"its header says {taxa} taxa, but {len(lines)} lines follow")
    if any(re.fullmatch(r"\s*\d+ +\d+\s*", line) for line in lines):
        raise InputError("it holds several alignments, and must hold one")
    tidy = "\n".join([f"{taxa} {sites}", *lines, ""]).replace(".", _STOP)
    readings, not_ascii = [], None
    for layout in _LAYOUTS:
        try:
            alignment = next(layout(io.StringIO(tidy)))
        except UnicodeEncodeError as error:
            not_ascii = not_ascii or error
            continue
        except ValueError:
            continue
        rows = [(row.id.replace(_STOP, "."), str(row.seq).replace(_STOP, ".")) for row in alignment]
        nothing_skipped = _ink(*chain.from_iterable(rows)) == _ink(*lines)
        if alignment.get_alignment_length() == sites and nothing_skipped:
            readings.append(rows)
    if not readings:
        raise not_ascii or InputError(_phylip_misfit(lines, taxa, sites))
    return readings


def _ink(*texts: str) -> int:
    return sum(len(text) - text.count(" ") for text in texts)


def _phylip_misfit(lines: list[str], taxa: int, sites: int) -> str:
    """Names the first taxon of the wrong length, under the layout that comes nearest to fitting."""
    if len(lines) % taxa:
        return f"its {len(lines)} lines do not divide among the {taxa} taxa that its header states"
    each = len(lines) // taxa
    interleaved = [lines[taxon::taxa] for taxon in range(taxa)]
    sequential = [lines[taxon * each : (taxon + 1) * each] for taxon in range(taxa)]
    attempts = []
    for groups in (interleaved, sequential):
        for strict in (False, True):
            lengths = []
            for group in groups:
                name = group[0][:_STRICT_NAME].strip() if strict else group[0].split()[0]
                lengths.append((name, _ink(*group) - _ink(name)))
            attempts.append([(name, length) for name, length in lengths if length != sites])
    misfits = min(attempts, key=lambda wrong: sum(abs(length - sites) for _, length in wrong))
    if not misfits:
        return f"it cannot be read as {taxa} taxa of {sites} sites"
    name, length = misfits[0]
    return f"{name} has {length} sites, but the header says {sites}"
