"""A graph's arguments, results and refusals as JSON, by which a driver checks and shapes calls."""

import builtins
from typing import Any

import numpy as np

from streamhw.compiler.interface.registers import RegisterMap
from streamhw.ir.graph import Check, FixedPort, Graph, LengthRule, LengthTest
from streamhw.ir.interpret import describe_fixed, failure
from streamhw.runtime.calls import FORMAT, VERSION, Prototype


class GraphPrototype(Prototype):
    """With the graph at hand, a refusal has the kernel's own class, and its line's whole path."""

    def __init__(self, graph: Graph, description: dict[str, Any]) -> None:
        super().__init__(description)
        self.graph = graph

    def failure(self, among: str, number: int) -> Exception:
        return failure(getattr(self.graph, among)[number])


def describe_control(name: str, interface: str, registers: RegisterMap) -> dict[str, Any]:
    """What the driver needs to run jobs of any kind."""
    return {
        "format": FORMAT,
        "version": VERSION,
        "kernel": name,
        "interface": interface,
        "registers": registers.as_json(),
    }


def describe_kernel(graph: Graph) -> dict[str, Any]:
    """Each argument is labelled with its name, and no result lies in registers."""
    return {
        "kernel": graph.name,
        "arguments": [
            {
                "name": port.name,
                "label": port.name,
                "dtype": port.dtype.name,
                "shape": list(port.shape),
                "is_stream": port.is_stream,
                **({"fixed": describe_fixed(port)} if isinstance(port, FixedPort) else {}),
            }
            for port in graph.ports
        ],
        "results": [
            {
                "label": f"result {number}",
                "dtype": result.dtype.name,
                "shape": list(result.shape),
                "is_stream": result.mask is not None,
                "in_registers": False,
                "flattened": result.flattened,
                "axis": result.axis,
                "updates": result.updates or None,
            }
            for number, result in enumerate(graph.results)
        ],
        "returns_tuple": graph.returns_tuple,
        "overhang": graph.overhang,
        "checks": [describe_failure(check) for check in graph.checks],
        "length_rules": [
            describe_failure(rule) | _test(rule.allows) for rule in graph.length_rules
        ],
    }


def describe_failure(reason: Check | LengthRule) -> dict[str, Any]:
    """Where there is no streamhw, an error of ours is known by its built-in bases."""
    bases = [base for base in reason.error.__mro__ if getattr(builtins, base.__name__, 0) is base]
    nearest = [b for b in bases if not any(o is not b and issubclass(o, b) for o in bases)]
    message = f"{reason.source.short}: {reason.message}" if reason.source else reason.message
    return {"raises": [base.__name__ for base in nearest], "message": message}


def _test(test: Any) -> dict[str, Any]:
    """The table is given by its steps, each with the times that it repeats."""
    assert isinstance(test, LengthTest)
    steps = np.diff(test.table, prepend=0)
    starts = np.flatnonzero(np.diff(steps, prepend=steps[0] + 1))
    return {
        "steps": steps[starts].tolist(),
        "repeats": np.diff(starts, append=len(steps)).tolist(),
        **{name: int(getattr(test, name)) for name in ("period", "rise", "low", "high")},
    }
