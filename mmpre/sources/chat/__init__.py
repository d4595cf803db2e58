"""Conversations in every dialect, for Molmo and the chat recipes."""
