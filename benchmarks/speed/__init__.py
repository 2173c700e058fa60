"""Times Brink and its peers on the same work. See benchmarks/README.md."""
