"""Indexes and decodes audio."""
