"""The chain as its user sees it: named buffers, and lists of calls over them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from streamhw.api.chain_calls import Buffer, Call, DatalessLister, Lister, missing
from streamhw.api.design import ChainDesign, Design
from streamhw.compiler.chains.graph import KernelSet
from streamhw.compiler.chains.program import Usage
from streamhw.devices import board_for
from streamhw.estimate.point import Point
from streamhw.estimate.time import ChainJob, Time, time_of
from streamhw.frontend import Kernel
from streamhw.frontend.arguments import ArgumentCheck
from streamhw.util import hooks
from streamhw.util.errors import InputError
from streamhw.util.files import write_own_files
from streamhw.util.progress import log

if TYPE_CHECKING:
    from streamhw.api.chain_backends import NativeBoard, SimulatedBoard

BACKENDS = ("simulation", "cpu")
_MOST_KERNELS, _MOST_SLOTS = 32, 4096


@dataclass(frozen=True)
class Link:
    """Stands for a kernel in a chain, and gives it less than the others get.

    `slots` is how many of its results of one kind the scratchpad holds at once. With `narrowing`,
    it has as few as that fraction of the chain's FCAs, which suits a kernel that is seldom called.
    """

    kernel: Kernel
    slots: int | None = None
    narrowing: int = 1


class Chain:
    """Several kernels around one scratchpad, built once, to run any list of calls to them.

    `chain[name]` is a buffer in the board's memory. `fcas` is the items that each kernel takes at
    once, `tile` the most items of a buffer that are on chip, and `slots` how many such tiles of one
    kind. `packed={np.uint8: 4}` keeps 4 bits of each value in that dtype's buffers. The other
    options are those of `streamhw.build`. With `backend="cpu"`, lists run as native code.
    """

    def __init__(
        self,
        kernels: Sequence[Kernel | Link],
        fcas: int | None = None,
        fold: int | Literal["auto"] | None = None,
        device: str | PathLike[str] | None = None,
        *,
        tile: int | None = None,
        slots: int = 16,
        packed: Mapping[DTypeLike, int] | None = None,
        bus_bits: int | None = None,
        backend: str = "simulation",
        **options: Any,
    ) -> None:
        if backend not in BACKENDS:
            raise InputError(f"backend is {backend!r}, but must be {' or '.join(BACKENDS)}")
        links = as_links(kernels)
        self._backend = backend
        self._buffers: dict[str, Buffer] = {}
        kernel_set = kernel_set_of(links, slots, packed or {})
        self._kernels = {
            link.kernel: (number, ArgumentCheck(link.kernel, member.graph))
            for number, (link, member) in enumerate(zip(links, kernel_set.members, strict=True))
        }
        options |= {"fcas": fcas, "fold": fold, "device": device}
        self._design = design = ChainDesign(kernel_set, tile, bus_bits, [*self._kernels], **options)
        if backend == "simulation" and not design.point.fits:
            log.warning("By the model, this chain does not fit %s.", design.device.name)

    def __setitem__(self, name: str, array: NDArray[Any]) -> None:
        if not isinstance(name, str) or not isinstance(array, np.ndarray | np.generic):
            raise InputError("a buffer is a NumPy array under a string: chain['x'] = np.zeros(9)")
        bits = self._design.kernel_set.packed.get(array.dtype.name)
        if bits and array.size and array.max() >> bits:
            raise InputError(
                f"{name!r} holds {array.max()}, but the chain packs {array.dtype} into {bits} bits"
            )
        self._buffers[name] = Buffer.of(np.array(array))

    def __getitem__(self, name: str) -> Any:
        if name not in self._buffers:
            raise InputError(missing(name))
        return self._buffers[name].array.copy()[()]

    def __delitem__(self, name: str) -> None:
        if self._buffers.pop(name, None) is None:
            raise InputError(missing(name))

    def __contains__(self, name: object) -> bool:
        return name in self._buffers

    def run(self, calls: Iterable[Call], keep: Iterable[str] | None = None) -> None:
        """Runs the calls as if one after another, and keeps the results that `keep` names.

        By default those are the results that no later call takes as a stream. The others never
        leave the chip, and their names have no buffer afterwards.
        """
        kernel_set = self._design.kernel_set
        listed = Lister(kernel_set, self._kernels, self._buffers).listed(calls, keep)
        run = partial(self._board.run, listed.commands, listed.inputs, listed.params)
        watcher, is_simulated = hooks.current, self._backend == "simulation"
        kept = (
            watcher.chain_job(kernel_set, listed.commands, run, is_simulated) if watcher else run()
        )
        for name, value in listed.written.items():
            self._buffers.pop(name, None)
            if value in kept:
                self._buffers[name] = kept[value]

    @property
    def usage(self) -> Usage:
        """Running totals, counted in simulation."""
        return self._board.usage

    @property
    def fcas(self) -> int:
        return self._design.lanes

    @property
    def fold(self) -> int:
        return self._design.plan.fold

    @property
    def tile(self) -> int:
        return self._design.plan.rows * self._design.lanes

    @property
    def top(self) -> str:
        """The name of the top module in `verilog`."""
        return self._design.rtl.top

    @property
    def verilog(self) -> str:
        return self._design.rtl.verilog

    @property
    def device(self) -> str:
        return self._design.device.name

    @property
    def mhz(self) -> float:
        """The modelled clock."""
        return self._design.point.mhz

    @property
    def shares(self) -> dict[str, float]:
        """The modelled share of the device's "lut", "ff", "dsp" and "bram"."""
        return dict(self._design.point.shares)

    @cached_property
    def estimate(self) -> dict[str, Any]:
        """As `streamhw estimate --json`: for one call of each kernel on a million items."""
        with hooks.unwatched():
            return self._design.estimate().as_json() | {"source": "modelled"}

    def predict(
        self,
        calls: Iterable[Call],
        keep: Iterable[str] | None = None,
        *,
        items: int | None = None,
        send: Iterable[str] = (),
        fetch: Iterable[str] = (),
        board: str | PathLike[str] | None = None,
    ) -> Time:
        """The modelled time of `run(calls, keep)`, with no simulation and no data.

        A stream that has no buffer has `items` items, and a `Param` may be left out. Buffers stay
        on the board, but for the inputs that `send` names and the kept results that `fetch` does.
        """
        if items is not None and not (isinstance(items, int | np.integer) and items >= 0):
            raise InputError(f"items is {items!r}, but must be a whole number")
        lister = DatalessLister(self._design.kernel_set, self._kernels, dict(self._buffers))
        lister.items = None if items is None else int(items)
        listed = lister.listed(calls, keep)
        inputs = {name: value for value, name in enumerate(listed.read)}
        kept = {name: v for name, v in listed.written.items() if v in listed.commands.keep}
        sent = _values(send, inputs, "send names {!r}, which the list does not read from memory")
        fetched = _values(fetch, kept, "fetch names {!r}, which the list does not keep")
        job = ChainJob(listed.commands, sent, fetched)
        return time_of(self._design.point, job, board_for(self._design.device, board))

    def fastest(self, seconds: Callable[["Chain"], float]) -> "Chain":
        """A new, empty chain like this one, with the FCA count whose `seconds(chain)` is least.

        It tries the most FCAs within the planning margins, and halves them while that is faster.
        If no count is within them it has one FCA, and only then does fold="auto" fold it.
        """

        def at(point: Point) -> Chain:
            other = copy(self)
            for name in ("_board", "estimate"):
                vars(other).pop(name, None)
            other._design = self._design.varied(fcas=point.fcas, fold=point.fold)
            other._buffers = {}
            return other

        design = self._design
        return at(design.search.shrunk(lambda point: -seconds(at(point)), design.options.fold))

    def save(self, directory: str | PathLike[str]) -> list[Path]:
        """Writes the Verilog, and our models of any vendor primitives in it."""
        rtl = self._design.rtl
        texts = {f"{rtl.top}.v": rtl.verilog, f"{rtl.top}_models.v": rtl.models}
        files = {Path(directory, name): text for name, text in texts.items() if text}
        obsolete = [Path(directory, name) for name in texts]
        write_own_files(files, obsolete)
        return list(files)

    def __repr__(self) -> str:
        names = ", ".join(kernel.name for kernel in self._kernels)
        return f"<chain of {names}: {self.fcas} FCAs, for {self._design.device.name}>"

    @cached_property
    def _board(self) -> "SimulatedBoard | NativeBoard":
        if self._backend == "cpu":
            from streamhw.api.chain_backends import NativeBoard

            return NativeBoard(self._design)
        from streamhw.api.chain_backends import SimulatedBoard

        return SimulatedBoard(self._design)


def _values(names: Iterable[str], known: Mapping[str, int], refusal: str) -> tuple[int, ...]:
    names = [names] if isinstance(names, str) else list(names)
    if unknown := [name for name in names if name not in known]:
        raise InputError(refusal.format(unknown[0]))
    return tuple({known[name] for name in names})


def as_links(kernels: Sequence[Kernel | Link]) -> list[Link]:
    if not isinstance(kernels, list | tuple) or not 1 <= len(kernels) <= _MOST_KERNELS:
        raise InputError(f"a chain takes a list of 1 to {_MOST_KERNELS} kernels")
    links = [each if isinstance(each, Link) else Link(each) for each in kernels]
    if len({id(link.kernel) for link in links}) < len(links):
        raise InputError("name each kernel once: a list may call it as often as it likes")
    return links


def kernel_set_of(links: Sequence[Link], slots: int, packed: Mapping[DTypeLike, int]) -> KernelSet:
    graphs = tuple(Design(link.kernel).traced for link in links)
    defaults = []
    for link in links:
        if type(link.narrowing) is not int or link.narrowing < 1:
            raise InputError(f"narrowing is {link.narrowing!r}, but must be a whole number from 1")
        own = Design(link.kernel).options
        defaults.append(
            {
                "slots": _checked_slots(slots if link.slots is None else link.slots),
                "narrowing": link.narrowing,
                "format": own.format and str(own.format),
                "flush_subnormals": own.flush_subnormals,
            }
        )
    widths = {np.dtype(dtype): bits for dtype, bits in packed.items()}
    for dtype, bits in widths.items():
        if dtype.kind != "u" or type(bits) is not int or not 1 <= bits <= 8 * dtype.itemsize:
            raise InputError(
                f"{dtype} cannot be packed into {bits!r} bits: it takes unsigned dtypes"
            )
    by_name = {dtype.name: bits for dtype, bits in widths.items()}
    return KernelSet(graphs, tuple(defaults), _checked_slots(slots), by_name)


def _checked_slots(slots: int) -> int:
    if type(slots) is not int or not 2 <= slots <= _MOST_SLOTS or slots.bit_count() != 1:
        raise InputError(f"slots is {slots!r}, but must be a power of two from 2 to {_MOST_SLOTS}")
    return slots
