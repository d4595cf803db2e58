"""WebDataset tar shards as a source."""
