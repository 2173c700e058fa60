import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from brink_jax import InputError
from brink_jax._base.atomic import replacing
from brink_jax._results import Gallery, Outcome, Table, Tile
from brink_jax._results.folder import write_folder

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


def test_new_results_replace_the_old_and_no_other_file(tmp_path):
    write_folder(tmp_path, OUTCOME, "fuzz", RUN)
    (tmp_path / "notes.txt").write_text("mine")
    write_folder(tmp_path, Outcome("", {}), "fuzz", RUN)
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert not list(tmp_path.glob("images/*"))


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("fuzz m d --out full", "is not empty; pass --overwrite"),
        ("fuzz m d --out full/file --overwrite", "is a file"),
        ("fuzz m d --out full/file/below", "cannot write"),
        ("train hdc d --out full --overwrite", "is a folder"),
        ("train hdc d --out full/file", "exists; pass --overwrite"),
    ],
)
def test_an_unusable_place_is_refused_before_the_work(brink, command, cause):
    Path("full").mkdir()
    Path("full/file").touch()
    refused = brink(*command.split())
    assert (refused.status, cause in refused.err) == (2, True)
    assert sorted(map(str, Path().rglob("*"))) == ["full", "full/file"]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def fill_the_disk():
        with replacing(tmp_path / "model") as file:
            file.write(b"half")
            raise OSError(28, "No space left on device")

    (tmp_path / "model").write_bytes(b"old")
    with pytest.raises(InputError, match="No space left"):
        fill_the_disk()
    assert [(p.name, p.read_bytes()) for p in tmp_path.iterdir()] == [("model", b"old")]
