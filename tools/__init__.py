"""Programs for working on mmpre."""
