"""The PyTorch bridge. Importing it does not import TensorFlow."""
