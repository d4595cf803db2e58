"""`mmpre serve`: the dispatcher and the workers of a tf.data service."""
