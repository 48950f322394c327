"""Runs a program with probes around its possible idioms.

`running` starts the process. All the rest runs inside it, and must leave no trace there: it adds no
names, holds none of the program's objects, and never imports NumPy before the program does.
"""
