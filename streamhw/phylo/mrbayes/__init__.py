"""Unmodified MrBayes on the tree engine, through a library that stands in for BEAGLE."""
