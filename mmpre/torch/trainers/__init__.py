"""Loaders as the data sets of the transformers `Trainer` and its subclasses."""
