"""Files that earlier releases wrote open whole, and those of a later format are refused."""

import dataclasses
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors
import safetensors.numpy

import hdc_jax
import mimicry_jax
from brink_jax import load_model, save_model
from brink_jax._formats.data.results import read_results
from tests.brink_jax.damage import damaged, survivors

V1 = Path(__file__).parent / "stored" / "v1"
EXPECTED = dict(np.load(V1 / "expected.npz"))
IMAGES, FEATURES = (np.load(V1 / f"{name}.npz")["x"] for name in ("images", "features"))
CHECKPOINT = Path("generator.safetensors.training/checkpoint.safetensors")
RESUME = "train generator images.npz --out generator.safetensors --steps 2 --batch-size 4"
RESUME = (*RESUME.split(), "--no-augment", "--overwrite", "--json")
OUTPUTS = {
    "classifier": (lambda model, x: model(x), IMAGES / np.float32(255)),
    "hdc_record": (hdc_jax.similarities, IMAGES),
    "hdc_projection": (lambda m, x: hdc_jax.similarities(m, m.quantise(x)), FEATURES),
    "generator": (lambda model, x: model(*x), (EXPECTED["z"], np.arange(3))),
}


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A copy of the files in the working directory, and the preset that the checkpoint has."""
    shutil.copytree(V1, tmp_path, dirs_exist_ok=True)
    preset = mimicry_jax.preset

    def narrow(*args):
        architecture, training = preset(*args)
        return dataclasses.replace(architecture, channels=(4, 4, 4), z_dim=4, w_dim=4), training

    monkeypatch.setattr(mimicry_jax, "preset", narrow)


def contents(path):
    with safetensors.safe_open(path, "np") as file:
        return safetensors.numpy.load_file(path), file.metadata()


@pytest.mark.versions
@pytest.mark.parametrize("name", OUTPUTS)
def test_a_model_computes_what_it_did_and_loses_nothing(tmp_path, name):
    model, (function, xs) = load_model(V1 / f"{name}.safetensors"), OUTPUTS[name]
    with jax.default_matmul_precision("highest"):
        outputs = jax.jit(jax.vmap(function, (None, 0)))(model, xs)
    np.testing.assert_allclose(outputs, EXPECTED[name], rtol=1e-4, atol=1e-5)

    save_model(tmp_path / "again", model)
    (old, then), (new, now) = contents(V1 / f"{name}.safetensors"), contents(tmp_path / "again")
    np.testing.assert_equal(new, old)
    assert json.loads(now["config"]).items() >= json.loads(then["config"]).items()


def test_training_takes_up_its_checkpoint(brink, stored):
    Path("generator.safetensors").unlink()
    assert brink(*RESUME).summary["step"] == 2
    np.testing.assert_equal(
        contents("generator.safetensors")[0], contents(V1 / "generator.safetensors")[0]
    )
    assert CHECKPOINT.read_bytes() == (V1 / CHECKPOINT).read_bytes()


@pytest.mark.parametrize(("folder", "model"), [("fuzz", "hdc_record"), ("boundary", "classifier")])
def test_results_replay(brink, stored, folder, model):
    found = json.loads(Path(folder, "summary.json").read_text())["found"]
    summary = brink("replay", folder, f"{model}.safetensors", "--json").summary
    assert summary["reproduced"] == summary["total"] == found > 0


@pytest.mark.parametrize(
    ("path", "command"),
    [
        ("classifier.safetensors", ("certify", "classifier.safetensors", "images.npz", "--eps", 0)),
        ("hdc_record.safetensors", ("fuzz", "hdc_record.safetensors", "images.npz")),
        (CHECKPOINT, RESUME),
        ("fuzz/summary.json", ("replay", "fuzz", "hdc_record.safetensors")),
    ],
)
def test_a_later_format_is_refused(brink, stored, path, command):
    path = Path(path)
    if path.suffix == ".json":
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    else:
        arrays, metadata = contents(path)
        safetensors.numpy.save_file(arrays, path, metadata | {"format_version": "99"})
    before, refused = path.read_bytes(), brink(*command)
    assert refused.status == 2
    assert f"{path.name}: has format version 99" in refused.err
    assert path.read_bytes() == before


@pytest.mark.parametrize("name", ["classifier", "hdc_projection", "generator"])
def test_damage_to_a_model_gives_only_clear_errors(tmp_path, name):
    data = (V1 / f"{name}.safetensors").read_bytes()
    header = 8 + int.from_bytes(data[:8], "little")
    survivors(load_model, tmp_path / "model", damaged(data, 300, span=header))


def test_damage_to_results_gives_only_clear_errors(tmp_path):
    data = (V1 / "fuzz" / "arrays.npz").read_bytes()
    assert survivors(read_results, tmp_path / "arrays.npz", damaged(data, 300))
