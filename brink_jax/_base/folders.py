"""What the writer and the readers of a result folder share."""

FORMAT_VERSION = 1
FILES = ("summary.json", "results.csv", "arrays.npz", "report.html")
#: The subfolder that holds the work of an unfinished run.
PROGRESS = "brink-progress"
