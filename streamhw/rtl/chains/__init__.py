"""A chain's RTL: a scratchpad between its kernels and memory, and what runs its programs."""
