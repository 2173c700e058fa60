"""From an input to its hypervector."""
