"""What is worked out once from a manifest and kept on the local disk: copies of its media, and its parsed rows."""
