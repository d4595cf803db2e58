"""What the benchmarks share: pinned processes, rounds of turns, the decoding floor, and tables."""
