"""A serial link from a host to an accelerator's registers and to a memory beside it."""
