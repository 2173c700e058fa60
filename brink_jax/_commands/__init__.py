"""The work of each command, from files to an outcome. Its options are in `_api`."""
