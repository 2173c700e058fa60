"""Models as users hand them over."""
