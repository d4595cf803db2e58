"""What is derived from a manifest's columns: targets other than one class, sampling weights, and windows."""
