"""Tables with text and missing cells, judged by onnxruntime on the user's own values."""

import itertools

import numpy as np
import onnx
import pandas as pd
import pytest

import brink_jax
from brink_jax._formats.data.dataset import Options
from brink_jax._formats.data.load import read_dataset
from brink_jax._models.pairing import pair
from tests.brink_jax import graphs, pipelines
from tests.brink_jax.pipelines import JOBS, PLANS, changed, labels

MODEL, ROWS = pipelines.pipeline(), pipelines.rows()


@pytest.fixture
def model(tmp_path):
    return graphs.save(MODEL, tmp_path / "model.onnx")


def read(model, source, **options):
    loaded = brink_jax.load_classifier(model)
    return pair(loaded, read_dataset(source, Options(schema=loaded.notes.schema, **options)), "it")


@pytest.mark.parametrize(
    "form", [{}, {"index": False, "sep": ";", "decimal": ","}, {"sep": "\t", "na_rep": "NA"}]
)
def test_a_file_reads_as_its_frame(model, tmp_path, form):
    frame = ROWS.assign(approved=labels(MODEL, ROWS))
    frame.to_csv(tmp_path / "rows.csv", **form)
    classifier, data = read(model, tmp_path / "rows.csv")
    np.testing.assert_array_equal(data.x, read(model, frame)[1].x)
    np.testing.assert_array_equal(data.x[:, 0], ROWS.income)
    assert np.isnan(data.x[:, 2]).tolist() == ROWS.job.isna().tolist()
    assert [data.classes[y] for y in data.y] == frame.approved.tolist()
    assert classifier.labels(data.x).tolist() == data.y.tolist()
    classifier.check_import(data.x)


def test_what_the_model_does_not_use_is_said(model):
    frame = ROWS.assign(height=1.5).replace({"job": {"cook": "pilot"}})
    classifier, data = read(model, frame, labels="none")
    assert "height" in data.omissions[0]
    assert "'pilot' in job" in data.omissions[1]
    assert (classifier.labels(data.x) == (labels(MODEL, frame) == "yes")).all()
    classifier.check_import(data.x)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (ROWS.drop(columns="plan"), "the model takes plan"),
        (ROWS.assign(height=1.5), "not clear which column holds the labels"),
        (ROWS.assign(age=ROWS.age.where(ROWS.index != 3)), "input 3 has no value for age"),
        (ROWS.replace({"job": {"cook": "pilot"}}), "refuses 'pilot' in job"),
        (ROWS.assign(income="?"), "not a finite number"),
        (np.ones((3, 4)), "job holds numbers, but the model takes text"),
    ],
)
def test_what_the_model_cannot_take_is_refused(tmp_path, frame, message):
    model = graphs.save(pipelines.pipeline(zeros=0), tmp_path / "strict.onnx")
    with pytest.raises(ValueError, match=message.replace("job holds", "(job|2) holds")):
        read(model, frame)


def test_a_text_that_is_read_as_a_number_is_not_imported(tmp_path):
    parsing = pipelines.pipeline()
    (encoder,) = (node for node in parsing.graph.node if node.output == ["rank"])
    encoder.CopyFrom(pipelines.node("Cast", "plan", "rank", to=onnx.TensorProto.FLOAT))
    path, frame = graphs.save(parsing, tmp_path / "parsing.onnx"), ROWS.assign(plan="7")
    with pytest.raises(ValueError, match=r"Cast node beside text|onnxruntime cannot run"):
        brink_jax.certify(path, frame, eps=1)


@pytest.mark.parametrize("method", ["deepz", pytest.param("complete", marks=pytest.mark.slow)])
def test_verdicts_match_enumeration_and_replay(model, tmp_path, method):
    moves = {"income": {"move": 2}, "age": {"move": 5}, "job": {"kind": "category"}}
    results = brink_jax.certify(model, ROWS, features=moves, method=method)
    own, flips = labels(MODEL, ROWS), np.zeros(len(ROWS), bool)
    for income, age, job in itertools.product((-2, 2), (-5, 5), JOBS):  # The model is linear.
        jobs = ROWS.job.where(ROWS.job.isna(), job)
        corner = ROWS.assign(income=ROWS.income + income, age=ROWS.age + age, job=jobs)
        flips |= labels(MODEL, corner) != own
    verified, falsified = results.arrays["verified"], results.arrays["falsified"]
    assert not (verified & flips).any()
    assert verified[ROWS.income.isna()].any()
    assert method != "complete" or (verified | falsified).all()
    assert falsified[ROWS.isna().any(axis=1)].any()
    found = changed(ROWS, results.table)
    assert (labels(MODEL, found) != own[falsified]).all()

    # The same function, which takes its columns in another order, and one of other texts.
    turned = pipelines.pipeline(order=("plan", "job", "age", "income"))
    replayed = brink_jax.replay(results, graphs.save(turned, tmp_path / "turned.onnx"))
    assert replayed.table.reproduced.all()
    other = pipelines.pipeline(["nurse", "actor", "clerk", "cook"])
    replayed = brink_jax.replay(results, graphs.save(other, tmp_path / "other.onnx"))
    assert (replayed.table.label_after == (labels(other, found) == "yes")).all()


def test_findings_are_rows_that_could_exist(model, tmp_path):
    results = brink_jax.fuzz(model, ROWS, strategy="auto", out=tmp_path / "found")
    found = changed(ROWS, results.table)
    assert {1, 2, 7} <= set(found.index)
    assert (labels(MODEL, found) != labels(MODEL, ROWS)[found.index]).all()
    pd.testing.assert_frame_equal(found.isna(), ROWS.loc[found.index].isna())
    assert set(found.job.dropna()) <= set(JOBS)
    assert set(found.plan) <= set(PLANS)
    assert brink_jax.replay(tmp_path / "found", model).table.reproduced.all()
    with pytest.raises(ValueError, match="columns of text"):
        brink_jax.load_dataset(tmp_path / "found")


def test_two_pipelines_of_other_texts_are_compared(model, tmp_path):
    new = pipelines.pipeline(["nurse", "cook", "clerk", "actor"])
    results = brink_jax.compare(model, graphs.save(new, tmp_path / "new.onnx"), ROWS, eps=1)
    differs = labels(MODEL, ROWS) != labels(new, ROWS)
    assert differs.any()
    assert ((results.table.agreement == "differs") == differs).all()
    assert results.table.agreement[[1, 2, 4, 7]].eq("proved").any()


@pytest.mark.parametrize("classes", [("<=50K", ">50K"), ("A+", "A-"), (-1, 1), ("-1", "+1")])
def test_signs_tell_classes_apart(classes):
    data = brink_jax.load_dataset(
        pd.DataFrame({"x": [0.5, 1.5, 2.5], "label": [*classes, classes[0]]})
    )
    assert data.y.tolist() == [0, 1, 0]


def test_a_pickled_estimator_is_named(tmp_path):
    (tmp_path / "model.joblib").write_bytes(b"\x80\x04\x8c\x10sklearn.pipeline\x94")
    with pytest.raises(ValueError, match=r"scikit-learn model.*skl2onnx"):
        brink_jax.fuzz(tmp_path / "model.joblib", ROWS)
