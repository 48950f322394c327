"""Answers questions about a program, and never changes one."""
