"""An estimate as data, and as the text that `templates` make of that data."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from streamhw.compiler.schedule.timing import call_cycles
from streamhw.estimate.area import MARGINS, breakdown
from streamhw.estimate.calibration import calibration_of
from streamhw.estimate.model import Model
from streamhw.estimate.point import CPU_WATTS_PER_CORE, RESOURCE_NAMES, Point
from streamhw.operators.base import counts
from streamhw.util.rendering import render


class Estimate(Model):
    """A design's modelled area, clock, speed and power, beside the CPU's measured speed."""

    def summary(self) -> dict[str, Any]:
        """The main figures, which need no search over other folds."""
        point = self.point
        one_core, all_cores = self.speedups or (None, None)
        return {
            "basis": "modelled",
            "device": self.device.name,
            "fcas": self.plan.fcas,
            "fold": self.plan.fold,
            **counts(point.cost),
            "fits": point.fits,
            "most_fcas": self.most_fcas,
            "fmax_mhz": round(point.mhz, 1),
            "fmax_is_extrapolated": point.clock_is_extrapolated,
            "intervals": {
                key: (bounds := point.interval(name)) and [round(end) for end in bounds]
                for key, name in (("lut", "lut"), ("ff", "ff"), ("fmax_mhz", "mhz"))
            },
            "validated_on_designs": calibration_of(self.device.family).unseen_designs,
            "items_per_second": self.items_per_second,
            "rate_depends_on_data": self.plan.rate_depends_on_data,
            "speedup": one_core,
            "speedup_all_cores": all_cores,
            "speedup_against": self.baseline.method,
            "watts": self.watts,
            "watts_is_validated": False,
            "bottleneck": self.bottleneck,
            "warnings": self.warnings,
        }

    def as_json(self) -> dict[str, Any]:
        """All that `streamhw estimate --json` prints."""
        plan, workload, best = self.plan, self.workload, self.baseline.best
        in_turn, overlapped = self.seconds
        phases = self.calls.phases(workload.length)
        limit, tested = plan.main.limit, calibration_of(self.device.family)
        return self.summary() | {
            "design": plan.graph.name,
            "parts": {name: counts(cost) for name, cost in breakdown(plan).items()},
            "shares": self.point.shares,
            "fmax_validated_to_share": tested.fullest if "mhz" in tested.ratios else None,
            "recurrence": limit
            and {"reason": limit.reason, "source": limit.source and limit.source.short},
            "unstalled_items_per_second": self.point.items_per_second,
            "link_items_per_second": self.calls.link_items_per_second if self.board else None,
            "bytes_per_item": self.calls.traffic.per_element / plan.main.planes,
            "cpu_items_per_second": self._cpu(),
            "board": self.board and asdict(self.board),
            "size": workload.length,
            "share": workload.share,
            "cycles": call_cycles(plan, workload.length),
            "seconds": {
                "reconfiguration": workload.reconfiguration,
                **dict(zip(("dispatch", "execution", "collection"), phases, strict=True)),
                "without_overlap": in_turn,
                "with_overlap": overlapped,
            },
            "speedup_with_transfers": self.call_speedup(in_turn),
            "speedup_with_overlap": self.call_speedup(overlapped),
            "speedup_whole_program": self.program_speedup,
            "break_even_size": self.break_even,
            "toggle_rate": self.toggle_rate,
            "joules_per_item": self.watts / self.items_per_second,
            "cpu_watts_per_core": CPU_WATTS_PER_CORE,
            "cpu_joules_per_item": best and CPU_WATTS_PER_CORE / self.cpu_rates(best)[0],
            "advice": [self._advice(point) for point in self.alternatives],
        }

    def report(self) -> str:
        """The text that `streamhw estimate` prints."""
        return estimate_text(self.as_json())

    @property
    def warnings(self) -> list[str]:
        """Why the design may not fit, or may lose to the CPU."""
        point, luts = self.point, self.point.interval("lut")
        return _text(
            "warnings.txt",
            estimate=self,
            needed=counts(point.cost),
            crowded={name: most for name, most in MARGINS.items() if point.shares[name] > most},
            may_not_fit=luts and luts[1] > self.device.lut,
        ).splitlines()

    def _cpu(self) -> dict[str, Any]:
        baseline = self.baseline
        cpu: dict[str, Any] = {"basis": "measured", **asdict(baseline)}
        for name in ("numpy", "native", "best"):
            timing = getattr(baseline, name)
            cpu[name] = timing and dict(zip(asdict(timing), self.cpu_rates(timing), strict=True))
        return cpu

    def _advice(self, point: Point) -> dict[str, Any]:
        rate = self.rate_of(point)
        data = {
            "fcas": point.plan.fcas,
            "fold": point.plan.fold,
            "items_per_second": rate,
            "gain": rate / self.rate_of(self.point) if self.point.fits else None,
            "scarcest": point.scarcest,
            "fill": point.fill,
        }
        return data | {"text": _text("advice.txt", **data)}


def estimate_text(data: dict[str, Any]) -> str:
    """The report of what `Estimate.as_json` gave."""
    return _text("estimate.txt", **data)


def comparison(estimates: Sequence[Estimate]) -> str:
    """A table with a row for each device."""
    return _text("comparison.txt", rows=[each.summary() for each in estimates])


def _text(template: str, /, **data: Any) -> str:
    return render(__package__, template, resource_names=RESOURCE_NAMES, **data)
