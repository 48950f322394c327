"""Chooses operators, folds, binds and places delays. The result is plain data: the plan."""
