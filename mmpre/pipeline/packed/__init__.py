"""`pack=True`: rows are counted from their plans, assigned to sequences, and merged before they are decoded."""
