"""Branch and bound against a clock, for `brink verify` and `brink certify`."""
