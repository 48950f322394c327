"""The operators on many random and directed cases.

The RTL of add, multiply and divide must equal NumPy bit for bit, and that of the dot product
its model. It and the transcendental functions must be within their stated error of MPFR.
The exit status is 1 if any check fails.
Run it from the checkout: python -m benchmarks.operator_accuracy
"""

import argparse
import sys
from collections import Counter

import numpy as np

from streamhw.operators import decode, error_ulps, evaluate, operator_for
from streamhw.operators.base import Signature, Target
from streamhw.operators.elementary import OPERANDS
from streamhw.operators.scalars import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, from_bits, to_bits
from tests.operators.bench import Bench
from tests.operators.cases import directed_operands, elementary_operands
from tests.operators.oracle import dot_errors, ulp_errors

TARGET = Target("ecp5", 200)
TUNED = Target("ecp5", 200, primitives=True)
BATCH = 10_000
DOT_CASES = 5 * 10**6
DOT_COLUMNS = ("Cases", "Cancellations", "Subnormal factors", "Subnormal results", "Mismatches")
NUMPY = {"add": np.add, "mul": np.multiply, "div": np.divide}
CASES = {FLOAT32: 10**8, FLOAT64: 10**7}
ELEMENTARY_CASES = 10**6
COLUMNS = ("Cases", "Ties", "Cancellations", "Subnormal results", "Overflows", "Mismatches")


def hard_cases(name, a, b, result):
    """Counts what the operands really reach. float64 can show only a binary32 tie."""
    info = np.finfo(result.dtype)
    exact = NUMPY[name](a.astype(np.float64), b.astype(np.float64))
    other = 2 * exact - result
    size = np.abs(result)
    return {
        "Ties": np.isfinite(other) & (other != result) & (other.astype(result.dtype) == other),
        "Cancellations": (name == "add") & (size < np.abs(a) * 2.0**-10),
        "Subnormal results": (size > 0) & (size < info.smallest_normal),
        "Overflows": np.isinf(result) & np.isfinite(a) & np.isfinite(b) & (b != 0),
    }


def arithmetic_row(bench, operator, cases, rng):
    name, type_ = operator.signature.name, operator.signature.result
    counts = Counter()
    for batch in range(-(-cases // BATCH)):
        if batch % 4:
            operands = rng.integers(0, 1 << type_.width, (2, BATCH), dtype=np.uint64)
        else:
            operands = directed_operands(rng, name, (type_, type_), BATCH)
        a, b = (from_bits(bits, f"float{type_.width}") for bits in operands)
        result = NUMPY[name](a, b)
        wanted = np.where(np.isnan(result), np.uint64(type_.nan), to_bits(result))
        flags = hard_cases(name, a, b, result)
        flags["Mismatches"] = bench.run(operator, *operands) != wanted
        counts.update(
            {column: np.count_nonzero(flag) for column, flag in flags.items()}, Cases=BATCH
        )
        if batch % 1000 == 999:
            print(f"{operator.module_name}: {counts['Cases']:,} of {cases:,}", file=sys.stderr)
    return counts


def arithmetic(scale, rng):
    signatures = [Signature(name, (t, t), t) for t in CASES for name in NUMPY]
    operators = [operator_for(signature, TARGET) for signature in signatures]
    bench, passed = Bench(operators, optimise="-O2"), True
    print(f"| Operator | {' | '.join(COLUMNS)} |\n|{' --- |' * (len(COLUMNS) + 1)}")
    for operator in operators:
        type_ = operator.signature.result
        with np.errstate(all="ignore"):
            counts = arithmetic_row(bench, operator, int(scale * CASES[type_]), rng)
        cells = {column: f"{counts[column]:,}" for column in COLUMNS}
        if type_ == FLOAT64:
            cells["Ties"] = "not counted"
        row = " | ".join(cells.values())
        print(f"| binary{type_.width} {operator.signature.name} | {row} |", flush=True)
        passed &= not counts["Mismatches"]
    return passed


def dots(scale, rng):
    """The RTL against the model, and every hundredth batch against exact arithmetic."""
    kinds = [(FLOAT32, 2), (FLOAT32, 4), (FLOAT32, 8), (FLOAT64, 4)]
    operators = [operator_for(Signature("dot", (t,) * 2 * n, t), TUNED) for t, n in kinds]
    bench, passed = Bench(operators, optimise="-O2"), True
    print(f"| Operator | {' | '.join(DOT_COLUMNS)} | Of the bound |\n|{' --- |' * 7}")
    for operator, (type_, terms) in zip(operators, kinds, strict=True):
        counts, worst = Counter(), 0.0
        for batch in range(max(1, int(scale * DOT_CASES) // BATCH)):
            operands = directed_operands(rng, "dot", operator.signature.operands, BATCH)
            bits = bench.run(operator, *operands)
            factors, size = decode(np.array(operands), type_), np.abs(decode(bits, type_))
            least = 2.0 ** (1 - type_.bias)
            with np.errstate(all="ignore"):
                largest = np.abs(factors[::2] * factors[1::2]).max(axis=0)
            flags = [
                size < largest * 2.0**-10,
                ((factors != 0) & (np.abs(factors) < least)).any(axis=0) & (size >= least),
                (size > 0) & (size < least),
                bits != operator.model(*operands),
            ]
            counts.update(
                dict(zip(DOT_COLUMNS, [BATCH, *map(np.count_nonzero, flags)], strict=True))
            )
            if batch % 100 == 0:
                worst = max(worst, dot_errors(type_, operands, bits).max())
        row = " | ".join(f"{counts[column]:,}" for column in DOT_COLUMNS)
        print(f"| binary{type_.width}, {terms} terms | {row} | {worst:.2f} |", flush=True)
        passed &= worst <= 1 and not counts["Mismatches"]
    return passed


def elementary(scale, rng):
    formats = {"binary16": FLOAT16, "bfloat16": BFLOAT16, "binary32": FLOAT32, "binary64": FLOAT64}
    passed = True
    print(f"| Largest error, ulp | {' | '.join(OPERANDS)} |\n|{' --- |' * (len(OPERANDS) + 1)}")
    for label, type_ in formats.items():
        cells = []
        for name in OPERANDS:
            operands = elementary_operands(rng, name, type_, int(scale * ELEMENTARY_CASES))
            results = evaluate(name, (type_,) * len(operands), type_, *operands)
            worst = ulp_errors(name, type_, operands, results).max()
            passed &= worst <= error_ulps(name, type_)
            cells.append(f"{np.ceil(100 * worst) / 100:.2f}")
        print(f"| {label} | {' | '.join(cells)} |", flush=True)
    return passed


def main():
    parts = {"arithmetic": arithmetic, "dots": dots, "elementary": elementary}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--scale", type=float, default=1, help="times the number of cases")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chosen = [options.only] if options.only else parts
    verdicts = [parts[name](options.scale, np.random.default_rng(options.seed)) for name in chosen]
    return not all(verdicts)


if __name__ == "__main__":
    sys.exit(main())
