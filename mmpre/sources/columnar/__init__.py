"""Manifests that may hold their media: Parquet, Arrow, the folders of the Hugging Face Hub, and data in memory."""
