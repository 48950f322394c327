"""Reversible models of substitution, written as IQ-TREE writes them, and PAML's matrix files."""

import math
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import compress, takewhile
from os.path import isfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import expm
from scipy.special import gammainc, gammaincinv
from threadpoolctl import ThreadpoolController

from streamhw import InputError
from streamhw.phylo.alphabets import DNA, PROTEIN, Alphabet, StateSets
from streamhw.util.formats import read_text
from streamhw.util.progress import log

Floats = NDArray[np.float64]
#: A name, and the numbers in its braces.
_Term = tuple[str, list[float]]
#: BLAS has one limit for the whole process.
_LIMITING = threading.Lock()
_thread_pools = cache(ThreadpoolController)

#: For each name: which of its numbers gives the rate of A-C, A-G, A-T, C-G, C-T and G-T (0 is a
#: rate of one), and whether its base frequencies may be unequal.
_MATRICES = {
    name: (rates, unequal)
    for rates, with_equal, with_unequal in [
        ("000000", "JC JC69", "F81"),
        ("010010", "K80 K2P", "HKY HKY85"),
        ("010020", "TNE", "TN TN93 TRN"),
        ("012210", "K81 K3P", "K81U K3PU"),
        ("012230", "TIME", "TIM"),
        ("121030", "TIM2E", "TIM2"),
        ("120130", "TIM3E", "TIM3"),
        ("123420", "TVME", "TVM"),
        ("123450", "SYM", "GTR"),
    ]
    for unequal, names in [(False, with_equal), (True, with_unequal)]
    for name in names.split()
}
_POISSON = "POISSON"
_PLUS = re.compile(r"\+(?![^{}]*\})")
_TERM = re.compile(r"([\w.]+)(?:\{([^{}]*)\})?")
_MOST_CATEGORIES = 32
#: IQ-TREE takes a state out of the process at this frequency and below.
_ABSENT = 1e-10
#: Every model has reached its equilibrium long before this distance.
_SATURATED = 1e6
_MOST_PAML_BYTES = 1 << 20
_STATES = len(PROTEIN)
_PAIRS = _STATES * (_STATES - 1) // 2


@dataclass(frozen=True)
class SubstitutionModel:
    #: (from, to), scaled to one substitution in a unit of branch length.
    rate_matrix: Floats
    frequencies: Floats
    #: The rate categories of the sites that vary, and each one's share of all sites.
    rates: Floats
    weights: Floats
    invariant: float
    alphabet: Alphabet = DNA

    def transitions(self, length: float, rates: Floats) -> Floats:
        """(rate, from, to): the probabilities of change along a branch.

        A state of frequency 0 is never entered, so its row and its column are 0.
        """
        distances = np.minimum(min(length, _SATURATED) * rates, _SATURATED)
        present = self.frequencies > 0
        # On a busy machine, BLAS's threads wait milliseconds for each other over each small matrix.
        with _LIMITING, _thread_pools().limit(limits=1, user_api="blas"):
            matrices = np.maximum(expm(distances[:, None, None] * self.rate_matrix), 0)
        return matrices * np.outer(present, present)


@dataclass(frozen=True)
class _Matrix:
    """The first term of a model."""

    name: str
    alphabet: Alphabet
    #: The upper triangle, row by row.
    exchange: Floats
    #: Where no +F term gives them. None if they are then counted.
    frequencies: Floats | None

    @property
    def takes_frequencies(self) -> bool:
        return self.alphabet is PROTEIN or self.frequencies is None


def model_alphabet(text: str) -> Alphabet:
    """The kind of data that a model is for."""
    with _blamed_on(text):
        return _split(text)[0].alphabet


def parse_model(text: str, states: StateSets | None = None) -> SubstitutionModel:
    """`states`, an alignment's, give the frequencies where the text leaves them to be counted."""
    with _blamed_on(text):
        return _assemble(*_split(text), states)


@contextmanager
def _blamed_on(text: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"model {text!r}: {error}") from error


def _split(text: str) -> tuple[_Matrix, list[_Term]]:
    first, *others = _PLUS.split(text)
    # A file's name may hold a plus sign. A file cannot hide the model whose name it has.
    if not _is_named(first):
        for taken in reversed(range(len(others) + 1)):
            path = "+".join([first, *others[:taken]]).strip()
            if isfile(path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
                return _empirical(Path(path)), list(map(_term, others[taken:]))
        if re.search(r"[/\\]", first.partition("{")[0]):
            raise InputError(f"there is no file {first.strip()}")
    return _named(*_term(first)), list(map(_term, others))


def _is_named(text: str) -> bool:
    name = text.partition("{")[0].strip().upper()
    return name in (*_MATRICES, _POISSON, *map(str.upper, bundled_matrices()))


def _named(name: str, numbers: list[float]) -> _Matrix:
    if name in _MATRICES:
        frequencies = None if _MATRICES[name][1] else _equal(DNA)
        return _Matrix(name, DNA, _exchange_rates(name, numbers), frequencies)
    paths = {spelt.upper(): path for spelt, path in bundled_matrices().items()}
    if name not in (_POISSON, *paths):
        raise InputError(
            f"{name} is not one of the nucleotide models ({', '.join(_MATRICES)}), the protein"
            f" models (Poisson, {', '.join(bundled_matrices())}), or a PAML file"
        )
    _needs(numbers, 0, name)
    if name == _POISSON:
        return _Matrix(name, PROTEIN, np.ones(math.comb(len(PROTEIN), 2)), _equal(PROTEIN))
    return _empirical(paths[name])


def _empirical(path: Path) -> _Matrix:
    exchange, frequencies = read_paml(path)
    return _Matrix(path.stem, PROTEIN, exchange, _shares(list(frequencies), "frequencies"))


def _assemble(matrix: _Matrix, terms: list[_Term], states: StateSets | None) -> SubstitutionModel:
    frequencies = matrix.frequencies
    rates, weights, invariant = np.ones(1), np.ones(1), 0.0
    seen = set()
    for name, numbers in terms:
        if name in ("F", "FU", "FO", "FQ"):
            frequencies = _frequencies(name, numbers, matrix)
        elif name == "I":
            (invariant,) = _needs(numbers, 1, "+I{0.1}")
            if invariant >= 1:
                raise InputError("the share of invariant sites must be below 1")
        elif re.fullmatch(r"[GR]\d{0,4}", name):
            rates, weights = _categories(name, numbers)
        else:
            raise InputError(f"+{name} is not supported; +F, +FQ, +I, +G and +R are")
        kind = name[0].replace("R", "G")
        if kind in seen:
            raise InputError(f"+{name} repeats or contradicts an earlier term")
        seen.add(kind)
    is_constant = False
    if frequencies is None:
        frequencies = _counted_frequencies(states, matrix.alphabet)
        is_constant = np.count_nonzero(frequencies) == 1
    elif states is not None:
        _check_possible(states, frequencies, matrix.alphabet)
    size = len(frequencies)
    return SubstitutionModel(
        np.zeros((size, size)) if is_constant else _rate_matrix(matrix.exchange, frequencies),
        frequencies,
        rates / (1 - invariant),
        weights * (1 - invariant),
        invariant,
        matrix.alphabet,
    )


def _term(text: str) -> _Term:
    text = "".join(text.split()).upper()
    term = _TERM.fullmatch(text)
    if not term:
        raise InputError(f"cannot read {text!r}. An example: 'HKY{{4}}+F+I{{0.1}}+G4{{0.5}}'")
    try:
        numbers = [float(number) for number in re.split("[,/]", term[2])] if term[2] else []
    except ValueError:
        raise InputError(f"{text} holds something that is not a number") from None
    if not all(0 <= number < math.inf for number in numbers):
        raise InputError(f"the numbers in {text} must be finite, and 0 or more")
    return term[1], numbers


def _needs(numbers: list[float], count: int, example: str) -> list[float]:
    if len(numbers) != count:
        raise InputError(
            f"expected {count} number{'s' * (count != 1)} in braces, as in '{example}', but found"
            f" {len(numbers)}. Parameters are given, never estimated."
        )
    return numbers


def _exchange_rates(name: str, numbers: list[float]) -> Floats:
    which = [int(digit) for digit in _MATRICES[name][0]]
    count = max(which)
    if count == 5 and len(numbers) == 6:
        return np.array(numbers)
    example = f"{name}{{{','.join('2' * count)}}}" if count else name
    return np.array([1.0, *_needs(numbers, count, example)])[which]


def _frequencies(name: str, numbers: list[float], matrix: _Matrix) -> Floats | None:
    """None where they are to be counted."""
    given = None
    if name == "FQ":
        _needs(numbers, 0, "+FQ")
        return _equal(matrix.alphabet)
    if name != "F" or numbers:
        example = "+F{0.3,0.2,0.2,0.3}" if matrix.alphabet is DNA else "+F{0.08,0.05,...}"
        given = _shares(_needs(numbers, len(matrix.alphabet), example), "frequencies")
    if matrix.takes_frequencies:
        return given
    log.warning(
        "%s has equal base frequencies, so +F is ignored, as IQ-TREE ignores it."
        " F81, HKY and GTR take +F.",
        matrix.name,
    )
    return matrix.frequencies


def _equal(alphabet: Alphabet) -> Floats:
    return np.full(len(alphabet), 1 / len(alphabet))


def _shares(numbers: list[float], what: str) -> Floats:
    if abs(sum(numbers) - 1) > 0.03:
        raise InputError(f"the {what} add up to {sum(numbers):g}, not 1")
    return np.array(numbers) / sum(numbers)


def _counted_frequencies(states: StateSets | None, alphabet: Alphabet) -> Floats:
    """As IQ-TREE counts them: eight rounds of sharing each ambiguous code among its states."""
    if states is None:
        raise InputError("there is no alignment to count frequencies in: write +F{...} or +FQ")
    sets, counts = np.unique(states, return_counts=True)
    members = alphabet.members(sets)
    frequencies = _equal(alphabet)
    for _ in range(8):
        shares = members * frequencies
        frequencies = counts @ (shares / shares.sum(axis=1, keepdims=True))
        frequencies /= frequencies.sum()
    frequencies[frequencies <= _ABSENT] = 0
    return frequencies / frequencies.sum()


def _check_possible(states: StateSets, frequencies: Floats, alphabet: Alphabet) -> None:
    if not frequencies.all():
        for members in alphabet.members(np.unique(states)):
            if not members @ frequencies:
                letters = " or ".join(compress(alphabet.letters, members))
                raise InputError(
                    f"the alignment has {letters}, whose frequency is given as 0, so its likelihood"
                    " is zero. Give a frequency above 0, or write +F to count them."
                )


def _categories(name: str, numbers: list[float]) -> tuple[Floats, Floats]:
    """Rates with a mean of one, and their weights."""
    count = int(name[1:] or 4)
    if not 1 <= count <= _MOST_CATEGORIES:
        raise InputError(f"+{name} must have from 1 to {_MOST_CATEGORIES} categories")
    if name[0] == "G":
        (shape,) = _needs(numbers, 1, f"+{name}{{0.5}}")
        if not 1e-3 <= shape <= 1e6:
            raise InputError("the gamma shape must be from 0.001 to 1000000")
        edges = gammaincinv(shape, np.linspace(0, 1, count + 1))
        return count * np.diff(gammainc(shape + 1, edges)), np.full(count, 1 / count)
    pairs = _needs(numbers, 2 * count, f"+{name}{{weight,rate,weight,rate,...}}")
    weights, rates = _shares(pairs[::2], "weights"), np.array(pairs[1::2])
    if not weights @ rates:
        raise InputError(f"+{name} gives no site a rate above 0")
    return rates / (weights @ rates), weights


def _rate_matrix(exchange: Floats, frequencies: Floats) -> Floats:
    matrix = np.zeros((len(frequencies), len(frequencies)))
    matrix[np.triu_indices_from(matrix, k=1)] = exchange / max(exchange.max(), 1)
    matrix = (matrix + matrix.T) * np.outer(frequencies > 0, frequencies)
    matrix -= np.diag(matrix.sum(axis=1))
    substitutions = -frequencies @ np.diag(matrix)
    if not substitutions > 0:
        raise InputError("its rates and frequencies allow no substitution")
    return matrix / substitutions


@cache
def bundled_matrices() -> dict[str, Path]:
    """Each file credits its authors."""
    paths = (Path(__file__).parent / "matrices").glob("*.paml")
    return {path.stem: path for path in sorted(paths, key=lambda path: path.stem.lower())}


def read_paml(path: Path) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The exchange rates, as the upper triangle row by row, and the frequencies.

    The file holds the lower triangle, then the frequencies, and then any remarks.
    """
    words = read_text(path, _MOST_PAML_BYTES).split()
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
