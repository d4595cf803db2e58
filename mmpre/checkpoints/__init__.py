"""Hugging Face checkpoints as recipes: `hf:NAME` and `hf:FOLDER`. Nothing here imports TensorFlow or transformers."""
