"""The on-disk formats: write, index and read shards."""
