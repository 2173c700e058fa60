"""Ensembles of decision trees: their values, the leaves that a box can reach, and splitting."""
