"""Guarantees by sampling, which hold with a stated confidence and are no proofs."""
