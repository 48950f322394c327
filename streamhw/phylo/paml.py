"""Empirical models of amino-acid replacement, in PAML's format: ours by name, a user's by path."""

import math
from functools import cache
from itertools import takewhile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from streamhw.phylo.alphabets import PROTEIN
from streamhw.util.errors import InputError
from streamhw.util.formats import read_text

_SIZE_LIMIT = 1 << 20
_STATES = len(PROTEIN)
_PAIRS = _STATES * (_STATES - 1) // 2


@cache
def bundled_matrices() -> dict[str, Path]:
    """Each file credits its authors."""
    paths = (Path(__file__).parent / "matrices").glob("*.paml")
    return {path.stem: path for path in sorted(paths, key=lambda path: path.stem.lower())}


def read_paml(path: Path) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The exchange rates, as the upper triangle row by row, and the frequencies.

    The file holds the lower triangle, then the frequencies, and then any remarks.
    """
    words = read_text(path, _SIZE_LIMIT).split()
    numbers = np.array([float(word) for word in takewhile(_is_number, words)])
    if len(numbers) < _PAIRS + _STATES or len(numbers) >= _STATES**2:
        stop = f" before {words[len(numbers)][:20]!r}" if len(numbers) < len(words) else ""
        raise InputError(
            f"{path} has {len(numbers)} numbers{stop}. A PAML matrix is a lower triangle of"
            f" {_PAIRS} rates and then {_STATES} frequencies, in the order {PROTEIN.letters}."
        )
    if numbers[: _PAIRS + _STATES].min() < 0:
        raise InputError(f"{path} has a negative rate or frequency")
    lower = np.zeros((_STATES, _STATES))
    lower[np.tril_indices(_STATES, k=-1)] = numbers[:_PAIRS]
    return lower.T[np.triu_indices(_STATES, k=1)], numbers[_PAIRS : _PAIRS + _STATES]


def _is_number(word: str) -> bool:
    try:
        return math.isfinite(float(word))
    except ValueError:
        return False
