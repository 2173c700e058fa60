"""`brink convert`."""
