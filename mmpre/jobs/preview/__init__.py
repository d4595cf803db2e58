"""`mmpre preview`."""
