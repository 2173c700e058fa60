"""Runs notebooks, each in an empty folder. With --save, stores their outputs in them."""

import argparse
import tempfile
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient


def run(path: Path, *, save: bool) -> None:
    notebook, start = nbformat.read(path, as_version=4), time.monotonic()
    nbformat.validate(notebook)
    with tempfile.TemporaryDirectory() as folder:
        resources = {"metadata": {"path": folder}}
        NotebookClient(notebook, timeout=600, record_timing=False, resources=resources).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    shown = [output.get("data", {}) for output in outputs]
    pictures = sum(("image/png" in x) + x.get("text/html", "").count("<img") for x in shown)
    if not pictures:
        raise SystemExit(f"{path}: drew no picture")
    print(f"{path}: {pictures} pictures in {time.monotonic() - start:.0f} s")
    if save:
        for cell in notebook.cells:
            if cell.cell_type == "code":  # Progress depends on the machine.
                cell.outputs = [x for x in cell.outputs if x.get("name") != "stderr"]
        nbformat.write(notebook, path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="+", type=Path)
    parser.add_argument("--save", action="store_true")
    arguments = parser.parse_args()
    for each in arguments.notebooks:
        run(each, save=arguments.save)
