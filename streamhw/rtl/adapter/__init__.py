"""Between packed bytes in NumPy's layout and the beats of a core."""
