"""A design on a ULX3S board: its top level, a check through its pins, and its bitstream."""

from streamhw.util.errors import StreamhwError


class BoardCheckError(StreamhwError):
    """The board's top level misses timing, or fails in simulation."""
