"""The GPU's routine, on a stand-in for CuPy that flushes and saturates as CUDA does."""

from types import ModuleType

import numpy as np
import pytest

from streamhw import Stream, kernel
from streamhw.frontend import trace
from streamhw.tools.distribute.kernels import KernelRoutine
from streamhw.tools.distribute.splitting import StreamPass


def flushed(array):
    if not isinstance(array, np.ndarray | np.generic):
        return array
    array = np.asarray(array)
    if array.dtype != np.float32:
        return array
    return np.where(abs(array) < np.finfo(np.float32).tiny, np.copysign(0, array), array)


class OnGpu(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *arrays, **options):
        return flushed(getattr(ufunc, method)(*map(flushed, arrays), **options)).view(OnGpu)

    def astype(self, dtype, copy=True):
        array = flushed(self) if dtype != self.dtype else np.asarray(self)
        if self.dtype.kind == "f" and np.dtype(dtype).kind == "i":
            array = array.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        array = array.astype(dtype)
        return (flushed(array) if dtype != self.dtype else array).view(OnGpu)


class Cupy(ModuleType):
    downloads = 0

    def asnumpy(self, array):
        self.downloads += 1
        return np.asarray(array)

    def __getattr__(self, name):
        function = getattr(np, name)
        return lambda *arrays, **options: np.asarray(function(*arrays, **options)).view(OnGpu)


def on_gpu(function, x, y):
    """The result, the method's name, and how many arrays went back to the host."""
    made = kernel(x=Stream(x.dtype), y=Stream(y.dtype))(function)
    graph, cupy = trace(made), Cupy("cupy")
    method = KernelRoutine(made, graph, StreamPass(graph, (), (0,))).on_gpu(cupy, 0)
    cupy.downloads = 0
    [result] = method.function([cupy.asarray(x), cupy.asarray(y)])
    return np.asarray(result), method.name, cupy.downloads


KERNELS = {
    "product": lambda x, y: x * y * np.float32(1e30),
    "quotient": lambda x, y: x / (y * np.float32(1e20)),
    "difference": lambda x, y: x - np.float32(1.0001) * x,
    "comparison": lambda x, y: x > y,
    "maximum": lambda x, y: np.maximum(x, y),
    "root": lambda x, y: np.sqrt(abs(x)),
    "widened": lambda x, y: x.astype(np.float64) * y,
    "narrowed": lambda x, y: (x.astype(np.float64) * 1e-9).astype(np.float32),
}


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize("exponent", [-44, -39, -36, -32, -21, -10])
@pytest.mark.parametrize("name", KERNELS)
def test_subnormals_are_kept(name, exponent):
    x, y = (np.random.default_rng(0).normal(size=(2, 64)) * 10.0**exponent).astype(np.float32)
    found, *_ = on_gpu(KERNELS[name], x, y)
    assert found.tobytes() == KERNELS[name](x, y).tobytes()


@pytest.mark.parametrize("name", KERNELS)
def test_ordinary_values_stay_on_the_gpu(name):
    x, y = np.random.default_rng(0).normal(size=(2, 64)).astype(np.float32)
    x[::3] = 0
    assert on_gpu(KERNELS[name], x, y)[2] == 0


def test_float64_stays_on_the_gpu_however_small():
    x = np.array([1e-160, 3.0])
    found, _, downloads = on_gpu(lambda x, y: x * y, x, x)
    assert (found.tolist(), downloads) == ((x * x).tolist(), 0)


def test_a_cast_to_integers_is_not_left_to_cuda():
    x = np.array([4e4, 3.0])
    found, *_ = on_gpu(lambda x, y: (x + y).astype(np.int16), x, x)
    assert found.tolist() == [80_000 - (1 << 16), 6]
