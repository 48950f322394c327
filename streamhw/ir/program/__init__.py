"""A whole program: statements over arrays in memory, whose bodies are scalar graphs."""
