"""How fast a machine's devices do each idiom. See docs/advisor.md."""
