"""Turns work on large items into loops over memories, without changing a bit of any result.

An item takes `trip_count` beats. Each array operation gets a few operators, its *lanes*, and a
timetable that says at which beat each element passes. Rearranging costs nothing: it only renames
elements. An operation fetches its operands through a delay where they were made a fixed number of
beats before, and through a memory otherwise.
"""
