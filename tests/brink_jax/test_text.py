"""Texts for any model: a function of strings, an ONNX pipeline, and a model of transformers."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

import brink_jax
from brink_jax._results.changes import changed_words
from brink_jax._runner import Runner

TEXTS = ["a very funny film", "the plot is dull", "<b>funny</b> & good"]
LABELS = [1, 0, 1]


def funny(texts):
    assert isinstance(texts, list)
    return [[0.1, 0.9] if "funny" in text else [0.8, 0.2] for text in texts]


def sturdy(texts):
    return [[0.1, 0.9] if "plot" not in text and "dull" not in text else [1, 0] for text in texts]


def pipeline(path):
    """Counts of "dull" and "funny", and a linear classifier with named classes.

    As after training on balanced data, a text with neither word all but ties.
    """
    tokens = {"mark": 0, "mincharnum": 1, "pad_value": "#", "tokenexp": "[a-z]+"}
    counts = {"mode": "TF", "min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0}
    counts |= {"ngram_counts": [0], "ngram_indexes": [0, 1], "pool_strings": ["dull", "funny"]}
    linear = {"coefficients": [1.0, 0.0, 0.0, 2.0], "intercepts": [2e-15, -2e-15]}
    linear |= {"classlabels_strings": ["bad", "good"], "post_transform": "SOFTMAX"}
    nodes = [
        helper.make_node("Tokenizer", ["text"], ["words"], domain="com.microsoft", **tokens),
        helper.make_node("Flatten", ["words"], ["flat"]),
        helper.make_node("TfIdfVectorizer", ["flat"], ["counts"], **counts),
        helper.make_node("LinearClassifier", ["counts"], ["y", "p"], domain="ai.onnx.ml", **linear),
    ]
    port = helper.make_tensor_value_info
    outputs = [port("y", TensorProto.STRING, [None]), port("p", TensorProto.FLOAT, [None, 2])]
    graph = helper.make_graph(nodes, "g", [port("text", TensorProto.STRING, [None, 1])], outputs)
    sets = [("", 17), ("ai.onnx.ml", 1), ("com.microsoft", 1)]
    opsets = [helper.make_opsetid(*each) for each in sets]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


@pytest.mark.parametrize("model", [funny, brink_jax.black_box(funny, 2)], ids=["plain", "boxed"])
def test_a_function_of_strings_is_fuzzed_replayed_and_gated(model, tmp_path):
    results = brink_jax.fuzz(model, (TEXTS, LABELS), fail_under=0.5, out=tmp_path / "run")
    assert results.table["status"].tolist() == ["found", "not_found", "found"]
    assert not results.passed
    assert results.arrays["original_text"].tolist() == TEXTS[::2]
    assert np.argmax(funny(results.arrays["adversarial_text"].tolist()), 1).tolist() == [0, 0]
    assert re.fullmatch(r"a very \[funny→.+\] film", results.table["change"][0])
    page = (tmp_path / "run" / "report.html").read_text()
    assert "a very <del>funny</del><ins>" in page
    assert "<b>" not in page
    assert "(90%) → 0 (80%)" in page
    assert brink_jax.replay(tmp_path / "run", model).summary["reproduced"] == 2
    assert brink_jax.replay(tmp_path / "run", sturdy, fail_under=1).passed


def test_two_models_of_text_are_compared():
    results = brink_jax.compare(sturdy, funny, (TEXTS, LABELS), max_queries=40)
    assert (results.summary["findings_new"], results.summary["findings_mended"]) == (2, 1)
    assert brink_jax.replay(results, funny).summary["reproduced"] == 2
    split = brink_jax.fuzz(funny, TEXTS[:1], against=sturdy)
    assert (split.arrays["label_after"].tolist(), split.arrays["other_label"].tolist()) == (
        [0],
        [1],
    )


def test_an_onnx_pipeline_is_judged_by_onnxruntime(brink):
    Path("texts.csv").write_text("text,label\na funny film,good\nthe plot is dull,bad\n")
    summary = brink("fuzz", pipeline("m.onnx"), "texts.csv", "--out", "run", "--json").summary
    assert (summary["correct"], summary["found"]) == (2, 1)
    found = np.load("run/arrays.npz")["adversarial_text"]
    assert onnxruntime.InferenceSession("m.onnx").run(["y"], {"text": [found]})[0] == ["bad"]
    assert brink("replay", "run", "m.onnx", "--json").summary["reproduced"] == 1
    assert "brink fuzz" in brink("certify", "m.onnx", "texts.csv", "--eps", 1).err


def test_a_model_of_transformers_gets_its_own_logits_and_names(tmp_path):
    from tests.brink_jax.pretrained import bert, torch, transformers

    folder, texts = bert(tmp_path), [*TEXTS, "good " * 99]
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def own(texts):
        each = (tokenizer(t, truncation=True, max_length=24, return_tensors="pt") for t in texts)
        return torch.cat([model(**batch).logits for batch in each]).detach().numpy()

    np.testing.assert_allclose(brink_jax.load_classifier(folder)(texts), own(texts), atol=1e-4)
    names = np.array(["negative", "positive"])[own(texts).argmax(1)]
    results = brink_jax.fuzz(folder, (texts, names), max_queries=40)
    assert results.summary["correct"] == 4
    assert results.arrays["classes"].tolist() == ["NEGATIVE", "POSITIVE"]
    after = own(results.arrays["adversarial_text"].tolist()).argmax(1)
    assert after.tolist() == (1 - results.arrays["label_before"]).tolist() != []


def test_swaps_come_from_a_file_as_people_save_it(tmp_path):
    (path := tmp_path / "swaps.csv").write_bytes("\ufeffComic, funny,,\r\n\r\nfilm,movie".encode())
    results = brink_jax.fuzz(funny, ["A comic film"], strategy="swaps", swaps=path)
    assert results.table["change"].tolist() == ["A [comic→funny] film"]
    assert "sha256" in results.summary["run"]["inputs"]["swaps"]
    path.write_text("film movie\n")
    with pytest.raises(ValueError, match="line 1 has only 'film movie'"):
        brink_jax.fuzz(funny, TEXTS, swaps=path)


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (funny, TEXTS, {"strategy": "natural"}, "strategies for text"),
        (funny, TEXTS, {"strategy": "swaps"}, "list of swaps"),
        (funny, TEXTS, {"norm": "l2"}, "only --norm is l0"),
        (funny, TEXTS, {"mutants": 3}, "--mutants does not apply"),
        (funny, TEXTS, {"std": 2}, "takes text"),
        (lambda texts: ["good"] * len(texts), TEXTS, {}, "a row of scores for each string"),
        (lambda x: x @ x, TEXTS, {}, "failed on a list of strings"),
        (lambda x: x, np.eye(3, dtype=np.float32), {"swaps": [["a", "b"]]}, "is for texts"),
    ],
)
def test_bad_input_is_named(model, data, options, message):
    with pytest.raises(ValueError, match=message):
        brink_jax.fuzz(model, data, **options)


def test_a_random_model_passes_nothing():
    rng = np.random.default_rng(0)
    results = brink_jax.fuzz(lambda texts: rng.normal(size=(len(texts), 2)), TEXTS)
    assert (results.summary["found"], results.summary["passed"]) == (0, 0)


def test_saved_work_on_the_host_is_taken_up_only_for_the_same_model(tmp_path):
    seen = []

    def run(model, stop=None):
        def rows(model, texts):
            for i, text in enumerate(texts):
                if text == stop:
                    raise KeyboardInterrupt
                seen.append(text)
                yield i, model(text)

        runner = Runner(tmp_path, progress=False)
        return runner.on_host(rows, model, np.array(["a", "b", "c"]), np.zeros((), "U2")).tolist()

    with pytest.raises(KeyboardInterrupt):
        run(lambda text: text * 2, "c")
    assert (run(lambda text: text * 2), seen) == (["aa", "bb", "cc"], ["a", "b", "c"])
    assert run(lambda text: text + "!") == ["a!", "b!", "c!"]


def test_a_long_text_is_shown_around_its_change():
    old = " ".join(f"w{i}" for i in range(200))
    shown = changed_words(old, old.replace(" w100 ", " w1 00 "))
    assert re.fullmatch(r" … w76 .* w99 \[w100→w1 00\] w101 .* w124 …", shown)
    assert changed_words(old, old) == ""
