"""Recipes as streams of batches: order, seeds, batching, resume and mixtures."""
