"""`mmpre export` and `mmpre cache`, and the shard writer that they share."""
