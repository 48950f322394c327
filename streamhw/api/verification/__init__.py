"""Shows by simulation that the Verilog computes what NumPy does. See docs/verification.md."""
