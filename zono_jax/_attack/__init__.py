"""The search for counterexamples. It proves nothing, so it has no rounding terms."""
