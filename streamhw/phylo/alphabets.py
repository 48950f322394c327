"""The letters of DNA and of proteins. A character is a set of states, one bit a state."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from Bio.Data.IUPACData import ambiguous_dna_values
from numpy.typing import ArrayLike, NDArray

StateSets = NDArray[np.unsignedinteger[Any]]

_GAPS = "?-~"
#: These letters make up about a third of a protein, and are no nucleotide code.
_PROTEIN_ONLY, _PROTEIN_SHARE = "EFILPQ", 0.1
_BASES, _BASE_SHARE = "ACGTUN", 0.9

_AMINO_ACIDS = "ARNDCQEGHILKMFPSTWYV"


class Alphabet:
    def __init__(self, name: str, unit: str, letters: str, codes: Mapping[str, str]) -> None:
        self.name = name
        #: What one state is called, with its article.
        self.unit = unit
        #: The states, in the order of the models' matrices.
        self.letters = letters
        self._sets = np.zeros(256, np.min_scalar_type((1 << len(letters)) - 1))
        meanings = (
            {letter: letter for letter in letters} | dict.fromkeys(_GAPS, letters) | {**codes}
        )
        for code, states in meanings.items():
            bits = sum(1 << letters.index(state) for state in states)
            self._sets[[ord(code), ord(code.lower())]] = bits

    def __len__(self) -> int:
        return len(self.letters)

    def encode(self, sequence: str) -> StateSets:
        """The empty set for a character that is not in the alphabet."""
        points = np.frombuffer(sequence.encode("utf-32-le"), np.uint32)
        return self._sets[np.minimum(points, 255)]

    def code_for(self, letters: str) -> str | None:
        """The one letter that allows just the states that these do, if there is one."""
        sets = self.encode(letters)
        codes = np.flatnonzero(self._sets[: ord("Z") + 1] == np.bitwise_or.reduce(sets))
        return chr(codes[-1]) if letters and sets.all() and len(codes) else None

    def members(self, sets: ArrayLike) -> NDArray[np.int64]:
        """A new last axis, with 1 for each state that is in the set."""
        return (np.asarray(sets, np.int64)[..., None] >> np.arange(len(self))) & 1


DNA = Alphabet("DNA", "a nucleotide", "ACGT", {**ambiguous_dna_values, "U": "T"})
#: As in IQ-TREE, a stop and the two rare amino acids, U and O, say nothing.
PROTEIN = Alphabet(
    "protein",
    "an amino acid",
    _AMINO_ACIDS,
    {"B": "DN", "Z": "EQ", "J": "IL", **dict.fromkeys("X*UO", _AMINO_ACIDS)},
)


def resemblance(sequence: str) -> Alphabet | None:
    """What a sequence looks like; None where it could be either."""
    upper = sequence.upper()
    known = len(upper) - sum(map(upper.count, _GAPS + "X"))
    if sum(map(upper.count, _PROTEIN_ONLY)) > max(1, _PROTEIN_SHARE * known):
        return PROTEIN
    return DNA if sum(map(upper.count, _BASES)) > _BASE_SHARE * known else None
