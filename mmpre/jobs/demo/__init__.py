"""`mmpre demo`."""
