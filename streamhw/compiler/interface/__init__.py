"""A design as its host sees it: ports, buses, registers and the layout of its arrays."""
