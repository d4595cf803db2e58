"""Annotation files to rows. No TensorFlow."""
