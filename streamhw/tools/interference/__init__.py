"""A design's plain and predictable RTL beside other masters of memory. See docs/predictable.md."""
