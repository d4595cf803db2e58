"""The worker processes behind `workers=N`. Only a worker, or a `WorkerStream`, imports TensorFlow."""
