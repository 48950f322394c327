"""Integer arithmetic that Python lacks."""

from typing import Any


def ceil_div(dividend: Any, divisor: Any) -> Any:
    """Exact for integers of any size, and for NumPy arrays of them."""
    return -(-dividend // divisor)
