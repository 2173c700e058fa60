"""`brink fuzz`."""
