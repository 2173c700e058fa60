"""`brink compare`."""
