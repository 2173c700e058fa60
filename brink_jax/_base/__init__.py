"""What every part of the shell uses: errors, size limits, atomic writes and deadlines."""
