"""Vocabularies, and operations on token sequences."""
