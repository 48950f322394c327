"""Several kernels around one scratchpad: their plan, and the programs that run on it."""
