"""Floating point: bounds on rounding error, and boxes that are rounded the safe way."""
