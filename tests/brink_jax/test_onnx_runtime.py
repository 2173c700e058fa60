"""onnxruntime as the judge of a file, and the check of an import against it."""

import numpy as np
import onnx
import pytest

from brink_jax._base.errors import InputError
from brink_jax._formats.onnx import Runtime, find_difference, import_network
from tests.brink_jax.graphs import dense, ml, model, node, noise, run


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
