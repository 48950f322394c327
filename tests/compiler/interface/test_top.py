import json
import re
from dataclasses import asdict, replace

import pytest

from streamhw import Chain, InputError
from streamhw.api.design import Design, predictable_of
from streamhw.compiler.interface.bus import BusOptions, TopPort
from streamhw.compiler.interface.top import kernel_interface
from streamhw.packaging.manifest import interface_of
from streamhw.rtl.predictable.schedule import TileOptions
from streamhw.sim.system import SystemSimulator
from tests.rtl.core.kernels import products
from tests.rtl.shell.kernels import scaled

SYSTEMS = {
    "dma": lambda: Design(products).system(BusOptions("dma", 64, address_bits=40, masters=2)),
    "stream": lambda: Design(products).system(BusOptions("stream", 8)),
    "predictable": lambda: predictable_of(Design(scaled), BusOptions(), TileOptions()).system,
    "chain": lambda: Chain([scaled], tile=8, slots=2)._design.system(BusOptions(address_bits=32)),
}


@pytest.fixture(scope="module", params=SYSTEMS)
def system(request):
    return SYSTEMS[request.param]()


@pytest.mark.slow
def test_the_verilog_has_exactly_the_interfaces_ports(system):
    module = re.search(rf"^module {system.top}\(.*?^endmodule", system.verilog, re.M | re.S)[0]
    declared = re.findall(r"^ *(input|output) (?:\[(\d+):0\] )?(\S+) ?;", module, re.M)
    found = [TopPort(name, int(top or 0) + 1, way == "output") for way, top, name in declared]
    assert sorted(found, key=repr) == sorted(system.interface.ports, key=repr)


def test_a_manifest_gives_the_interface_back(system):
    interface = system.interface
    stored = {
        "top": interface.top,
        "bus": asdict(interface.options),
        "ports": list(map(asdict, interface.ports)),
        "system": system.description,
    }
    found = interface_of(json.loads(json.dumps(stored)))
    assert replace(found, registers=interface.registers, layout=interface.layout) == interface
    assert replace(found.layout, needs_length=interface.layout.needs_length) == interface.layout
    assert found.registers.as_json() == interface.registers.as_json()
    assert [each.access for each in found.registers] == [e.access for e in interface.registers]


def test_arrays_take_turns_on_the_masters_and_have_a_stream_each():
    plan = Design(products).plan
    dma, stream = (kernel_interface(plan, BusOptions(way, masters=2)) for way in ("dma", "stream"))
    inputs = [each.label for each in dma.layout.inputs]
    assert [dma.carriers[label].name for label in inputs[:2]] == ["m_axi_gmem0", "m_axi_gmem1"]
    assert dma.carriers["result0"].name == "m_axi_gmem0"
    assert list(stream.carriers.values()) == list(stream.streams)
    assert [stream.carriers[label].name for label in inputs] == [f"s_axis_{x}" for x in inputs]


@pytest.mark.slow
def test_a_simulator_refuses_verilog_with_another_interface():
    design = Design(scaled)
    wider = kernel_interface(design.plan, BusOptions(width=64))
    with pytest.raises(InputError, match="scaled_dma has no 64-bit port m_axi_gmem_wdata"):
        SystemSimulator(design.system().for_simulation, wider)


def test_the_shell_of_a_predictable_design_passes_each_other_master_through():
    interface = predictable_of(Design(scaled), BusOptions(), TileOptions(others=3)).system.interface
    assert [(entry.name, exit_.name) for entry, exit_ in interface.passages] == [
        (f"s_axi_other{k}", f"m_axi_other{k}") for k in range(3)
    ]


def test_the_signature_tells_buses_and_contents_apart():
    plan = Design(scaled).plan
    signatures = [
        kernel_interface(plan, BusOptions(burst=burst)).signed(core).registers["signature"].reset
        for burst, core in ((16, "a"), (16, "b"), (8, "a"), (16, "a"))
    ]
    assert len(set(signatures)) == 3
    assert signatures[0] == signatures[-1]
