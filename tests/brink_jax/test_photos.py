"""Photos as they come: mixed sizes, a file of class names, and a report of natural changes."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import brink_jax
from tests.brink_jax import graphs

RNG = np.random.default_rng(0)
SYNSETS = [
    "n00000001 tench, Tinca tinca",
    "n00000002 crane",
    "n00000003 crane",
    "n00000004 red fox",
]


def save(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype(np.uint8)).save(path)


def test_the_shorter_side_is_scaled_and_the_centre_cropped(tmp_path):
    wide = np.broadcast_to(np.arange(200)[None, :, None], (40, 200, 3))
    save(tmp_path / "0.png", wide)
    save(tmp_path / "1.png", wide.swapaxes(0, 1))
    x = brink_jax.load_dataset(tmp_path, shape=(8, 8), resize=10).x[..., 0]
    # A pixel spans 4 of the 200, and 21 of the 50 lie before the crop.
    ramp = np.broadcast_to(4 * np.arange(21, 29) + 1.5, (8, 8))
    np.testing.assert_allclose(x, [ramp, ramp.T], atol=0.5)
    with pytest.raises(brink_jax.InputError, match="--resize is from 8"):
        brink_jax.load_dataset(tmp_path, shape=(8, 8), resize=7)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + "\r\n".join(SYNSETS) + "\r\n\r\n",
        json.dumps({str(i): line.split(" ", 1) for i, line in enumerate(SYNSETS)}),
    ],
)
def test_a_file_names_the_classes_of_which_a_few_have_folders(tmp_path, text):
    (names := tmp_path / "names").write_text(text, "utf-8")
    for folder in ("n00000003", "red_fox", "tench"):
        save(tmp_path / "photos" / folder / "0.png", np.zeros((2, 2)))
    data = brink_jax.load_dataset(tmp_path / "photos", classes=names)
    assert data.y.tolist() == [2, 3, 0]
    assert data.classes == ("tench", "crane (1)", "crane (2)", "red fox")
    save(tmp_path / "photos" / "crane" / "0.png", np.zeros((2, 2)))
    with pytest.raises(brink_jax.InputError, match="'crane' is not among"):
        brink_jax.load_dataset(tmp_path / "photos", classes=names)


@pytest.mark.slow
def test_natural_changes_of_photos_are_named_and_tabled(brink):
    # Light if the mean is over a half.
    weights = np.stack([np.zeros(192), np.full(192, 1 / 192)], axis=1).astype(np.float32)
    nodes = [graphs.node("Flatten", ["x"], ["f"]), graphs.node("Gemm", ["f", "w", "b"], ["y"])]
    graph = graphs.model(nodes, [1, 3, 8, 8], w=weights, b=[0.5, 0])
    graphs.save(graph, Path("m.onnx"))
    for i, grey in enumerate((143, 160, 255)):
        save(f"photos/{i}.png", np.full((9 + i, 20 - i, 3), grey))
    Path("names.txt").write_text("<dark>\nlight\n")
    flags = ("--strategy", "brightness,blur", "--max-queries", 40, "--shrink", "--out", "a")
    run = brink("fuzz", "m.onnx", "photos", "--class-names", "names.txt", *flags, "--json")
    assert "cropped to 8×8" in run.summary["rules"]["shape"]
    counts = {kind: row["alone"] for kind, row in run.summary["per_change"].items()}
    assert counts == {"brightness": 2, "blur": 0}
    with open("a/results.csv", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["change"] for row in rows] == ["brightness −12%", "brightness −22%", ""]
    assert rows[2]["queries"] == "40"
    page = Path("a/report.html").read_text("utf-8")
    assert "light (52%) → &lt;dark&gt; (50%); brightness −12%" in page
    assert brink("replay", "a", "m.onnx", "--json").summary["reproduced"] == 2
    flags = "--resize", 9, "--eps", 0.1, "--method", "attack", "--json"
    assert brink("certify", "m.onnx", "photos", *flags).summary["falsified"] == 1
