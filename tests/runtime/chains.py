"""Kernels for chains, and random lists of calls to them with the results of plain NumPy."""

import numpy as np

from streamhw import Call, Chain, Link, Param, Stream, kernel

I16, U8 = Stream(np.int16), Stream(np.uint8)
PACKED = {np.uint8: 4}


@kernel(x=I16, y=I16, a=Param(np.int16))
def axpy(x, y, a=3):
    return a * x + y


@kernel(x=I16, code=U8)
def split(x, code):
    return x >> 1, (x.astype(np.uint8) ^ code) & 15


@kernel(x=I16)
def smooth(x):
    return x[:-2] + x[1:-1] + x[2:]


@kernel(x=I16)
def halve(x):
    return x[1::2]


@kernel(x=I16, offset=Param(np.int16))
def stats(x, offset):
    return x.sum(dtype=np.int16) + offset, (x >> 12).sum(), np.cumsum(x, dtype=np.int16)


@kernel(code=U8, table=Param(np.int16, (12,)))
def look_up(code, table):
    return table[code]


ITEMWISE = [axpy, split]
EVERY = [*ITEMWISE, smooth, halve, stats, look_up]


def small_chain(backend="simulation"):
    """The one chain whose RTL the tests compile."""
    links = [Link(split, narrowing=2) if each is split else each for each in EVERY]
    return Chain(links, fcas=2, tile=16, slots=4, packed=PACKED, backend=backend)


def check_random_list(chain, kernels, seed, count, named=lambda kernel: kernel):
    """Runs two lists, the second on what the first has kept. Few names, so many are rewritten."""
    random = np.random.default_rng(seed)
    length = int(random.choice([0, 1, 15, 16, 17, 40, 70, 133]))
    arrays = {name: random.integers(-999, 999, length, np.int16) for name in "abcdef"}
    arrays["k"] = random.integers(12, size=length, dtype=np.uint8)
    for name, array in arrays.items():
        chain[name] = array
    for _ in range(2):
        calls = [each for _ in range(count) if (each := _call(random, kernels, arrays))]
        written = sorted({name for call in calls for name in call.results})
        keep = [name for name in written if random.random() < 0.6]
        chain.run([Call(named(c.kernel), c.results, **c.arguments) for c in calls], keep)
        for name in set(written) - set(keep):
            assert name not in chain
            del arrays[name]
    for name, array in arrays.items():
        np.testing.assert_array_equal(chain[name], array, err_msg=name, strict=True)


def _call(random, kernels, arrays):
    chosen, arguments, length = kernels[random.integers(len(kernels))], {}, None
    for name, declared in chosen.arguments.items():
        is_stream = isinstance(declared, Stream)
        shapes = [(length,)] if length is not None else [each.shape for each in arrays.values()]
        shapes = [shape for shape in shapes if shape] if is_stream else [declared.shape]
        fitting = [
            other
            for other, array in arrays.items()
            if array.dtype == declared.dtype and array.shape in shapes
        ]
        if fitting and random.random() < 0.9:
            arguments[name] = str(random.choice(fitting))
            length = len(arrays[arguments[name]]) if is_stream else length
        elif not is_stream:
            arguments[name] = random.integers(-9, 9, declared.shape, declared.dtype)[()]
        elif length is None:
            return None
        else:
            arguments[name] = None
    values = [arrays[given] if isinstance(given, str) else given for given in arguments.values()]
    zeros = [np.zeros(length, declared.dtype) for declared in chosen.arguments.values()]
    try:
        with np.errstate(over="ignore"):
            results = chosen.results_for(
                [zero if v is None else v for v, zero in zip(values, zeros, strict=True)]
            )
    except IndexError:
        return None
    names = random.choice(list("defghijlmnopq"), len(results), replace=False).tolist()
    arrays.update(zip(names, results, strict=True))
    return Call(chosen, names, **arguments)
