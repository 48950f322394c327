"""The runtime on a GPU, beside the plain libraries. Data starts and ends in the host's memory.

python -m benchmarks.gpu    # on an idle machine
"""

from functools import partial

import numpy as np
import scipy.fft

from benchmarks.runtime import best_of
from streamhw.api.loading import load_kernel
from streamhw.devices.gpus import find_gpus
from streamhw.frontend import trace
from streamhw.ir.samples import ordinary
from streamhw.tools.distribute.devices import DeviceRequest, query
from streamhw.tools.distribute.distributed import execute
from streamhw.tools.distribute.fft3d import Fft3d
from streamhw.tools.distribute.history import History
from streamhw.tools.distribute.kernels import KernelWorkload, Splitter
from streamhw.tools.distribute.matmul import MatrixProduct
from streamhw.util.machine import core_count, processor_name

KERNELS = {"saxpy": 1 << 24, "fir": 1 << 24, "black_scholes": 1 << 22, "histogram": 1 << 22}
MIXES = {
    "CPU": DeviceRequest(gpu=False),
    "GPU": DeviceRequest(workers=0),
    "CPU and GPU": DeviceRequest(),
}


def shared(make, wanted):
    history = History()
    with query(wanted) as found:
        return best_of(lambda: execute(make(), found.devices, history))


def row(name, make, library, with_cupy=None):
    times = [f"{1e3 * shared(make, wanted):,.0f}" for wanted in MIXES.values()]
    times += [f"{1e3 * best_of(call):,.0f}" if call else "" for call in (library, with_cupy)]
    print(f"| {name} |", " | ".join(times), "|")


def main():
    gpu, random = find_gpus()[0], np.random.default_rng(0)
    cupy, cores = gpu.cupy, core_count()
    print(f"{gpu.name}, CuPy {cupy.__version__}, {cores} cores of {processor_name()}\n")
    print("| Measured, ms |", " | ".join(MIXES), "| NumPy or SciPy | CuPy |\n" + "| --- " * 6 + "|")
    for side in 4096, 8192:
        a, b = random.standard_normal((2, side, side), np.float32)
        row(
            f"`matmul`, {side}",
            partial(MatrixProduct, a, b),
            partial(np.matmul, a, b),
            lambda a=a, b=b: (cupy.asarray(a) @ cupy.asarray(b)).get(),
        )
    for side in 256, 512:
        cube = random.standard_normal((side, side, 2 * side), np.float32).view(np.complex64)
        row(
            f"`fft3d`, {side}",
            partial(Fft3d, cube),
            partial(scipy.fft.fftn, cube, workers=cores),
            lambda cube=cube: cupy.fft.fftn(cupy.asarray(cube)).get(),
        )
    for name, length in KERNELS.items():
        kernel = load_kernel(name)
        arrays = ordinary(trace(kernel), length, random)
        make = partial(KernelWorkload, Splitter(kernel), arrays)
        row(f"`{name}`, {length:,} items", make, partial(kernel, *arrays))


if __name__ == "__main__":
    main()
