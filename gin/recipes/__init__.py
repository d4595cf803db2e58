"""The built-in recipes, as gin files."""
