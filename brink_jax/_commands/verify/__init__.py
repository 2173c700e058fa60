"""`brink verify`."""
