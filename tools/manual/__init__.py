"""Writes docs/reference.md from the code's signatures and docstrings. Run `tools/write-reference`."""
