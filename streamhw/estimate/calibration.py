"""The model's fitted coefficients and measured errors. `benchmarks/calibration` writes them."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from streamhw.util.formats import CALIBRATION

PATH = Path(__file__).with_name("calibration.json")


@dataclass(frozen=True)
class Calibration:
    #: For "lut" and "ff", what synthesis makes of each part's count.
    scales: dict[str, dict[str, float]]
    #: The period over the slowest stage's, and a wire across a full device in LUT delays.
    stretch: list[float]
    #: For "lut", "ff" and "mhz", the least and the greatest of true over modelled.
    ratios: dict[str, list[float]]
    unseen_designs: int
    #: The largest share of a device's LUTs that any of them takes, of those that were routed.
    fullest: float


def group_of(family: str) -> str:
    """One Yosys script maps all the Xilinx families, so they are fitted together."""
    return family if family in ("ecp5", "ice40") else "xilinx"


@cache
def calibration_of(family: str) -> Calibration:
    return CALIBRATION.load(dict[str, Calibration], PATH)[group_of(family)]
