"""Finds idioms in source code. Nothing here imports NumPy: it also runs in the user's process."""
