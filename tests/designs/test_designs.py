"""The bundled designs compute what their names say. test_gallery.py checks their RTL."""

import zlib

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
import scipy.sparse
import scipy.stats

from streamhw.api.loading import bundled_names, load_kernel
from streamhw.designs.black_scholes import black_scholes
from streamhw.designs.crc32 import crc32
from streamhw.designs.fft16 import fft16
from streamhw.designs.fir import fir
from streamhw.designs.iir import iir
from streamhw.designs.peaks import peaks
from streamhw.designs.sobel import sobel
from streamhw.designs.spmv import spmv
from tests.frontend.harness import assert_matches_numpy, draw


def arguments(kernel, n=20):
    rng = np.random.default_rng(0)
    return [draw(declared, n, rng) for declared in kernel.arguments.values()]


@pytest.mark.parametrize("name", bundled_names())
def test_each_design_traces_to_numpys_result(name):
    kernel = load_kernel(name)
    assert len(kernel.__doc__.splitlines()) == 1
    assert_matches_numpy(kernel, lengths=(0, 1, 2, 5))


def test_the_filters_agree_with_scipy():
    x, taps = arguments(fir)
    np.testing.assert_allclose(fir(x, taps), scipy.signal.lfilter(taps, 1, x), atol=1e-4)
    x, b, a = arguments(iir)
    np.testing.assert_allclose(iir(x, b, a), scipy.signal.lfilter(b, [1, *a], x), atol=1e-4)


def test_sobel_agrees_with_scipy():
    image = arguments(sobel, 5)[0] // 8
    gx, gy = (scipy.ndimage.sobel(image.astype(int), axis) for axis in (1, 0))
    np.testing.assert_array_equal(sobel(image), (abs(gx) + abs(gy)).clip(0, 255)[1:-1, 1:-1])


def test_black_scholes_agrees_with_the_exact_normal_distribution():
    s, k, t, r, v = (np.float64(each) for each in arguments(black_scholes))
    d1 = (np.log(s / k) + (r + v * v / 2) * t) / (v * np.sqrt(t))
    d2, cdf = d1 - v * np.sqrt(t), scipy.stats.norm.cdf
    call = s * cdf(d1) - k * np.exp(-r * t) * cdf(d2)
    put = k * np.exp(-r * t) * cdf(-d2) - s * cdf(-d1)
    np.testing.assert_allclose(black_scholes(*arguments(black_scholes)), [call, put], atol=1e-3)


def test_spmv_agrees_with_scipy():
    values, columns, x = arguments(spmv)
    rows = np.arange(0, values.size + 1, values.shape[1])
    matrix = scipy.sparse.csr_array((values.ravel(), columns.ravel(), rows), (len(values), len(x)))
    np.testing.assert_allclose(spmv(values, columns, x), matrix @ x, atol=1e-4)


def test_fft16_agrees_with_numpy():
    (x,) = arguments(fft16)
    np.testing.assert_allclose(fft16(x), np.fft.fft(x), atol=1e-4)


def test_peaks_agrees_with_scipy():
    x, _ = arguments(peaks, 100)
    np.testing.assert_array_equal(peaks(x, 1)[0], scipy.signal.find_peaks(x, height=1)[0])


def test_crc32_agrees_with_zlib():
    (data,) = arguments(crc32)
    assert crc32(data) == zlib.crc32(data.tobytes())
