"""Integer arithmetic that Python lacks."""

import math
from typing import Any


def ceil_div(dividend: Any, divisor: Any) -> Any:
    """Exact for integers of any size, and for NumPy arrays of them."""
    return -(-dividend // divisor)


def divisors(number: int) -> list[int]:
    """Rising from 1."""
    low = [d for d in range(1, math.isqrt(number) + 1) if number % d == 0]
    return sorted({*low, *(number // d for d in low)})


def power_of_two(least: float) -> int:
    return 1 << (max(1, math.ceil(least)) - 1).bit_length()
