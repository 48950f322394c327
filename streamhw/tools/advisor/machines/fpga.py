"""An FPGA on its board: the design that it gets for a kernel, and its profile."""

import numpy as np

from streamhw.api.accelerator import Accelerator
from streamhw.api.design import Design
from streamhw.compiler.schedule.planner import MOST_FCAS
from streamhw.compiler.schedule.timing import call_cycles
from streamhw.devices import Board, load_board, load_device
from streamhw.estimate.point import TYPICAL_TOGGLE_RATE, watts
from streamhw.estimate.search import Search
from streamhw.estimate.time import Calls
from streamhw.ir.samples import ordinary
from streamhw.tools.advisor.machines import idioms
from streamhw.tools.advisor.machines.profile import SIZES, DeviceProfile
from streamhw.util.errors import InputError, StreamhwError

DEFAULT_DEVICE = "xcu250"
#: A kernel grows no further than this share of the device, so that several fit together.
_MOST_FILL = 0.25
_SIMULATED_ITEMS = 4000


class Fpga:
    def __init__(self, device: str | None = None, board: str | None = None) -> None:
        self.option = device or DEFAULT_DEVICE
        self.device = load_device(self.option)
        if not (name := board or self.device.board):
            raise InputError(f"{self.device.name} has no usual board: name one with --board")
        self.board: Board = load_board(name)

    def calls_of(self, design: Design) -> Calls:
        """Doubles the FCAs for as long as that is a fifth faster with the data on the board."""
        search = Search(design.planner, design.target_for(self.device), self.device)
        best = Calls(search.least_fold(design.planner.planes), self.board)
        while 2 * (plan := best.point.plan).fcas <= MOST_FCAS and plan.fold == 1:
            try:
                wider = Calls(search.at(2 * plan.fcas, 1), self.board)
            except StreamhwError:
                break
            if (
                wider.point.fill > _MOST_FILL
                or wider.items_per_second < 1.2 * best.items_per_second
            ):
                break
            best = wider
        return best

    def profile(self, simulates: bool = False) -> DeviceProfile:
        """With `simulates`, the stalls of one simulated FCA on random data are added."""
        curves, powers = {}, []
        for kernel in idioms.KERNELS:
            design = Design(kernel, device=self.option)
            calls = self.calls_of(design)
            stretch = _simulated_over_modelled(design) if simulates else 1
            item_bytes = calls.traffic.per_element
            work = idioms.MULTIPLY_ADDS if kernel.name == "matmul" else item_bytes
            lengths = {size: round(size / item_bytes) for size in SIZES[::3]}
            curves[kernel.name] = [
                (float(size), length * work / (stretch * calls.phases(length)[1]))
                for size, length in lengths.items()
            ]
            powers.append(watts(calls.point, TYPICAL_TOGGLE_RATE))
        board, how = self.board, "modelled, with simulated stalls" if simulates else "modelled"
        link = 1e9 * board.link_gb_per_second, 1e-6 * board.link_microseconds
        source = f"{self.device.name} on {board.name}: generated float32 designs, {how}"
        return DeviceProfile("fpga", source, float(np.mean(powers)), curves, link[1], *link)


def _simulated_over_modelled(design: Design) -> float:
    accelerator = Accelerator(design)
    accelerator(*ordinary(design.traced, _SIMULATED_ITEMS, np.random.default_rng(0)))
    return accelerator.cycles / call_cycles(design.plan, _SIMULATED_ITEMS)
