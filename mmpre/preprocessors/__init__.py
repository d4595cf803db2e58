"""Gin-configurable seqio steps over feature dicts."""
