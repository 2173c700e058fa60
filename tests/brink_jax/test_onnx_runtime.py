"""onnxruntime as the judge of a file, and the check of an import against it."""

import jax
import numpy as np
import onnx
import pytest

import brink_jax
from brink_jax._base.errors import InputError
from brink_jax._formats.onnx import Runtime, find_difference, import_network
from brink_jax._formats.onnx import runtime as runtime_module
from brink_jax._models.answers import as_it_runs
from tests.brink_jax.graphs import dense, ml, model, node, noise, run, save


@pytest.mark.parametrize("batch", ["N", 1, 4])
def test_the_judge_takes_any_batch_and_leaves_the_model_as_it_is(batch):
    proto, xs = dense([batch, 2, 3], tail=["Softmax"]), noise(5, 2, 3)
    before = proto.SerializeToString()
    runtime = Runtime(proto, ["y", "flat"])
    ys, flat = runtime(xs)
    np.testing.assert_allclose(ys, run(dense(["N", 2, 3], tail=["Softmax"]), xs), rtol=1e-5)
    np.testing.assert_array_equal(flat, xs.reshape(5, 6))
    assert runtime.shapes == [(2, 3)]
    assert [y.shape for y in runtime(xs[:0])] == [(0, 3), (0, 6)]
    assert proto.SerializeToString() == before
    assert runtime.digest == Runtime(proto, ["y"]).digest != Runtime(dense([1, 6]), ["y"]).digest


def test_the_judge_runs_each_example_alone_where_a_batch_would_mix_them():
    (ys,) = Runtime(model([node("Softmax", ["x"], ["y"], axis=0)], ["N", 2]), ["y"])(noise(3, 2))
    np.testing.assert_array_equal(ys, np.ones((3, 2)))


def test_the_judge_gives_labels_and_the_scores_of_a_zip_map():
    names = {"classlabels_strings": ["no", "yes"]}
    linear = ml("LinearClassifier", ["x"], ["label", "s"], coefficients=[1.0, -1.0], **names)
    linear.attribute.append(onnx.helper.make_attribute("intercepts", [0.0, 0.0]))
    proto = model([linear, ml("ZipMap", ["s"], ["y"], **names)], ["N", 1])
    proto.graph.output[0].ClearField("type")
    labels, scores = Runtime(proto, ["label", "y"])(np.float32([[2], [-3]]))
    assert labels.tolist() == [["no"], ["yes"]]
    assert scores.tolist() == [[2, -2], [-3, 3]]


def test_the_judge_fails_only_when_it_is_used():
    runtime = Runtime(model([node("Unheard", ["x"], ["y"])], [1, 2]), ["y"])
    with pytest.raises(InputError, match="onnxruntime cannot run it"):
        runtime(noise(1, 2))


def test_a_small_fault_in_a_small_output_is_found():
    def scaled(factor):
        return model([node("Mul", ["x", "w"], ["y"])], [1, 2], w=[1e6, 1e-3 * factor])

    network, xs = import_network(scaled(1)), noise(8, 2)
    assert find_difference(network, Runtime(scaled(1), ["y"]), xs) is None
    assert "as output 1" in find_difference(network, Runtime(scaled(1.0001), ["y"]), xs)


def test_cancellation_is_no_fault():
    w = np.random.default_rng(0).normal(size=(500, 3)).astype(np.float32)
    proto = model([node("Gemm", ["x", "w", "b"], ["y"])], [1, 500], w=w, b=-w.sum(0))
    xs = 1 + noise(8, 500) / 1e6
    assert find_difference(import_network(proto), Runtime(proto, ["y"]), xs) is None


def heavy(batch):
    """A classifier of 24 by 24 images, whose second convolution is large."""
    rng = np.random.default_rng(0)
    nodes = [node("Conv", ["x", "a"], ["c"], strides=[8, 8]), node("Relu", ["c"], ["r"])]
    nodes += [node("Conv", ["r", "b"], ["d"]), node("Flatten", ["d"], ["f"])]
    nodes += [node("MatMul", ["f", "w"], ["y"])]
    shapes = {"a": (96, 1, 8, 8), "b": (80, 96, 3, 3), "w": (80, 3)}
    weights = {name: rng.normal(size=shape) / 10 for name, shape in shapes.items()}
    return model(nodes, [batch, 1, 24, 24], **weights)


@pytest.mark.parametrize("batch", ["N", 1])
def test_threads_that_share_a_batch_keep_its_order(batch, monkeypatch):
    monkeypatch.setattr(runtime_module, "cores", lambda: 3)
    runtime, xs = Runtime(heavy(batch), ["y"]), noise(27, 1, 24, 24)
    np.testing.assert_allclose(runtime(xs)[0], run(heavy("N"), xs), atol=1e-4)
    assert "_one_thread" in vars(runtime)


def test_a_heavy_network_is_fuzzed_in_its_own_runtime(tmp_path):
    path, xs = save(heavy("N"), tmp_path / "heavy.onnx"), noise(12, 24, 24, 1)
    xs = np.rint(255 * xs).astype(np.uint8)
    is_boxed = bool(getattr(as_it_runs(brink_jax.load_classifier(path), xs), "digest", None))
    assert is_boxed == (jax.default_backend() == "cpu")
    limits = {"norm": "linf", "max_distance": 60, "max_queries": 30}
    found = brink_jax.fuzz(path, xs, strategy="auto", **limits).arrays
    labels = run(path, found["adversarial"].reshape(-1, 1, 24, 24) / np.float32(255)).argmax(1)
    assert len(labels)
    np.testing.assert_array_equal(labels, found["label_after"])
    assert (labels != found["label_before"]).all()
