"""The families' scores, as clu metrics."""
