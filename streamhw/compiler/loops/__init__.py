"""Turns work on large items into loops over memories, without changing a bit of any result.

An item takes `trip_count` beats, which come from the fold. Each array operation gets as many
operators as that needs, its *lanes*, and a timetable that says at which beat each element passes.
Rearranging costs nothing: it only renames elements. An operation fetches its operands through a
delay where they were made a fixed number of beats before, and through a memory otherwise.
"""
