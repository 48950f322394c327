"""Rewrites the loops that are not one nest, so that their work runs in a few long tasks.

`distribution` drives the others, and `mirroring` follows it. `sweeps` become nests only in a plan.
"""
