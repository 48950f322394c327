"""The passes from a kernel's graph of arrays to the scalar work of one FCA."""
