"""`mmpre check`."""
