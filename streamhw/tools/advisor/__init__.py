"""What in an existing NumPy program is worth moving to an accelerator.

`recognition` finds the idioms, `observing` measures them into a `signature`, `profiles` describe
machines, `prediction` multiplies the two, and `extraction` writes the kernels.
"""
