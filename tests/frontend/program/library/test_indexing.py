import random

from tests.frontend.program.library.sweep import SIZES, lines, sweep


@lines("""
    x[k], a[-1, k], a[k], x[np.int8(-1)], x[c[0]], a[k, ..., 0], x[np.array(1)]
    j = int(i[0]); a[j, 0], q[j], q[0, j], v[j]
    j = int(c[0]) % n; w = a[x > -9]; w[j : j + 1] * a, w[-1:] - w
    c[x > 0] = np.int64(k) << 15 | 3
    x[k:], x[:k], x[k:-k], x[n:k:-1], x[-100:100], x[::-2], x[m::-3], x[2**70 :]
    x[::k], x[1:m:k], x[-2::-k]
    x[i], x[[0, -1]], a[c, c], a[c[:, None], i % 2], x[range(n)], x[[]], x[u % 2], a[:, [k]]
    a[a > 0], a[x > 0], a[:, v > 0], t[a > 0, 1], a[x > 0, c[x > 0]], t[..., [True, False]]
    x[np.ones(m + 1, bool)]
    x[1:] = x[:-1]; y[:-1] = y[1:]; v[::-1] = v; q[...] = q.T; a[:] = a[:1]
    x[:] = x[0]; a[:, 0] = a[:, -1]; b[k] = b[None, None, 0]
    x[::k] = 0; y[k:] = y[: n - k]
    x[i] = v; y[i] += 1; c[c] = c[::-1]; a[c, 0] = [[f]]
    a[a > 0] = b[a > 0]; b[b < 0] *= 2; u[x > 0] = 7; t[x > 0, :, 1] = v; z[:, v > 0] = 1j
    c[0] = f * 9; c[1:] = x[1:]; u[...] = k * 40
    a[0] = [1, k, f]
""")
def test_keys(line):
    sweep(line)


def random_key(rng):
    """For `t`, whose shape is (n, m, 2)."""

    def bound():
        return rng.choice(["", "", "k", "-k", "m", str(rng.randint(-4, 4))])

    def entry(mask):
        step = rng.choice(["", "", "-1", "2", "-3", "k", "-k"])
        others = ["0", "-1", "k - 2", "[1, 0]", "[[0], [-1]]", "[-2, 0]"]
        return rng.choice([f"{bound()}:{bound()}:{step}"] * 7 + others + [mask])

    entries = [entry(mask) for mask in ["x > -9", "v < 9", "[True, True]"]]
    if any(each in entries for each in ("x > -9", "v < 9")):
        entries = [each if "[" not in each and each != "v < 9" else "0" for each in entries]
    start = rng.randint(0, 3)
    entries[start : rng.randint(start, 3)] = ["..."]
    entries.insert(rng.randint(0, len(entries)), rng.choice(["None", ""]))
    return ", ".join(filter(None, entries))


def test_random_keys():
    rng = random.Random(0)
    for _ in range(30):
        key = random_key(rng)
        sweep(f"w = t[{key}].copy(); t[{key}] = w * 2 + 1; w", SIZES[:5])
