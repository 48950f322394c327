"""Record a program's kernel calls once, profile them, and replay all or a sample on any design."""
