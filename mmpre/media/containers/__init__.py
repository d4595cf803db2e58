"""Media containers: opening them, listing and fetching their packets, and finding damage."""
