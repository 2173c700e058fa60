"""From a Python function to a list of layers. Nothing here computes with arrays."""
