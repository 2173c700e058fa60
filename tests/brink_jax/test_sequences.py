"""Text and time series as data, through each command of an n-gram model."""

import csv
from pathlib import Path

import numpy as np
import pytest

import brink_jax
from tests.hdc_jax import plain
from tests.hdc_jax.test_ngrams import edits, scores

RNG = np.random.default_rng(0)
TEXTS = ['He said "no", twice', "déjà vu\nall over again", "<b>1</b> of a kind"]


def labels(model, texts):
    return scores(model, model.from_text(list(texts))).argmax(axis=1)


def write(path, rows, **options):
    with open(path, "w", encoding=options.pop("encoding", "utf-8"), newline="") as file:
        csv.writer(file, **options).writerows(rows)


@pytest.mark.parametrize(
    ("header", "order", "options"),
    [
        (["label", "text"], [0, 1], {}),
        (["", "Review", "Sentiment"], [2, 1, 0], {"delimiter": ";", "encoding": "utf-8-sig"}),
        (None, [0, 1], {"delimiter": "\t", "encoding": "utf-16"}),
    ],
)
def test_a_table_of_texts_is_read_as_it_was_saved(tmp_path, header, order, options):
    rows = [
        [(y, text, i)[j] for j in order]
        for i, (y, text) in enumerate(zip("aba", TEXTS, strict=True))
    ]
    write(tmp_path / "t.csv", [header] * bool(header) + rows, **options)
    data = brink_jax.load_dataset(tmp_path / "t.csv")
    assert (data.x.tolist(), data.y.tolist(), data.classes) == (TEXTS, [0, 1, 0], ("a", "b"))


@pytest.mark.parametrize(
    "above", ["sep=;", "Reviews;\n;", "Made by;A. N. Other\n", "Details;Values"]
)
def test_what_is_above_the_header_is_no_text(tmp_path, above):
    (tmp_path / "t.csv").write_text(f"{above}\nlabel;text\na;one, two\nb;three\n")
    data = brink_jax.load_dataset(tmp_path / "t.csv")
    assert (data.x.tolist(), data.classes) == (["one, two", "three"], ("a", "b"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label,text\na,one\nb,two, three\n", "line 3 .*has 3 values"),
        ('label,text\na,one\nb,"two\na,three\n', "quotes from line 3"),
        ("label,text\na,one\nb,\n", "line 3 has no text"),
        ("who,where,text\na,x,one\nb,y,two\n", "Name it with --labels"),
    ],
)
def test_a_bad_table_of_texts_is_named(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(brink_jax.InputError, match=message):
        brink_jax.load_dataset(tmp_path / "t.csv")


@pytest.mark.slow
def test_text_is_trained_fuzzed_replayed_and_certified(brink):
    y = np.arange(30) % 2
    texts = [
        "".join(RNG.choice(list("aab " if c else "bcc "), RNG.integers(5, 12))) + "b" for c in y
    ]
    texts = [f"b{text}" for text in texts]
    write("train.csv", [("label", "text"), *zip(y, texts, strict=True)])
    texts[0] += "<é"
    write("test.csv", [("label", "text"), *zip(y, texts, strict=True)])
    flags = ("--dim", 200, "--n", 2, "--test", "test.csv", "--out", "m", "--json")
    summary = brink("train", "hdc", "train.csv", *flags).summary
    model = brink_jax.load_model("m")
    assert (model.n, model.alphabet) == (2, " abc\ufffd")
    assert summary["test_accuracy"] == np.mean(labels(model, texts) == y) > 0.8

    assert brink("fuzz", "m", "test.csv", "--out", "a").status == 0
    found = np.load("a/arrays.npz")
    pairs = found["original_text"], found["adversarial_text"]
    assert pairs[0].tolist() == [texts[i] for i in found["index"]]
    assert (labels(model, pairs[0]) != labels(model, pairs[1])).all()
    assert max(map(edits, *pairs)) <= 3
    assert brink("replay", "a", "m", "--json").summary["reproduced"] == len(pairs[0]) > 15

    assert "only --norm is l0" in brink("fuzz", "m", "test.csv", "--norm", "l2").err
    assert "--l0 alone" in brink("certify", "m", "test.csv", "--eps", 0.1).err
    summary = brink("certify", "m", "test.csv", "--l0", 1, "--out", "c", "--json").summary
    broken = np.load("c/arrays.npz")
    assert min(summary["verified"], summary["falsified"]) > 0
    assert (labels(model, broken["counterexample"]) != y[broken["counterexample_index"]]).all()
    assert brink("replay", "c", "m", "--json").summary["reproduced"] == summary["falsified"]
    assert brink_jax.load_dataset("c").x.tolist() == broken["counterexample"].tolist()


@pytest.mark.slow
def test_a_time_series_is_cut_into_windows_for_each_command(brink):
    y = np.repeat([0, 1, 0, 1], 43)
    series = RNG.normal(0, 0.4, (172, 2)) * [1, 100] + np.outer(y, [1, -100])
    write("series.csv", [("left", "right", "label"), *zip(*series.T, y, strict=True)])
    flags = ("--window", 8, "--dim", 300, "--test", "series.csv", "--out", "m", "--json")
    summary = brink("train", "hdc", "series.csv", *flags).summary
    assert (summary["examples"], summary["test_accuracy"]) == (20, 1)
    assert "12 rows" in summary["rules"]["windows"]
    assert brink("certify", "m", "series.csv", "--eps", 0.004, "--json").summary["verified"] > 10
    assert brink("fuzz", "m", "series.csv", "--strategy", "auto", "--out", "a").status == 0
    found = np.load("a/arrays.npz")
    starts = 43 * (found["index"] // 5) + 8 * (found["index"] % 5)
    np.testing.assert_array_equal(found["original_features"][:, 0], series[starts].astype("f4"))
    assert brink("replay", "a", "m", "--json").summary["reproduced"] == len(starts) > 10
    flags = ("--rounds", 1, "--strategy", "auto", "--out", "h", "--json")
    assert brink("harden", "m", "series.csv", *flags).summary["accuracy_after"] == 1


def test_a_model_of_text_is_imported(brink):
    values, classes = plain.signs(RNG, 3, 70), RNG.integers(-9, 9, (2, 70))
    np.savez("arrays.npz", values=values, classes=classes, shape=[1], n=3, alphabet="zy ")
    assert brink("convert", "arrays.npz", "--out", "m").status == 0
    model = brink_jax.load_model("m")
    np.testing.assert_array_equal(model.encoder.values, values)
    assert (model.n, model.from_text("y z").tolist()) == (3, [1, 2, 0])
    Path("t.csv").write_text("text\nzyx\n")
    assert "'x' is not in the model's alphabet" in brink("fuzz", "m", "t.csv").err
