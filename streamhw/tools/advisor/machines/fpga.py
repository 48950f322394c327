"""An FPGA on its board: the design that it gets for a kernel, and its profile."""

import numpy as np

from streamhw.api.accelerator import Accelerator
from streamhw.api.design import Design
from streamhw.compiler.schedule.timing import call_cycles
from streamhw.devices import board_for, load_device
from streamhw.estimate.point import Point
from streamhw.estimate.power import TYPICAL_TOGGLE_RATE, watts
from streamhw.estimate.time import HostLink, KernelJob, Rates, time_of
from streamhw.ir.samples import ordinary
from streamhw.tools.advisor.machines import idioms
from streamhw.tools.advisor.machines.profile import SIZES, DeviceProfile
from streamhw.util.errors import InputError

DEFAULT_DEVICE = "xcu250"
#: A kernel grows no further than this share of the device, so that several fit together.
_MOST_FILL = 0.25
_SIMULATED_ITEMS = 4000


class FpgaBoard:
    """A device and its board, as the advisor's target."""

    def __init__(self, device: str | None = None, board: str | None = None) -> None:
        self.option = device or DEFAULT_DEVICE
        self.device = load_device(self.option)
        if not (found := board_for(self.device, board)):
            raise InputError(f"{self.device.name} has no usual board: name one with --board")
        self.board = found

    def point_for(self, design: Design) -> Point:
        """Doubles the FCAs for as long as that is a fifth faster with the data on the board."""
        search = design.varied(device=self.option).search
        return search.grown(lambda point: Rates.of(point, self.board).on_board, 1.2, _MOST_FILL)

    def execution_seconds(self, point: Point, length: int) -> float:
        return time_of(point, KernelJob(length), self.board).execution

    def profile(self, simulates: bool = False) -> DeviceProfile:
        """With `simulates`, the stalls of one simulated FCA on random data are added."""
        curves, powers = {}, []
        for kernel in idioms.KERNELS:
            design = Design(kernel, device=self.option)
            point = self.point_for(design)
            stretch = _simulated_over_modelled(design) if simulates else 1
            item_bytes = point.traffic.per_element
            work = idioms.MULTIPLY_ADDS if kernel.name == "matmul" else item_bytes
            lengths = {size: round(size / item_bytes) for size in SIZES[::3]}
            curves[kernel.name] = [
                (float(size), length * work / (stretch * self.execution_seconds(point, length)))
                for size, length in lengths.items()
            ]
            powers.append(watts(point, TYPICAL_TOGGLE_RATE))
        board, how = self.board, "modelled, with simulated stalls" if simulates else "modelled"
        link = HostLink.of(board)
        source = f"{self.device.name} on {board.name}: generated float32 designs, {how}"
        return DeviceProfile(
            "fpga", source, float(np.mean(powers)), curves, link.latency_seconds, *link
        )


def _simulated_over_modelled(design: Design) -> float:
    accelerator = Accelerator(design)
    accelerator(*ordinary(design.traced, _SIMULATED_ITEMS, np.random.default_rng(0)))
    return accelerator.cycles / call_cycles(design.plan, _SIMULATED_ITEMS)
