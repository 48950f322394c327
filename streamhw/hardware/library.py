"""Each distinct module of a design, generated once however often it is used."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from amaranth.hdl import ClockSignal, Const, Instance, Module, Signal, Value
from amaranth.lib.wiring import Component

from streamhw.operators.base import Operator
from streamhw.verilog import rtlil_to_verilog, to_rtlil

#: Shallower operators gain more from being optimised together with their neighbours.
_LEAST_KEPT_LATENCY = 4


@dataclass(frozen=True)
class Definition:
    name: str
    component: Component
    #: Synthesis maps it alone: once for all instances, whose registers it then cannot merge.
    is_kept: bool
    #: Gives another component like it.
    make: Callable[[], Component]


class Library:
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._definitions: dict[tuple[str, Hashable], Definition] = {}
        self._operators: dict[str, Operator] = {}

    def define(
        self, kind: str, make: Callable[[], Component], key: Hashable = (), keep: bool = False
    ) -> Definition:
        """The module of this kind for `key`, which must hold all that `make` depends on."""
        if (kind, key) not in self._definitions:
            number = sum(other == kind for other, _ in self._definitions)
            # As `k_final_fca` it would be the `fca` of a kernel `k_final` too.
            word = kind.replace("_", "")
            name = f"{self._prefix}_{word}{f'_{number}' if number else ''}"
            self._definitions[kind, key] = Definition(name, make(), keep, make)
        return self._definitions[kind, key]

    def operate(
        self,
        m: Module,
        operator: Operator,
        operands: Sequence[Value],
        name: str | None = None,
        source: str = "",
    ) -> Signal:
        """Adds an instance of the operator to `m`, and returns its result."""
        result = Signal(operator.signature.result.width, name=f"{name or 'operator'}_y")
        named = dict(zip("abc", operands, strict=False))
        instance = self._instance(operator, named, result, source)
        if name:
            m.submodules[name] = instance
        else:
            m.submodules += instance
        return result

    def _instance(
        self, operator: Operator, operands: Mapping[str, Value], result: Signal, source: str
    ) -> Any:
        # One operator may come at two depths: sinks and scans ask for it unpipelined.
        module = f"{self._prefix}_{operator.module_name}_l{operator.latency}"
        self._operators[module] = operator
        ports = {f"i_{port}": value for port, value in operands.items()}
        if operator.latency:
            ports |= {"i_clk": ClockSignal(), "i_rst": Const(0)}
        return Instance(module, **ports, o_y=result, **({"a_src": source} if source else {}))

    def combine(self, m: Module, operator: Operator, left: Value, right: Value) -> Signal:
        """As `operate`, with a register behind a combinational operator."""
        result = self.operate(m, operator, (left, right))
        if operator.latency:
            return result
        registered = Signal.like(result, reset_less=True)
        m.d.sync += registered.eq(result)
        return registered

    def verilog(self) -> str:
        # Elaborating the modules is what finds their operators.
        texts = [_rtlil(definition) for definition in self._definitions.values()]
        for name, operator in sorted(self._operators.items()):
            texts.append(
                _rtlil(Definition(name, operator.create(), _is_kept(operator), operator.create))
            )
        return rtlil_to_verilog("".join(texts))


def _is_kept(operator: Operator) -> bool:
    # Yosys 0.71 can lose a product when it merges an iCE40 DSP with the adder that follows.
    has_ice40_dsp = operator.target.family == "ice40" and operator.cost.dsp > 0
    return operator.latency >= _LEAST_KEPT_LATENCY or has_ice40_dsp


def _rtlil(definition: Definition) -> str:
    attribute = 'attribute \\keep_hierarchy "yes"\n' if definition.is_kept else ""
    return attribute + to_rtlil({definition.name: definition.component})
