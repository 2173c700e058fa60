import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from brink_jax import InputError
from brink_jax._base.atomic import replacing
from brink_jax._results import Gallery, Outcome, Table, Tile
from brink_jax._results.folder import choose_folder, write_folder

RUN = {"command": "brink fuzz <a>", "device": "cpu", "versions": {"jax": "0"}}
PIXELS = np.arange(12, dtype=np.uint8).reshape(3, 4, 1)
OUTCOME = Outcome(
    "<script>alert(1)</script>",
    {"total": np.int64(2), "mean": np.float32("nan")},
    columns={"name": ["=1+1", "<b>.png"], "margin": np.array([-1.5, 2])},
    arrays={"margin": np.array([-1.5, 2])},
    sections=[Table("T", ["<b>"], [["<b>.png"]]), Gallery("G", [Tile([PIXELS], '"><b>')])],
    images={1: PIXELS / np.float32(255)},
)


def test_a_folder_reads_back(tmp_path):
    write_folder(tmp_path, OUTCOME, "fuzz", RUN)
    summary = json.loads((tmp_path / "summary.json").read_text(), parse_constant=pytest.fail)
    assert [summary[key] for key in ("format_version", "kind", "total", "mean")] == [
        1,
        "fuzz",
        2,
        None,
    ]
    assert np.load(tmp_path / "arrays.npz")["margin"].tolist() == [-1.5, 2]
    np.testing.assert_array_equal(
        Image.open(tmp_path / "images/candidate-00001.png"), PIXELS[..., 0]
    )


def test_users_text_stays_text(tmp_path):
    write_folder(tmp_path, OUTCOME, "fuzz", RUN)
    rows = list(csv.reader((tmp_path / "results.csv").read_text().splitlines()))
    assert rows == [["name", "margin"], ["'=1+1", "-1.5"], ["<b>.png", "2.0"]]
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "&lt;script&gt;" in page
    assert not any(tag in page for tag in ("<script>", "<b>", "<a>"))


def test_results_are_replaced_only_when_asked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = choose_folder(None, "fuzz", overwrite=False)
    write_folder(first, OUTCOME, "fuzz", RUN)
    (first / "notes.txt").write_text("mine")
    assert choose_folder(None, "fuzz", overwrite=False) == Path("brink-fuzz-2")
    with pytest.raises(InputError, match="--overwrite"):
        choose_folder(first, "fuzz", overwrite=False)
    write_folder(choose_folder(first, "fuzz", overwrite=True), Outcome("", {}), "fuzz", RUN)
    assert (first / "notes.txt").read_text() == "mine"
    assert not list(first.glob("images/*"))


def test_an_unusable_folder_is_refused_before_the_work(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="is a file"):
        choose_folder(tmp_path / "file", "fuzz", overwrite=True)
    with pytest.raises(InputError, match="cannot write"):
        choose_folder(tmp_path / "file" / "below", "fuzz", overwrite=False)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def fill_the_disk():
        with replacing(tmp_path / "model") as file:
            file.write(b"half")
            raise OSError(28, "No space left on device")

    (tmp_path / "model").write_bytes(b"old")
    with pytest.raises(InputError, match="No space left"):
        fill_the_disk()
    assert [(p.name, p.read_bytes()) for p in tmp_path.iterdir()] == [("model", b"old")]
