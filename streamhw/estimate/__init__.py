"""What a design costs and gains, modelled from its plan alone."""
