"""A self-checking Verilog bench, with vectors from the interpreter."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhw.compiler.interface.bus import PAGE_BYTES
from streamhw.compiler.interface.layout import ArrayLayout
from streamhw.packaging.examples import Example, as_bytes, settled_bits
from streamhw.rtl.shell.top import KernelSystem
from streamhw.util.errors import InputError
from streamhw.util.rendering import render

#: Before the first buffer and after the last: the widest word.
_MARGIN = 128


@dataclass(frozen=True)
class Placed:
    array: ArrayLayout
    offset: int
    size: int


@dataclass(frozen=True)
class Job:
    length: int
    parameters: list[Placed]
    inputs: list[Placed]
    results: list[Placed]
    #: The inputs, and the results that are not in registers.
    moved: list[Placed]


class Image:
    """The bytes between the buffers are noise, which must come through unchanged."""

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._pieces: list[NDArray[np.uint8]] = []
        self.size = 0
        self.pad(_MARGIN)

    def given(self, array: ArrayLayout, value: NDArray[Any]) -> Placed:
        data = as_bytes(value)
        return self._place(array, data, data, np.full_like(data, 0xFF))

    def awaited(self, array: ArrayLayout, value: NDArray[Any]) -> Placed:
        data = as_bytes(value)
        return self._place(array, ~data, data, settled_bits(value))

    def pad(self, size: int) -> None:
        noise = self._random.integers(256, size=size, dtype=np.uint8)
        self._add(noise, noise, np.full_like(noise, 0xFF))

    def as_hex(self) -> str:
        return np.concatenate(self._pieces).tobytes().hex("\n", 3)

    def _place(self, array: ArrayLayout, *columns: NDArray[np.uint8]) -> Placed:
        # Aligned to an element and no more, which is all that the hardware asks.
        self.pad(-self.size % array.element_bytes + array.element_bytes)
        placed = Placed(array, self.size, len(columns[0]))
        self._add(*columns)
        return placed

    def _add(self, *columns: NDArray[np.uint8]) -> None:
        self._pieces.append(np.stack(columns, axis=1))
        self.size += len(columns[0])


def bench_files(
    system: KernelSystem, examples: list[Example], timeout_cycles: int
) -> tuple[str, str]:
    """The bench and its vectors. It fails a design that is not done in `timeout_cycles` cycles."""
    image = Image()
    jobs = [_job(system, example, image) for example in examples]
    image.pad(_MARGIN)
    # The first buffer then crosses a page, and the address needs both its words.
    bus = system.interface.options
    base = (bus.address_bits > 32) << 32 | PAGE_BYTES - 2 * _MARGIN
    if bus.interface == "dma" and (base + image.size) >> bus.address_bits:
        raise InputError(
            f"{bus.address_bits} address bits cannot reach the {image.size:,} bytes of "
            "a few items: use more --address-bits"
        )
    interface = system.interface
    used = [interface.control, *interface.carriers.values()]
    values = {
        "system": system,
        "buses": [bus for bus in interface.buses if bus in used],
        "idle": {
            port.name
            for bus in interface.buses
            for port in bus.signals.values()
            if bus not in used and not port.is_output
        },
        "carriers": {label: bus.name for label, bus in interface.carriers.items()},
        "jobs": jobs,
        "size": image.size,
        "base": base,
        "timeout_cycles": timeout_cycles,
    }
    vectors = render(__package__, "vectors.hex", top=system.top, lines=image.as_hex())
    return render(__package__, "bench.v", **values), vectors


def _job(system: KernelSystem, example: Example, image: Image) -> Job:
    layout = system.interface.layout
    inputs, parameters = (
        [image.given(array, example.arguments[array.name]) for array in arrays]
        for arrays in (layout.inputs, layout.parameters)
    )
    results = [
        image.awaited(array, np.moveaxis(value, result.axis, 0) if result.axis else value)
        for array, result, value in zip(
            layout.results, system.plan.graph.results, example.results, strict=True
        )
    ]
    outputs = [each for each in results if each.array in layout.outputs]
    return Job(example.length, parameters, inputs, results, inputs + outputs)
