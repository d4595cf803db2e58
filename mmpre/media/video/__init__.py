"""Indexes and decodes video."""
