"""Moves a graph's floats to fixed point: integers, shifts and tables. See docs/formats.md.

`preparing` rewrites the graph while it still has floats, `ranges` runs it on samples, and
`lowering` gives each value its integer, by the arithmetic of `numbers` and `functions`. `faults`
follows each overflow to the results that it spoils.
"""
