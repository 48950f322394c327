"""PHYLIP files, which do not say which of four layouts they use."""

import io
import re
from itertools import chain

from Bio.AlignIO.PhylipIO import PhylipIterator, RelaxedPhylipIterator, SequentialPhylipIterator

from streamhw.util.errors import InputError

_HEADER = re.compile(r"\s*(\d{1,9})[ \t]+(\d{1,12})\b.*")
_STRICT_NAME = 10
#: Stands in for full stops, which Biopython refuses without naming the taxon.
_STOP = "\0"


class _RelaxedSequentialIterator(RelaxedPhylipIterator, SequentialPhylipIterator):
    """Names of any length, each followed by its whole sequence over any number of lines."""


_LAYOUTS = (
    RelaxedPhylipIterator,
    PhylipIterator,
    _RelaxedSequentialIterator,
    SequentialPhylipIterator,
)


def is_phylip(text: str) -> bool:
    return bool(_HEADER.match(text))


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
        raise not_ascii or InputError(_misfit(lines, taxa, sites))
    return readings


def _ink(*texts: str) -> int:
    return sum(len(text) - text.count(" ") for text in texts)


def _misfit(lines: list[str], taxa: int, sites: int) -> str:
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
