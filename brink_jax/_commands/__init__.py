"""The work of each command, from files to an outcome. The flags are in `_cli`."""
