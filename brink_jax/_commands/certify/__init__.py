"""`brink certify`."""
