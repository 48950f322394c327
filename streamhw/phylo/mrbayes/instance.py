"""BEAGLE's calls as native/wire.c sends them, and an instance that answers them on the engine."""

import math
import struct
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, BinaryIO, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamhw import InputError
from streamhw.phylo.engine import Likelihood, TreeEngine

_CALL, _PAIR = struct.Struct("=Q32s"), struct.Struct("=ii")
_ALIGNMENT = 8
_ARRAYS = {ord("i"): np.int32, ord("d"): np.float64}

#: BEAGLE's codes for success, for having no implementation, and for a floating-point error.
SUCCESS, DECLINED, NOT_FINITE = 0, -7, -8

Ints = NDArray[np.int32]
Floats = NDArray[np.float64]

#: The numbers of states that the engine has designs for.
STATES = (4, 20)
LIKELIHOODS = ("CalculateRootLogLikelihoods", "CalculateEdgeLogLikelihoods")
#: The engine rescales every node and keeps the power with it, so these have nothing to do.
SCALING = ("ResetScaleFactors", "AccumulateScaleFactors", "RemoveScaleFactors")
OPERATION_FIELDS = 7


class BeagleReply(NamedTuple):
    status: int = SUCCESS
    values: ArrayLike = ()

    def encoded(self) -> bytes:
        values = np.asarray(self.values, np.float64)
        return _PAIR.pack(self.status, values.size) + values.tobytes()


def read_calls(stream: BinaryIO) -> Iterator[tuple[str, list[Any]]]:
    """Each function's name, less `beagle`, and its arguments: ints, arrays and None."""
    while len(header := stream.read(_CALL.size)) == _CALL.size:
        size, name = _CALL.unpack(header)
        body = stream.read(size)
        if len(body) < size:
            return
        yield name.rstrip(b"\0").decode(), list(_arguments(body))


def _arguments(body: bytes) -> Iterator[Any]:
    position = 0
    while position < len(body):
        kind, number = _PAIR.unpack_from(body, position)
        position += _PAIR.size
        if kind in _ARRAYS:
            array = np.frombuffer(body, _ARRAYS[kind], number, position)
            position += array.nbytes + -array.nbytes % _ALIGNMENT
            yield array
        else:
            yield number if kind == ord("n") else None


class Sizes(NamedTuple):
    """What beagleCreateInstance takes first."""

    tips: int
    partials: int
    compact: int
    states: int
    patterns: int
    eigens: int
    matrices: int
    categories: int
    scales: int


class Instance(Protocol):
    def call(self, function: str, *arguments: Any) -> BeagleReply | None:
        """None for a function that MrBayes does not wait for."""


class EngineInstance:
    """The host makes the transition matrices, in float64, and the engine does all the rest.

    The methods have BEAGLE's names and arguments.
    """

    def __init__(self, engine: TreeEngine, sizes: Sizes) -> None:
        self._states = sizes.states
        self._partition = engine.partition(sizes.patterns, sizes.categories)
        self._rates = np.ones(sizes.categories)
        self._eigens: dict[int, tuple[Floats, Floats, Floats]] = {}
        self._matrices: dict[int, Floats] = {}
        self._frequencies: dict[int, Floats] = {}
        self._weights: dict[int, Floats] = {}
        self._evaluate: Callable[..., Likelihood]
        self._sites: Floats | None = None
        self._wants_sites = False

    def call(self, function: str, *arguments: Any) -> BeagleReply | None:
        return None if function in SCALING else getattr(self, function)(*arguments)

    def SetTipStates(self, tip: int, states: Ints) -> None:
        any_state = (1 << self._states) - 1
        self._partition.set_tip(tip, np.where(states < self._states, 1 << states, any_state))

    def SetTipPartials(self, tip: int, partials: Floats) -> None:
        """MrBayes's are 0 or 1."""
        allowed = partials.reshape(-1, self._states) > 0
        self._partition.set_tip(tip, allowed @ (1 << np.arange(self._states)))

    def SetPatternWeights(self, weights: Floats) -> None:
        self._partition.set_weights(weights)

    def SetEigenDecomposition(
        self, index: int, vectors: Floats, inverse: Floats, values: Floats
    ) -> None:
        square = self._states, self._states
        self._eigens[index] = vectors.reshape(square), inverse.reshape(square), values

    def SetStateFrequencies(self, index: int, frequencies: Floats) -> None:
        self._frequencies[index] = frequencies

    def SetCategoryWeights(self, index: int, weights: Floats) -> None:
        self._weights[index] = weights

    def SetCategoryRates(self, rates: Floats) -> None:
        self._rates = rates

    def UpdateTransitionMatrices(
        self, eigen: int, indices: Ints, _first: None, _second: None, lengths: Floats, _count: int
    ) -> None:
        vectors, inverse, values = self._eigens[eigen]
        decays = np.exp(np.outer(lengths, self._rates)[..., None, None] * values)
        self._matrices.update(zip(indices.tolist(), (vectors * decays) @ inverse, strict=True))

    def UpdatePartials(self, operations: Ints, _count: int, _scale: int) -> None:
        matrices = self._matrices
        for operation in operations.reshape(-1, OPERATION_FIELDS).tolist():
            parent, _, _, left, p_left, right, p_right = operation
            self._partition.join(parent, left, matrices[p_left], right, matrices[p_right])

    def CalculateRootLogLikelihoods(
        self, roots: Ints, weights: Ints, frequencies: Ints, _scales: Ints, _count: int
    ) -> BeagleReply:
        return self._likelihood(roots, weights, frequencies)

    def CalculateEdgeLogLikelihoods(
        self,
        parents: Ints,
        children: Ints,
        matrices: Ints,
        _first: None,
        _second: None,
        weights: Ints,
        frequencies: Ints,
        _scales: Ints,
        _count: int,
    ) -> BeagleReply:
        edge = int(children[0]), self._matrices[matrices[0]]
        return self._likelihood(parents, weights, frequencies, *edge)

    def GetSiteLogLikelihoods(self) -> BeagleReply:
        """A model that asks once asks each time, so from now on they come with the total."""
        if not self._wants_sites:
            self._wants_sites = True
            self._sites = self._evaluate(per_site=True).sites
        assert self._sites is not None
        return BeagleReply(SUCCESS, self._sites)

    def FinalizeInstance(self) -> BeagleReply:
        self._partition.close()
        return BeagleReply()

    def _likelihood(self, nodes: Ints, weights: Ints, frequencies: Ints, *edge: Any) -> BeagleReply:
        if len(nodes) != 1:
            raise InputError("the tree engine takes no mixture of several rate matrices")
        prior = self._frequencies[frequencies[0]], self._weights[weights[0]]
        evaluate: Callable[..., Likelihood] = self._partition.log_likelihood
        self._evaluate = partial(evaluate, int(nodes[0]), *prior, *edge)
        total, self._sites = self._evaluate(per_site=self._wants_sites)
        return BeagleReply(SUCCESS if math.isfinite(total) else NOT_FINITE, [total])
