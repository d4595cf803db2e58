"""The loader, its shard, and the way of a batch to the device."""
