"""A kernel's arguments and results as bytes: row-major and little-endian, as NumPy holds them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamhw.compiler.schedule.plan import Plan
from streamhw.ir.nodes import LENGTH
from streamhw.operators.scalars import BOOL, IntType, ScalarType, scalar_type
from streamhw.util.names import identifier

#: A result that is no stream, and no larger than this, needs no port or buffer of its own.
MOST_REGISTER_BYTES = 64


@dataclass(frozen=True)
class ArrayLayout:
    """An argument or result in memory, and the names of its registers."""

    name: str
    #: Its name in ports and registers. No two differ in case alone.
    label: str
    dtype: np.dtype[Any]
    #: Of one item, if it is a stream.
    shape: tuple[int, ...]
    is_stream: bool

    @property
    def window(self) -> str:
        """The register of a parameter."""
        return f"param_{self.label}"

    @property
    def address_register(self) -> str:
        return f"{self.label}_address"

    @property
    def capacity_register(self) -> str:
        return f"{self.label}_capacity"

    @property
    def bytes_register(self) -> str:
        return f"{self.label}_bytes"

    @property
    def item_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)

    @property
    def stored_type(self) -> ScalarType:
        """Of one element in memory: a complex number is two, and a boolean fills a byte."""
        type_ = scalar_type(self.dtype)
        return IntType(8, signed=False) if type_ == BOOL else type_

    @property
    def element_bytes(self) -> int:
        return self.stored_type.width // 8

    @property
    def elements(self) -> int:
        return self.item_bytes // self.element_bytes


@dataclass(frozen=True)
class ResultLayout(ArrayLayout):
    @property
    def in_registers(self) -> bool:
        return not self.is_stream and self.item_bytes <= MOST_REGISTER_BYTES


@dataclass(frozen=True)
class Layout:
    """The arrays of a kernel. Arguments that it never reads have no place among them."""

    inputs: tuple[ArrayLayout, ...] = ()
    parameters: tuple[ArrayLayout, ...] = ()
    results: tuple[ResultLayout, ...] = ()
    #: A result has at most this many items more than the job.
    overhang: int = 0
    #: The core must be told the number of items before it sees them.
    needs_length: bool = False

    @property
    def outputs(self) -> tuple[ResultLayout, ...]:
        return tuple(result for result in self.results if not result.in_registers)

    @property
    def moved(self) -> tuple[ArrayLayout, ...]:
        """The arrays that travel on a data bus."""
        return (*self.inputs, *self.outputs)

    @staticmethod
    def of(plan: Plan) -> "Layout":
        graph = plan.graph
        results = tuple(
            ResultLayout(f"result{k}", f"result{k}", each.dtype, each.shape, each.mask is not None)
            for k, each in enumerate(graph.results)
        )
        read = {node.name for node in plan.main.inputs}
        read |= {region.bank.of if region.bank else region.name for region in plan.parameters}
        taken = {result.label for result in results} | {"param"}
        arguments = [
            ArrayLayout(
                port.name, _new_label(port.name, taken), port.dtype, port.shape, port.is_stream
            )
            for port in graph.ports
            if port.name in read
        ]
        return Layout(
            inputs=tuple(each for each in arguments if each.is_stream),
            parameters=tuple(each for each in arguments if not each.is_stream),
            results=results,
            overhang=graph.overhang,
            needs_length=LENGTH in read or not plan.main.inputs,
        )


def _new_label(name: str, taken: set[str]) -> str:
    label, number = identifier(name), 1
    while label.lower() in taken:
        number += 1
        label = f"{identifier(name)}{number}"
    taken.add(label.lower())
    return label
