"""Tests of mmpre."""
