"""What in an existing NumPy program is worth moving to an accelerator.

`recognition` finds the idioms, the `profiler` measures them into a `signature`, `machines` have
profiles, `prediction` multiplies the two, and `drafts` and `regions` write the kernels.
"""
