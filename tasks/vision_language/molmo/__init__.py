"""`molmo`: crops of images, and a tokenized conversation."""
