"""From gin files to traced steps: configuration, recipe, program and fingerprint."""
