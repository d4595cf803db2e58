"""Users' own TFRecords, prepared TFDS folders and seqio's sources. None of it imports TensorFlow."""
