"""Readers of users' files, and Brink's own model files."""
