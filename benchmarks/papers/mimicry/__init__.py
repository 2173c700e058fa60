"""The Mimicry paper's experiments."""
