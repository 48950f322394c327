"""The driver. It is also copied to boards, so it needs only Python 3.10 and NumPy 1.21."""
