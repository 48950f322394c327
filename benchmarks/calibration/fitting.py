"""Fits the coefficients to one set of designs, and reports the errors on the other."""

import math
from dataclasses import asdict, dataclass, replace

import numpy as np
from scipy.optimize import least_squares, nnls

from streamhw.api.design import Design
from streamhw.estimate import calibration
from streamhw.estimate.clock import period_ns, stage_ns
from streamhw.estimate.counting import counted
from streamhw.estimate.point import KernelPoint
from streamhw.operators.base import counts, family_named
from streamhw.util.cache import replace_file
from streamhw.util.formats import CALIBRATION

GROUPS = ("ecp5", "ice40", "xilinx")
#: Holds a part's scale near 1 where few designs say much about it.
RIDGE = 0.2


@dataclass
class Case:
    name: str
    design: Design
    measured: dict

    @property
    def group(self):
        return calibration.group_of(self.design.device.family)

    @property
    def modelled(self):
        point = KernelPoint(self.design.plan, self.design.device)
        return {**counts(point.cost), "mhz": point.mhz}

    @property
    def fill(self):
        return self.measured["lut"] / self.design.device.lut


def fit_scales(cases, resource):
    """By least squares on the relative error."""
    designs = [counted(case.design.plan) for case in cases]
    parts = sorted({part for design in designs for part in design})
    rows = [
        [
            getattr(design[part], resource) / case.measured[resource] if part in design else 0
            for part in parts
        ]
        for case, design in zip(cases, designs, strict=True)
    ]
    matrix = np.vstack([rows, RIDGE * np.eye(len(parts))])
    scales, _ = nnls(matrix, [1] * len(rows) + [RIDGE] * len(parts))
    return dict(zip(parts, np.round(scales, 3).tolist(), strict=True))


def fit_stretch(cases):
    """By robust least squares on the logarithm of the period."""
    routed = [case for case in cases if math.isfinite(case.measured["mhz"])]
    stages = [
        stage_ns(c.design.plan, KernelPoint(c.design.plan, c.design.device).cost) for c in routed
    ]
    lut_ns = family_named("ecp5").lut_ns

    def misses(terms):
        return [
            math.log(period_ns(stage, lut_ns, case.fill, *terms) * case.measured["mhz"] / 1000)
            for case, stage in zip(routed, stages, strict=True)
        ]

    return np.round(least_squares(misses, [1, 10], loss="soft_l1", f_scale=0.1).x, 3).tolist()


def store(groups):
    stored = {name: asdict(each) for name, each in groups.items()}
    replace_file(calibration.PATH, CALIBRATION.dumps(stored, indent=1))
    calibration.calibration_of.cache_clear()


def pairs(cases, figure):
    """Modelled and measured."""
    found = [(case.modelled[figure], case.measured[figure]) for case in cases]
    return np.array([pair for pair in found if math.isfinite(pair[1])]).reshape(-1, 2).T


def errors(cases, figure):
    modelled, measured = pairs(cases, figure)
    return np.abs(modelled - measured) / np.where(measured, measured, 1)


def ratios(cases):
    found = {}
    for figure in ("lut", "ff", "mhz"):
        modelled, measured = pairs(cases, figure)
        if len(measured):
            low, high = min(1, *measured / modelled), max(1, *measured / modelled)
            found[figure] = [math.floor(low * 1000) / 1000, math.ceil(high * 1000) / 1000]
    return found


def calibrate(for_fitting, for_testing):
    def of(cases, group):
        return [case for case in cases if case.group == group]

    stretch = fit_stretch(of(for_fitting, "ecp5"))
    groups = {}
    for group in GROUPS:
        cases = of(for_fitting, group) or of(for_fitting, "ecp5")
        scales = {resource: fit_scales(cases, resource) for resource in ("lut", "ff")}
        groups[group] = calibration.Calibration(scales, stretch, {}, 0, 0)
    store(groups)
    for group in GROUPS:
        cases = of(for_testing, group)
        routed = (case.fill for case in cases if math.isfinite(case.measured["mhz"]))
        fullest = round(max(routed, default=0), 3)
        groups[group] = replace(
            groups[group], ratios=ratios(cases), unseen_designs=len(cases), fullest=fullest
        )
    store(groups)

    print("Each unseen design, modelled / measured\n")
    print("| Design | Fill | LUT | FF | DSP | Block RAM | MHz |\n" + "| --- " * 7 + "|")
    for case in for_testing:
        cells = (f"{case.modelled[k]:.6g} / {value:.6g}" for k, value in case.measured.items())
        print(f"| {case.name} | {case.fill:.0%} | {' | '.join(cells)} |")
    print("\nRelative error, median / worst\n")
    print("| Designs | Count | LUT | FF | DSP | Block RAM | MHz |\n" + "| --- " * 7 + "|")
    for title, every in (("fitted", for_fitting), ("unseen", for_testing)):
        for group in GROUPS:
            if cases := of(every, group):
                found = (errors(cases, figure) for figure in cases[0].measured)
                cells = (f"{np.median(e):.1%} / {e.max():.1%}" if len(e) else "" for e in found)
                print(f"| {group}, {title} | {len(cases)} | {' | '.join(cells)} |")
