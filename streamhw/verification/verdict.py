"""What `verify` found."""

from dataclasses import asdict, dataclass, field
from typing import Any

from streamhw.templates import render


@dataclass(frozen=True)
class Failure:
    scenario: str
    problem: str
    #: The first bad item's inputs, by argument.
    inputs: dict[str, str] = field(default_factory=dict)


@dataclass
class Verdict:
    design: str
    simulator: str
    seed: int
    scenarios: list[str] = field(default_factory=list)
    items: int = 0
    cycles: int = 0
    #: Wrong elements, and one for each broken rule of timing or protocol.
    mismatches: int = 0
    failure: Failure | None = None
    waveform: str | None = None
    #: As simulated without stalls.
    latency_cycles: int | None = None
    items_per_cycle: float | None = None
    #: The lines whose results NumPy leaves open, each with its reason.
    inexact_lines: list[str] = field(default_factory=list)
    #: Interpreter against NumPy: relative to the largest result, and as a share of the bound.
    max_error: float = 0.0
    max_share_of_bound: float = 0.0
    #: Elements that differ from NumPy's where a bound allows it.
    open_results: int = 0
    #: On ordinary values: elements that another valid evaluation could put anywhere.
    unbounded_results: int = 0
    #: What the options give up, and the hardware's error against NumPy that comes of it.
    concessions: list[str] = field(default_factory=list)
    format_error: float | None = None
    #: Calls that ended in the error that NumPy raises too.
    raising_calls: int = 0
    #: Of the results on ordinary values. Where it is low, the comparison says little.
    finite_share: float = 1.0
    #: Where it was driven through AXI: the interface, its width, and the bus errors reported.
    interface: str | None = None
    bus_width: int | None = None
    bus_errors: int = 0

    @property
    def passed(self) -> bool:
        return self.failure is None

    def fail(self, failure: Failure, mismatches: int = 1) -> None:
        self.mismatches += mismatches
        self.failure = self.failure or failure

    def as_json(self) -> dict[str, Any]:
        return {"passed": self.passed, **asdict(self), "source": "simulated"}

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return render("verdict.txt", verdict=self)
