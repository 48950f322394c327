"""Writes an observed expression or loop as a kernel."""
