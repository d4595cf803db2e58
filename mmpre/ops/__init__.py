"""Tensors to tensors, a module per subject. No feature keys or gin."""
