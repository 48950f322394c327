"""A design's modules, each generated once, and the structural Verilog that joins them."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from amaranth.hdl import ClockSignal, Const, Instance, Module, Signal, Value
from amaranth.lib.wiring import Component, In, Out

from streamhw.compiler.schedule.datapath import MOST_LOADS
from streamhw.operators.base import PORTS, Operator
from streamhw.rtl.blocks import delayed
from streamhw.rtl.verilog import KEEP_HIERARCHY, rtlil_to_verilog, to_rtlil

#: Shallower operators gain more from being optimised together with their neighbours.
_LEAST_KEPT_LATENCY = 4
Run = tuple[str | int, int, int]


@dataclass(frozen=True)
class Definition:
    """A module, which may have many instances."""

    name: str
    component: Component
    #: Synthesis maps it alone: once for all instances, whose registers it then cannot merge.
    is_kept: bool
    #: Gives another component like it.
    make: Callable[[], Component]


class Relay(Component):
    """A register in a module of its own, so that synthesis cannot merge it with its copies."""

    def __init__(self, width: int) -> None:
        super().__init__({"d": In(width), "q": Out(width)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.d.comb += self.q.eq(delayed(m, self.d))
        return m


class Library:
    """A design's modules and operators, each defined once."""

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

    def relay(self, width: int) -> Definition:
        return self.define("relay", lambda: Relay(width), key=width, keep=True)

    def relayed(self, m: Module, value: Value) -> Signal:
        """`value` a cycle later, from a register that nothing else shares."""
        copy = Signal(len(value), name="relayed")
        m.submodules += self.instance(self.relay(len(value)), {"d": value}, {"q": copy})
        return copy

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
        named = dict(zip(PORTS, operands, strict=False))
        instance = self._instance(operator, named, result, source)
        if name:
            m.submodules[name] = instance
        else:
            m.submodules += instance
        return result

    def instance(
        self, definition: Definition, inputs: Mapping[str, Value], outputs: Mapping[str, Signal]
    ) -> Any:
        """Of a module that needs no reset."""
        ports = {f"i_{name}": each for name, each in inputs.items()}
        ports |= {f"o_{name}": each for name, each in outputs.items()}
        if not getattr(definition.component, "is_combinational", False):
            ports = {"i_clk": ClockSignal(), "i_rst": Const(0), **ports}
        return Instance(definition.name, **ports)

    def _instance(
        self, operator: Operator, operands: Mapping[str, Value], result: Signal, source: str
    ) -> Any:
        # One operator may come at two depths: accumulators and scans ask for it unpipelined.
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
        # Elaborating the modules is what finds their operators and relays.
        texts: list[str] = []
        while found := list(self._definitions.values())[len(texts) :]:
            texts += [_rtlil(each.name, each.component, each.is_kept) for each in found]
        for name, operator in sorted(self._operators.items()):
            texts.append(_rtlil(name, operator.create(), _is_kept(operator)))
        return rtlil_to_verilog("".join(texts))


class CopiedRegister:
    """`value` a cycle later, in as many copies as its readers need."""

    def __init__(self, m: Module, library: Library, value: Value) -> None:
        self._m, self._library, self._value = m, library, value
        self._copy, self._loads = delayed(m, value), 0

    def driving(self, bits: int) -> Value:
        if self._loads and self._loads + bits > MOST_LOADS:
            self._copy, self._loads = self._library.relayed(self._m, self._value), 0
        self._loads += bits
        return self._copy


def _is_kept(operator: Operator) -> bool:
    # Yosys 0.71 can lose a product when it merges an iCE40 DSP with the adder that follows.
    has_ice40_dsp = operator.target.family == "ice40" and operator.cost.dsp > 0
    return operator.latency >= _LEAST_KEPT_LATENCY or has_ice40_dsp


def _rtlil(name: str, component: Component, is_kept: bool) -> str:
    return KEEP_HIERARCHY * is_kept + to_rtlil({name: component})


@dataclass(frozen=True)
class Net:
    """A Verilog expression. Joined nets can be cut only into the nets that they were made of."""

    text: str
    width: int
    #: Unless it is a whole wire: each run's wire or constant, offset and width, lowest first.
    runs: tuple[Run, ...] = ()
    #: If it was joined: each of those nets, by its offset.
    members: Mapping[int, "Net"] = field(default_factory=dict, compare=False, repr=False)

    @property
    def bits(self) -> tuple[Run, ...]:
        return self.runs or ((self.text, 0, self.width),)

    def part(self, offset: int, width: int = 1) -> "Net":
        if width == self.width:
            return self
        if self.members:
            assert self.members[offset].width == width, f"{self.text} cannot be cut there"
            return self.members[offset]
        bits = f"{offset + width - 1}:{offset}" if width > 1 else str(offset)
        return Net(f"{self.text}[{bits}]", width, ((self.text, offset, width),))


def literal(value: int, width: int = 1) -> Net:
    return Net(f"{width}'h{value:x}", width, ((value, 0, width),))


def joined(nets: Iterable[Net]) -> Net:
    """The first net is the least significant."""
    parts = list(nets)
    if len(parts) == 1:
        return parts[0]
    texts = [part.text for part in reversed(parts)]
    rows = (", ".join(texts[start : start + 4]) for start in range(0, len(texts), 4))
    runs = tuple(run for part in parts for run in part.bits)
    *offsets, width = 0, *accumulate(part.width for part in parts)
    members = dict(zip(offsets, parts, strict=True))
    return Net("{" + ",\n      ".join(rows) + "}", width, runs, members)


def resized(net: Net, width: int) -> Net:
    return (
        net.part(0, width) if width <= net.width else joined([net, literal(0, width - net.width)])
    )


@dataclass
class ModuleInstance:
    """`instance[port]` is the wire on an output, and `instance[port] = net` drives an input."""

    definition: Definition
    name: str
    ports: dict[str, tuple[bool, int]]
    inputs: dict[str, Net] = field(default_factory=dict)

    def __getitem__(self, port: str) -> Net:
        is_output, width = self.ports[port]
        assert is_output, f"{self.name}.{port} is an input"
        return Net(f"{self.name}_{port}", width)

    def __setitem__(self, port: str, net: Net) -> None:
        assert self.ports[port] == (False, net.width), f"{self.name}.{port} cannot take {net}"
        self.inputs[port] = net

    def connect(self, nets: dict[str, Net]) -> None:
        for port, net in nets.items():
            self[port] = net

    def outputs(self) -> dict[str, Net]:
        return {port: self[port] for port, (is_output, _) in self.ports.items() if is_output}


class StructuralModule:
    """A Verilog module that holds nothing but instances and the wires between them.

    The top level is written this way because its ports grow with the number of FCAs. Amaranth
    handles each bit of them separately, and refuses signals of more than 65,536 bits.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._ports: list[str] = []
        self.instances: list[ModuleInstance] = []
        self.outputs: dict[str, Net] = {}
        self._ports_of: dict[str, dict[str, tuple[bool, int]]] = {}
        self._clock = self.input("clk")

    def input(self, name: str, width: int = 1) -> Net:
        net = Net(name, width)
        self._ports.append(f"input {_declared(net)}")
        return net

    def output(self, name: str, net: Net) -> None:
        self._ports.append(f"output {_declared(Net(name, net.width))}")
        self.outputs[name] = net

    def place(self, definition: Definition, name: str, reset: Net | None) -> ModuleInstance:
        """With no `reset`, the module must have no registers."""
        if definition.name not in self._ports_of:
            component = definition.component
            self._ports_of[definition.name] = {
                "__".join(map(str, path)): (member.flow == Out, len(signal))
                for path, member, signal in component.signature.flatten(component)
            }
        instance = ModuleInstance(definition, name, self._ports_of[definition.name])
        if reset:
            instance.inputs |= {"clk": self._clock, "rst": reset}
        self.instances.append(instance)
        return instance

    def verilog(self) -> str:
        lines = [f"module {self._name} (", ",\n".join(f"  {port}" for port in self._ports), ");"]
        for instance in self.instances:
            lines += [f"  {_declared(net)};" for net in instance.outputs().values()]
        for instance in self.instances:
            nets = instance.inputs | instance.outputs()
            open_ports = instance.ports.keys() - nets.keys()
            assert not open_ports, f"{instance.name} has open ports: {open_ports}"
            connections = ",\n".join(f"    .{port}({net.text})" for port, net in nets.items())
            lines += ["", f"  {instance.definition.name} {instance.name} (", connections, "  );"]
        assignments = (f"  assign {name} = {net.text};" for name, net in self.outputs.items())
        return "\n".join([*lines, "", *assignments, "endmodule", ""])


def _declared(net: Net) -> str:
    return f"wire [{net.width - 1}:0] {net.text}" if net.width > 1 else f"wire {net.text}"
