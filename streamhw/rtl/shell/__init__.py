"""A core behind AXI interfaces: control registers, data movers and the top level."""
