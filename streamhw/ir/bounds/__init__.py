"""How far NumPy's results may lie from the interpreter's, where its bits are not fixed."""
