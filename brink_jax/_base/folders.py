"""What the writer and the readers of a result folder share."""

FORMAT_VERSION = 1
#: The subfolder that holds the work of an unfinished run.
PROGRESS = "brink-progress"
