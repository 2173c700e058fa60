"""`brink train`."""
