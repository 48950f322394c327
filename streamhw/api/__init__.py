"""What users call: `build`, `Accelerator`, `Chain`, and verification."""
