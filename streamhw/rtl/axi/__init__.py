"""AXI4, AXI4-Lite and AXI4-Stream, with no knowledge of kernels."""
