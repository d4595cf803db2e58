"""The trainer's side of the tf.data service."""
