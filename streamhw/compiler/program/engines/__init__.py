"""Plans the hardware that takes over statements which reuse data on the chip."""
