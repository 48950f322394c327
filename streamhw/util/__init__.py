"""Errors, files, the cache, outside programs and rendering. Nothing here knows of hardware."""
