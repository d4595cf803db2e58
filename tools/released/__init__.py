"""Compares the working tree with a release, through the public surface alone. Run it with `tools/compare-release`."""
