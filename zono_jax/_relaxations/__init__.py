"""Relaxations of nonlinear functions: an interval goes in, and lines come out."""
