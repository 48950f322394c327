"""A GPU through CuPy, with a CUDA stream each for uploads, computing and downloads."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from streamhw.devices.gpus import Gpu
from streamhw.tools.distribute.devices.base import Session, Worker
from streamhw.tools.distribute.jobs import Stage, Unfit

#: The rest is for the temporaries of the computation.
_SHARE_OF_FREE_MEMORY = 0.25


@dataclass(eq=False)
class GpuWorker(Worker):
    cupy: ModuleType
    number: int

    kind, overlaps = "gpu", True

    @staticmethod
    def on(gpu: Gpu) -> "GpuWorker":
        memory = int(gpu.free_bytes * _SHARE_OF_FREE_MEMORY)
        return GpuWorker(f"gpu{gpu.number}", gpu.name, memory, gpu.cupy, gpu.number)

    @property
    def group(self) -> str:
        return self.description

    def open(self, stage: Stage) -> Session:
        cupy = self.cupy
        try:
            with cupy.cuda.Device(self.number) as device:
                method = stage.routine.on_gpu(cupy, self.number)
                device.synchronize()
                return Session(
                    method.name,
                    self._step(method.function),
                    self._step(lambda host: [cupy.asarray(np.asarray(a, order="C")) for a in host]),
                    self._step(lambda held: [cupy.asnumpy(array) for array in held]),
                )
        except Unfit:
            raise
        except Exception as error:
            raise Unfit(f"CuPy raised {type(error).__name__}: {error}") from error

    def _step(self, work: Callable[[Any], Any]) -> Callable[[Any], Any]:
        cuda = self.cupy.cuda
        stream = cuda.Stream(non_blocking=True)

        def step(arrays: Any) -> Any:
            with cuda.Device(self.number), stream:
                done = work(arrays)
                stream.synchronize()
            return done

        return step
