from tests.frontend.program.library.numerics import sweep
from tests.frontend.program.library.sweep import lines


@lines("""
    np.fft.fft(c), np.fft.ifft(k, axis=0), np.fft.rfft(t, axis=1, norm="ortho")
    np.fft.fft(z, m, norm="forward"), np.fft.ifft(x, 12, norm="forward"), np.fft.rfft(x, 8)
    np.fft.irfft(c), np.fft.irfft(np.append(z, 1j), m + 2)
    np.fft.fft2(t), np.fft.irfft2(np.fft.rfft2(a), a.shape), np.fft.ifftn(c, (3, -1), (1, 0))
""")
def test_transforms(line):
    sweep(line, 1e-14, [(6, 4), (0, 3), (1, 1), (2, 7)])


def test_one_build_transforms_every_length():
    lengths = (*range(1, 11), 25, 45, 49, 97, 256, 210)
    sweep("np.fft.fft(z)", 1e-14, [(n, 0) for n in lengths])


def test_single_precision_stays_single():
    sweep("np.fft.fft(f), np.fft.irfft(f, 6)", 1e-6, [(2, 8), (1, 60)])


def test_quarter_turns_are_exact():
    sweep("np.fft.fft(i) + 0, np.fft.ifft(i, 4) + 0", sizes=[(4, 9)])


@lines("""
    np.fft.fftshift(a), np.fft.ifftshift(t, 1), np.fft.fftshift(x, axes=(0,))
    np.fft.fftfreq(n), np.fft.rfftfreq(n, 0.1), np.fft.fftfreq(m, d=1 / 3)
""")
def test_frequencies(line):
    sweep(line)
