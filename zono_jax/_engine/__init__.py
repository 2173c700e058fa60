"""The analysis: a forward step for each layer, and backward passes that tighten it."""
