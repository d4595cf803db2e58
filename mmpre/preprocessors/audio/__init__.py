"""Steps for audio."""
