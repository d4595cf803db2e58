"""Bytes to arrays: probe, frames, audio and images. No TensorFlow."""
