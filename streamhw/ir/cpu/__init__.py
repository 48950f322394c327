"""A graph as a fast function of arrays: native code, or node by node in NumPy or CuPy."""

from streamhw.ir.cpu.native import NativeFunction

__all__ = ["NativeFunction"]
