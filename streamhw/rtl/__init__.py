"""Amaranth components that do what a plan says: the core, and the shells around it."""
