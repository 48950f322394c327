"""Amaranth components that do what a plan says, and the Verilog top that joins them."""
