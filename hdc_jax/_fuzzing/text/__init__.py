"""The search over texts, for any function of strings. No array holds one, so it runs in Python."""
