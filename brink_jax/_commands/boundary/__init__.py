"""`brink boundary`."""
