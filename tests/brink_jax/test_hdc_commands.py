import csv
import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import brink_jax
import hdc_jax
from brink_jax._formats import store
from tests.hdc_jax import plain

SHAPE = (9, 8, 3)
XS, Y = plain.blobs(40, SHAPE, seed=1, noise=90)
WEIGHTS = np.random.default_rng(0).normal(size=(216, 3)).astype(np.float32)
BOX = f"{__name__}:box"
box = brink_jax.black_box(lambda xs: (xs.reshape(len(xs), -1) - 0.5) @ WEIGHTS, 3)


def box_labels(xs):
    return ((xs.reshape(len(xs), -1) / 255 - 0.5) @ WEIGHTS).argmax(axis=1)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hdc")
    model = hdc_jax.init(jax.random.key(0), SHAPE, 3, dim=500, values="level")
    model = hdc_jax.fit(model, *plain.blobs(90, SHAPE))
    brink_jax.save_model(folder / "model", model)
    np.savez(folder / "data.npz", x=XS, y=Y)
    return model, folder / "model", folder / "data.npz"


def rows(folder):
    with Path(folder, "results.csv").open() as file:
        return list(csv.DictReader(file))


def test_a_stored_model_comes_back_whole(files, tmp_path):
    rng = np.random.default_rng(0)
    imported = hdc_jax.from_arrays(
        plain.signs(rng, 2, 33), [3, -4, 9], rng.random((2, 33)), shape=(2,), low=[-1, -2]
    )
    for model in (files[0], imported):
        brink_jax.save_model(tmp_path / "model", model)
        loaded = brink_jax.load_model(tmp_path / "model")
        assert jax.tree.structure(loaded) == jax.tree.structure(model)
        for a, b in zip(jax.tree.leaves(loaded), jax.tree.leaves(model), strict=True):
            np.testing.assert_array_equal(a, b, strict=True)
    with pytest.raises(brink_jax.InputError, match="your own code"):
        brink_jax.save_model(tmp_path / "own", dataclasses.replace(imported, encoder=len))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("prototypes", lambda a: a * 0 + 32767, "an entry past"),
        ("prototypes", lambda a: a[:2], "must be int16"),
        ("grid", lambda a: a[:, ::-1], "far enough above"),
        ("values", lambda a: a[:9], "different numbers of levels"),
    ],
)
def test_a_damaged_model_is_refused(files, tmp_path, name, change, message):
    kind, config, arrays = store.read(files[1])
    store.write(tmp_path / "model", kind, config, arrays | {name: change(arrays[name])})
    with pytest.raises(brink_jax.InputError, match=message):
        brink_jax.load_model(tmp_path / "model")


@pytest.mark.slow
def test_fuzz_shrink_and_replay(brink, files):
    model, path, data = files
    flags = ("--strategy", "mixed", "--max-distance", 0.15, "--json")
    run = brink("fuzz", path, data, *flags, "--out", "a", "--fail-under", 0.99)
    found, summary = dict(np.load("a/arrays.npz")), run.summary
    assert run.status == 1
    assert 5 <= summary["found"] == len(found["index"]) < summary["total"] == len(rows("a")) == 40
    np.testing.assert_array_equal(found["original"], XS[found["index"]], strict=True)
    np.testing.assert_array_equal(plain.labels(model, found["original"]), found["label_before"])
    np.testing.assert_array_equal(plain.labels(model, found["adversarial"]), found["label_after"])
    assert (found["label_before"] != found["label_after"]).all()
    original = found["original"].reshape(summary["found"], -1).astype(float)
    l2 = np.linalg.norm(found["adversarial"].reshape(original.shape) - original, axis=1)
    l2 /= np.linalg.norm(original, axis=1)
    assert summary["mean_l2"] == pytest.approx(l2.mean())
    assert summary["most_vulnerable"][0] == found["index"][l2.argmin()]
    per_class = [summary["per_class"][c]["found"] for c in "012"]
    np.testing.assert_array_equal(per_class, np.bincount(found["label_before"], minlength=3))
    assert "The most vulnerable inputs" in Path("a/report.html").read_text()

    small = brink("fuzz", path, data, *flags, "--out", "b", "--batch-size", 3, "--shrink").summary
    shrunk = np.load("b/arrays.npz")
    assert (small["queries"], small["median_l0_before_shrinking"]) == (
        summary["queries"],
        summary["median_l0"],
    )
    assert small["median_l0"] < summary["median_l0"] / 2
    kept = shrunk["adversarial"] != found["original"]
    np.testing.assert_array_equal(shrunk["adversarial"][kept], found["adversarial"][kept])

    again = brink("replay", "b", path, "--json", "--fail-under", 0.1)
    assert again.status == 1
    assert again.summary["reproduced"] == again.summary["same_label"] == summary["found"]
    flips = box_labels(found["original"]) != box_labels(found["adversarial"])
    assert brink("replay", "a", BOX, "--json").summary["reproduced"] == flips.sum()
    assert "would destroy" in brink("replay", "a", path, "--out", "a", "--overwrite").err


def test_a_black_box_is_fuzzed_against_an_hdc_model(brink, files):
    model, path, data = files
    assert brink("fuzz", BOX, data, "--against", path, "--out", "a", "--json").summary["found"] > 30
    found = np.load("a/arrays.npz")
    np.testing.assert_array_equal(box_labels(found["adversarial"]), found["label_after"])
    np.testing.assert_array_equal(plain.labels(model, found["adversarial"]), found["other_label"])
    assert (found["label_after"] != found["other_label"]).all()
    assert brink("replay", "a", path, "--json").summary["reproduced"] == 0


@pytest.mark.slow
def test_features_are_trained_fuzzed_to_a_target_and_replayed(brink):
    xs, y = plain.blobs(60, (21,), noise=40)
    features = (xs * np.geomspace(1e-3, 1e3, 21) - 0.1).astype(np.float32)
    features[:, 0] = 7
    np.savez("data.npz", x=features, y=y)
    flags = ("--dim", 300, "--levels", 400, "--encoder", "projection", "--epochs", 1, "--json")
    summary = brink("train", "hdc", "data.npz", "--test", "data.npz", "--out", "m", *flags).summary
    model = brink_jax.load_model("m")
    quantise = jax.vmap(model.quantise)
    assert summary["test_accuracy"] == np.mean(plain.labels(model, quantise(features)) == y) > 0.9

    run = brink("fuzz", "m", "data.npz", "--target", 2, "--out", "a", "--json")
    found = np.load("a/arrays.npz")
    assert run.summary["found"] >= 30
    assert {row["status"] for row in rows("a") if row["label_before"] == "2"} == {"already_target"}
    np.testing.assert_array_equal(quantise(found["adversarial_features"]), found["adversarial"])
    assert (plain.labels(model, found["adversarial"]) == 2).all()
    assert brink("replay", "a", "m", "--json").summary["reproduced"] == run.summary["found"]


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="is about a CPU's cores")
def test_training_takes_every_core_and_learns_the_same_sums(tmp_path):
    np.savez(tmp_path / "data.npz", x=XS[:39], y=Y[:39])
    flags = [
        "train",
        "hdc",
        tmp_path / "data.npz",
        "--dim",
        "64",
        "--out",
        tmp_path / "m",
        "--json",
    ]
    env = {k: v for k, v in os.environ.items() if k not in ("JAX_NUM_CPU_DEVICES", "XLA_FLAGS")}
    out = subprocess.check_output([sys.executable, "-m", "brink_jax", *flags], env=env)
    if hasattr(os, "sched_getaffinity"):
        assert json.loads(out)["run"]["devices"] == min(len(os.sched_getaffinity(0)), 32)
    model = brink_jax.load_model(tmp_path / "m")
    sums = np.eye(3, dtype=int)[Y[:39]].T @ plain.queries(model, XS[:39])
    np.testing.assert_array_equal(model.accumulators, sums)


def test_harden_learns_half_of_the_findings(brink, files):
    model, path, data = files
    summary = brink("harden", path, data, "--out", "hard", "--test", data, "--json").summary
    hardened = brink_jax.load_model("hard")
    assert summary["retrained"] == summary["found"] // 2 == summary["found"] - summary["held_out"]
    # Each example adds 1 or -1 to each dimension of one class.
    added = np.abs(np.asarray(hardened.accumulators - model.accumulators)).max(axis=1)
    assert added.sum() == summary["retrained"]
    assert summary["attack_rate_after"] < summary["attack_rate_before"] == 1
    assert summary["fresh_rate_after"] > 0.5
    assert summary["accuracy_before"] == np.mean(plain.labels(model, XS) == Y)
    assert summary["accuracy_after"] == np.mean(plain.labels(hardened, XS) == Y)


@pytest.mark.parametrize(
    ("flags", "linf", "l0"), [(("--eps", "4/255"), 4, None), (("--l0", 1), None, 1)]
)
@pytest.mark.slow
def test_certify_proves_or_breaks(brink, files, flags, linf, l0):
    model, path, data = files
    summary = brink("certify", path, data, *flags, "--out", "c", "--json").summary
    arrays, correct = np.load("c/arrays.npz"), plain.labels(model, XS) == Y
    assert (summary["linf"], summary["l0"], summary["correct"]) == (linf, l0, correct.sum())
    assert summary["verified"] + summary["falsified"] + summary["unknown"] == correct.sum()
    proof = jax.vmap(lambda x: hdc_jax.certify(model, x, linf=linf, l0=l0))(XS)
    np.testing.assert_array_equal(arrays["verified"], proof.verified & correct)
    index = arrays["counterexample_index"]
    assert summary["falsified"] == len(index) > 0
    assert (plain.labels(model, arrays["counterexample"]) != Y[index]).all()
    change = np.abs(arrays["counterexample"].astype(int) - XS[index]).max(axis=3)
    assert change.max() <= (linf or 255)
    assert np.count_nonzero(change, axis=(1, 2)).max() <= (l0 or 72)
    assert brink("replay", "c", path, "--json").summary["reproduced"] == len(index)


def test_a_converted_model_of_few_levels_and_float_classes(brink, files):
    rng = np.random.default_rng(0)
    arrays = {
        "positions": plain.signs(rng, 216, 100).astype(np.float32),
        "values": plain.signs(rng, 7, 100),
        "classes": rng.normal(size=(3, 100)),
        "shape": SHAPE,
    }
    np.savez("arrays.npz", **arrays)
    assert brink("convert", "arrays.npz", "--out", "m").status == 0
    images = (XS / 255).astype(np.float32)
    vectors = plain.encode(
        arrays["positions"], arrays["values"], -1, np.rint(images * 6).astype(int)
    )
    cosines = vectors @ arrays["classes"].T / np.linalg.norm(arrays["classes"], axis=1)
    top = np.argsort(-cosines, axis=1)
    Path("b").mkdir()
    origin, target = top[:, 1], np.where(np.arange(40) < 25, top[:, 0], top[:, 2])
    np.savez("b/arrays.npz", image=images, origin=origin, target=target, probabilities=cosines)
    assert brink("replay", "b", "m", "--json").summary["reproduced"] == 25

    assert "float class vectors" in brink("certify", "m", files[2], "--eps", 0.01).err
    np.savez("arrays.npz", **arrays, tie=1)
    assert "also holds tie" in brink("convert", "arrays.npz", "--out", "n").err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fuzz {model} {data} --strategy fog", "is none of gauss"),
        ("fuzz {model} {data} --max-distance nan", "must be positive"),
        ("fuzz {model} {data} --norm linf --max-distance 0.1", "counts levels"),
        ("fuzz {model} {data} --target 3", "classes are 0 to 2"),
        ("fuzz {model} {data} --mean 0.5", "does not apply"),
        ("fuzz {model} grey.npz", "the HDC model takes"),
        ("train hdc grey.npz --out m", "has no labels"),
        ("train hdc {data} --out m --test grey.npz", "has no labels"),
        ("train hdc {data} --out m --memory float", "memory must be one of"),
        ("replay {data} {model}", "neither brink fuzz nor brink boundary"),
        ("replay . {model}", "No such file"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(brink, files, command, message):
    np.savez("grey.npz", x=XS[..., :1])
    run = brink(*command.format(model=files[1], data=files[2]).split())
    assert run.status == 2
    assert message in run.err
    assert [path.name for path in Path().iterdir()] == ["grey.npz"]
