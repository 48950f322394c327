"""Plans the hardware that takes over statements which reuse data on the chip.

Each kind has an `Engine` and an `EnginePlanner`, which `planning.ENGINES` lists. Its hardware and
its model have the same name in `rtl.program` and `estimate.program`.
"""
