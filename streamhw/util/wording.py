"""Counts and quantities, as messages and reports show them."""

import math
from decimal import Decimal


def counted(count: float, noun: str) -> str:
    text = f"{count:,}" if isinstance(count, int) else f"{count:.4g}"
    return f"{text} {noun}{'' if count == 1 else 's'}"


def fca_count(count: int) -> str:
    return f"{count:,} FCA{'s' * (count != 1)}"


def times(ratio: float) -> str:
    if ratio < 0.995:
        return f"{Decimal(f'{ratio:.2g}'):f}x"
    return f"{ratio:,.{int(ratio < 100)}f}x"


def scaled(value: float, unit: str = "") -> str:
    value = float(f"{value:.3g}")
    power = max(-4, min(6, math.floor(math.log10(value) / 3))) if value else 0
    return f"{value / 1000.0**power:.3g} {'pnum kMGTPE'[power + 4].strip()}{unit}".strip()
