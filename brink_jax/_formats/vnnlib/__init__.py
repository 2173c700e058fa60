"""VNN-LIB files: `query` reads one, and `answer` writes the answer. `syntax` needs no JAX."""
