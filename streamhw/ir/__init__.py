"""The typed graph of a kernel, its interpreter, and the passes over it."""
