"""The hardware, built once, that any number of trees and partitions share."""

from collections import Counter
from os import PathLike
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from streamhw import Backend, Call, Chain, Usage
from streamhw.designs.tree_join import HEADROOM
from streamhw.phylo.engine.kernels import DEVICE, PACKED, SLOTS, kernels_for
from streamhw.phylo.engine.partition import Partition
from streamhw.phylo.engine.traversal import WAYS_OF_KEEPING, Traversal
from streamhw.util.errors import InputError
from streamhw.util.wording import counted


class TreeEngine:
    """A chain that computes trees' likelihoods. An FCA works on one site at one rate.

    `keep` is which nodes stay in the board's memory between results: "all", "reused" or "none".
    The other keywords are those of `streamhw.Chain`.

    >>> import numpy as np
    >>> from streamhw.phylo import TreeEngine
    >>> pair = TreeEngine(backend="cpu").partition(patterns=1, categories=1)
    >>> pair.set_tip(0, [0b0001])
    >>> pair.set_tip(1, [0b0011])
    >>> found = pair.log_likelihood(0, [0.25] * 4, [1], other=1, matrices=np.eye(4)[None])
    >>> round(float(np.exp(found.total)), 4)
    0.25
    """

    def __init__(
        self,
        states: int = 4,
        backend: str | Backend = "simulation",
        keep: str = "all",
        *,
        fcas: int | None = None,
        fold: int | Literal["auto"] | None = None,
        device: str | PathLike[str] | None = None,
        mhz: float | None = None,
        format: Any = None,
        flush_subnormals: bool | None = None,
        primitives: bool | None = None,
        dsps_per_multiplier: int | None = None,
        stages: int | None = None,
        tile: int | None = None,
        slots: int | None = None,
        bus_bits: int | None = None,
    ) -> None:
        if format:
            raise InputError("the tree engine rescales float32's bits, so it takes no --format")
        self.states = states
        self._kernels = kernels_for(states)
        self.chain = Chain(
            self._kernels.links,
            fcas,
            fold,
            DEVICE if device is None else device,
            tile=tile,
            slots=SLOTS if slots is None else slots,
            packed=PACKED,
            bus_bits=bus_bits,
            backend=backend,
            mhz=mhz,
            flush_subnormals=flush_subnormals,
            primitives=primitives,
            dsps_per_multiplier=dsps_per_multiplier,
            stages=stages,
        )
        #: How often each kind of list has run.
        self.work: Counter[Traversal] = Counter()
        self._backend = backend
        self._keep = keep

    @property
    def usage(self) -> Usage:
        return self.chain.usage

    def partition(self, patterns: int, categories: int, keep: str | None = None) -> Partition:
        keep = keep or self._keep
        if keep not in WAYS_OF_KEEPING:
            raise InputError(f"keep is {keep!r}, but must be one of {', '.join(WAYS_OF_KEEPING)}")
        if patterns < 1 or categories < 1:
            raise InputError("a partition has at least one site pattern and one rate category")
        shape = categories, patterns, self.states
        return Partition(self.chain, self._kernels, self.work, shape, keep)

    def plf(self, *arguments: NDArray[np.float32]) -> NDArray[np.float64]:
        """One node, called like `designs.plf.plf`. In float64, which undoes the rescaling."""
        left, right, p_left, p_right = arguments
        calls, results = [], [f"product {rate}" for rate in range(len(p_left))]
        for rate, result in enumerate(results):
            given: dict[str, Any] = {"p_left": p_left[rate], "p_right": p_right[rate]}
            for side, node in (("left", left), ("right", right)):
                self.chain[f"{side} {rate}"] = np.pad(node[:, rate], [(0, 0), (0, 1)])
                given |= {side: f"{side} {rate}", f"{side}_tip": None}
            calls.append(Call(self._kernels.join, result, **given))
        self.chain.run(calls)
        items = np.stack([self.chain[result] for result in results], axis=1).astype(np.float64)
        return np.ldexp(items[..., :-1], items[..., -1:].astype(int) + HEADROOM)

    def describe(self) -> str:
        name = f"{self.states}-state tree engine"
        if self._backend == "cpu":
            return f"{name}, as native code"
        return f"{name}, {counted(self.chain.fcas, 'FCA')}, fold {self.chain.fold}"
