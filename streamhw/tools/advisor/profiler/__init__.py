"""Runs a program with probes around its possible idioms.

All of it runs inside the program's process, and must leave no trace there: it adds no
names, holds none of the program's objects, and never imports NumPy before the program does.
"""
