"""What a driver knows of a system, as JSON, and the single-file driver that holds it."""

import ast
import builtins
import inspect
import pprint
from importlib.resources import files
from typing import Any

import numpy as np

from streamhw.compiler.interface.top import Interface
from streamhw.compiler.schedule.plan import Plan
from streamhw.frontend.arguments import ArgumentCheck
from streamhw.ir.graph import Check, LengthRule, LengthTest, Port
from streamhw.runtime.calls import FORMAT, VERSION, as_declared
from streamhw.util.rendering import render


def describe(plan: Plan, interface: Interface, check: ArgumentCheck | None) -> dict[str, Any]:
    layout = interface.layout
    graph, call = plan.graph, check.kernel.signature if check else None
    labels = {each.name: each.label for each in (*layout.inputs, *layout.parameters)}
    return {
        "format": FORMAT,
        "version": VERSION,
        "kernel": graph.name,
        "interface": interface.options.interface,
        "arguments": [_argument(port, labels.get(port.name), check) for port in graph.ports],
        "positional": _positional([port.name for port in graph.ports], call),
        "results": [
            {
                "label": stored.label,
                "dtype": result.dtype.name,
                "shape": list(result.shape),
                "is_stream": stored.is_stream,
                "in_registers": stored.in_registers,
                "flattened": result.flattened,
                "axis": result.axis,
                "updates": result.updates or None,
            }
            for stored, result in zip(layout.results, graph.results, strict=True)
        ],
        "returns_tuple": graph.returns_tuple,
        "overhang": layout.overhang,
        "ports": {
            label: bus.name for label, bus in interface.carriers.items() if interface.streams
        },
        "checks": [_failure(check) for check in graph.checks],
        "length_rules": [_failure(rule) | _test(rule.allows) for rule in graph.length_rules],
        "registers": interface.registers.as_json(),
    }


def _argument(port: Port, label: str | None, check: ArgumentCheck | None) -> dict[str, Any]:
    return {
        "name": port.name,
        "label": label,
        "dtype": port.dtype.name,
        "shape": list(port.shape),
        "is_stream": port.is_stream,
        "default": _default(port, check) if check else None,
    } | (_python_numbers(port, check) if check else {})


def _python_numbers(port: Port, check: ArgumentCheck) -> dict[str, Any]:
    """A default that is a Python number is checked at each call, like one that was passed."""
    types = check.python_types[port.name]
    default = check.kernel.signature.parameters[port.name].default
    is_json = type(default) in (bool, int, float) and abs(default) < np.inf
    is_checked = is_json and (type(default) in types or _default(port, check) is None)
    return {
        "python_types": {kind.__name__: steps for kind, steps in types.items()},
        "python_default": default if is_checked else None,
    }


def _positional(declared: list[str], call: inspect.Signature | None) -> int:
    """How many may be passed by position: none after one that is built in."""
    for number, each in enumerate(call.parameters.values() if call else ()):
        if each.name not in declared or each.kind is each.KEYWORD_ONLY:
            return number
    return len(declared)


def _default(port: Port, check: ArgumentCheck) -> str | None:
    """Its bytes in hexadecimal, if there is one that a call would accept."""
    value = check.kernel.signature.parameters[port.name].default
    try:
        array = as_declared(port.name, value, port.dtype, port.shape, port.is_stream)
    except ValueError:
        return None
    return array.tobytes().hex() if check.takes_default(port.name) else None


def _failure(reason: Check | LengthRule) -> dict[str, Any]:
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


_MODULES = ("calls", "backend", "driver", "pynq")


def standalone_driver(top: str, description: dict[str, Any]) -> str:
    imports: set[str] = set()
    bodies = []
    for name in _MODULES:
        source = files("streamhw.runtime").joinpath(f"{name}.py").read_text(encoding="utf-8")
        heading = [n for n in ast.parse(source).body if isinstance(n, ast.Import | ast.ImportFrom)]
        imports |= {line for line in map(ast.unparse, heading) if "streamhw" not in line}
        bodies.append("\n".join(source.splitlines()[heading[-1].end_lineno :]).strip())
    text = render(
        __package__,
        "driver.py.txt",
        top=top,
        description=description,
        imports=sorted(imports, key=lambda line: ("numpy" in line, line.startswith("from"), line)),
        bodies=bodies,
        literal=pprint.pformat(description, width=100, compact=True, sort_dicts=False),
    )
    return f"{text}\n"
