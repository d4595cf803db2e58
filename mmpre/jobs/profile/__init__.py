"""`mmpre profile`."""
