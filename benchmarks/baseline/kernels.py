"""Kernels that are not among the bundled designs."""

import numpy as np

import streamhw
from streamhw import Param, Stream, kernel

FLOAT = Stream(np.float32)


@kernel(image=Stream(np.uint8, (1920,)))
def blur(image):
    p = image.astype(np.uint16)
    columns = p[:-2] + p[1:-1] + p[2:]
    return ((columns[:, :-2] + columns[:, 1:-1] + columns[:, 2:]) // 9).astype(np.uint8)


@kernel(x=Stream(np.int8, (256,)), w=Param(np.int8, (256, 128)), bias=Param(np.int32, (128,)))
def int8_layer(x, w, bias):
    total = x.astype(np.int32) @ w.astype(np.int32) + bias
    return np.clip(total >> 8, 0, 127).astype(np.int8)


@kernel(x=FLOAT, y=FLOAT)
def product(x, y):
    return x * y


@kernel(x=Stream(np.float64), y=Stream(np.float64))
def dot(x, y):
    return x @ y


@kernel(rgb=Stream(np.uint8, (640, 3)))
def grey(rgb):
    p = rgb.astype(np.uint16)
    return ((77 * p[..., 0] + 150 * p[..., 1] + 29 * p[..., 2]) >> 8).astype(np.uint8)


@kernel(x=Stream(np.float32, (256,)))
def softmax(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


@kernel(x=Stream(np.float32, (512,)), gain=Param(np.float32, (512,)))
def layer_norm(x, gain):
    centred = x - x.mean(axis=1, keepdims=True)
    variance = (centred * centred).mean(axis=1, keepdims=True)
    return centred * (1 / np.sqrt(variance + 1e-5)) * gain


@kernel(a=Stream(np.uint8, (256,)), b=Stream(np.uint8, (256,)))
def block_difference(a, b):
    return np.abs(a.astype(np.int16) - b).sum(axis=1, dtype=np.int32)


@kernel(x=FLOAT, taps=Param(np.float32, (64,)))
def long_fir(x, taps):
    return np.convolve(x, taps, "valid")


@kernel(u=Stream(np.float64, (1024,)))
def jacobi(u):
    return 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


@kernel(left=Stream(np.int16), right=Stream(np.int16), gain=Param(np.int16))
def mix(left, right, gain):
    total = left + (right.astype(np.int32) * gain >> 12)
    return np.clip(total, -32768, 32767).astype(np.int16)


@kernel(x=Stream(np.float32, (128,)))
def smooth_rows(x):
    def step(level, row):
        level = 0.9 * level + 0.1 * row
        return level, level

    return streamhw.scan(step, np.zeros(128, np.float32), x)[1]


OTHERS = [blur, int8_layer, product, dot, grey, softmax, layer_norm, block_difference]
OTHERS += [long_fir, jacobi, mix, smooth_rows]
