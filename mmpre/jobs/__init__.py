"""Whole-dataset jobs: export, cache, check, preview, profile and serve."""
