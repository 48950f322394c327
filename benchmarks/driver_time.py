"""Times the driver on a back end that answers at once, beside the terms in estimate/host.py.

python benchmarks/driver_time.py
"""

from time import thread_time
from types import SimpleNamespace

import numpy as np

from streamhw import Call, Chain, Driver, NullBackend, Stream, kernel
from streamhw.api.design import Design
from streamhw.api.loading import load_kernel
from streamhw.api.program import ProgramDesign
from streamhw.compiler.interface.top import kernel_interface
from streamhw.designs import cg, heat
from streamhw.designs.saxpy import saxpy
from streamhw.estimate.host import keeping_seconds
from streamhw.estimate.time import KernelJob, time_of
from streamhw.ir.samples import ordinary
from streamhw.rtl.shell.system import describe
from streamhw.runtime.memory import STRIPING_SECONDS, StripedBuffer, stripes_of
from streamhw.runtime.program import ProgramDriver

KERNELS = ("crc32", "gram", "rotate", "kmeans", "saxpy", "plf", "plf_root", "spmv", "matmul")
ITEMS = 16


@kernel(x=Stream(np.uint8))
def halved(x):
    return (x >> 1) & 15


def seconds(action, repeats):
    """Of processor time: the best of several rounds."""
    action()
    rounds = []
    for _ in range(7):
        started = thread_time()
        for _ in range(repeats):
            action()
        rounds.append((thread_time() - started) / repeats)
    return min(rounds)


def kernel_call(name):
    """Every parameter changes from one call to the next."""
    design = Design(load_kernel(name))
    interface = kernel_interface(design.plan, design.point.bus)
    driver = Driver(describe(design.plan, interface, design.arguments), NullBackend())
    calls = [ordinary(design.traced, ITEMS, np.random.default_rng(seed)) for seed in range(2)]
    measured = seconds(lambda: [driver(*each) for each in calls], 20) / len(calls)
    return name, measured, time_of(design.point, KernelJob(ITEMS), None).host


class Signed(NullBackend):
    """It has a program's signature, and an address for each buffer."""

    def __init__(self, description):
        self.signature, self.address = description["registers"]["signature"], 0

    def read_register(self, offset):
        is_signature = offset == self.signature["offset"]
        return self.signature["reset"] if is_signature else super().read_register(offset)

    def allocate(self, size):
        buffer = super().allocate(size)
        buffer.address, self.address = self.address, self.address + size
        buffer.read_into = lambda octets, offset: None
        return buffer


def program_call(function, *inputs):
    design = ProgramDesign(function, inputs)
    description = design.system().description
    driver = ProgramDriver(description, Signed(description))
    modelled = time_of(design.point, design.job, None).host
    return f"the program {design.name}", seconds(lambda: driver(*inputs), 20), modelled


def cut_call(function, length, pieces):
    """On the processor alone, with results that are read straight into their arrays."""
    x = np.ones(length, np.int8)
    design = ProgramDesign(function, (x,), schedule=f"pieces={pieces}")
    description = design.system().description
    driver = ProgramDriver(description, Signed(description))
    job = time_of(design.point, design.job, None).host
    modelled = pieces * job + keeping_seconds(length)
    return f"{length:,} bytes changed in {pieces} pieces", seconds(lambda: driver(x), 2), modelled


def double(x):
    x += x


def products(a, b, c, d):
    return (a @ b) @ (c @ d) - (a @ c).T


def resident_list(count):
    chain = Chain([saxpy], backend=NullBackend())
    chain["x"] = chain["y"] = np.ones(ITEMS, np.float32)
    calls = [Call(saxpy, "y", a=2, x="x", y="y")] * count
    return f"a list of {count}", seconds(lambda: chain.run(calls), 5), chain.predict(calls).host


def moved_list(length, is_packed):
    chain = Chain([halved], backend=NullBackend(), packed={np.uint8: 4} if is_packed else {})
    x, calls = np.ones(length, np.uint8), [Call(halved, "y", x="x")]

    def run():
        chain["x"] = x
        chain.run(calls)
        return chain["y"]

    modelled = chain.predict(calls, items=length, send=["x"], fetch=["y"]).host
    return f"{length:,} bytes each way{', packed' * is_packed}", seconds(run, 1), modelled


def striped(channels, grain):
    """A quarter of a gigabyte, to the channels' buffers and back."""
    octets = np.ones(1 << 28, np.uint8)
    stripes = stripes_of(octets, channels, grain)
    parts = [SimpleNamespace(write=len, read=lambda _, own=each: own) for each in stripes]
    buffer = StripedBuffer(parts, 0, grain)
    measured = seconds(lambda: (buffer.write(octets), buffer.read(len(octets))), 1)
    return f"striped over {channels} channels", measured, 2 * len(octets) * STRIPING_SECONDS


def main():
    rows = [*map(kernel_call, KERNELS), *map(resident_list, (1, 10, 100))]
    rows += [program_call(double, np.ones(4)), program_call(heat.heat, *heat.inputs(4))]
    rows += [program_call(cg.cg, *cg.inputs(4)), program_call(products, *np.ones((4, 2, 2)))]
    rows += [cut_call(double, 1000, 20), cut_call(double, 10**8, 7)]
    rows += [moved_list(length, False) for length in (ITEMS, 4 * 10**6, 4 * 10**7)]
    rows.append(moved_list(10**6, True))
    rows += [striped(4, 64), striped(8, 16), striped(32, 32)]
    print("| Call | Measured, µs | Modelled, µs | Error |\n| --- | --- | --- | --- |")
    for name, measured, modelled in rows:
        error = modelled / measured - 1
        print(f"| {name} | {measured * 1e6:,.0f} | {modelled * 1e6:,.0f} | {error:+.0%} |")


if __name__ == "__main__":
    main()
