"""The transcendental functions, each written once.

`functions` describes a function as a circuit of fixed-point `words`. `model` runs that circuit on
NumPy arrays and `hardware` turns it into a datapath, so the two cannot drift apart.
"""

NAMES = ("exp", "exp2", "expm1", "log", "log2", "log1p", "tanh", "arctan", "sin", "cos")
#: Each function's number of operands.
OPERANDS = dict.fromkeys(NAMES, 1) | {"power": 2}

#: The most that a result is from the true value, in units of its last place.
ERROR_ULPS = 2.0
