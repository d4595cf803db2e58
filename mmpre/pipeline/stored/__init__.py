"""Rows from caches, and examples from exports."""
