"""A model gets the values that the data holds. The right labels are onnxruntime's."""

import numpy as np
import onnx
import pytest

import brink_jax
import spec_jax
from brink_jax._base.errors import InputError
from brink_jax._models.pairing import pair
from tests.brink_jax import graphs

node = onnx.helper.make_node
#: A red and a blue picture, as NHWC.
PICTURES = np.uint8([[250, 0, 0], [0, 0, 250]])[:, None, None] + np.zeros((16, 16, 1), np.uint8)
PICTURES += np.add.outer(np.arange(16), np.arange(16)).astype(np.uint8)[..., None] // 8
TO_FLOAT = node("Cast", ["x"], ["a"], to=onnx.TensorProto.FLOAT)


@pytest.fixture
def paired(tmp_path):
    def load(model, data, **flags):
        if isinstance(model, onnx.ModelProto):
            model = graphs.save(model, tmp_path / "model.onnx")
        classifier = brink_jax.load_classifier(model, **flags)
        return pair(classifier, brink_jax.load_dataset(data), "the data", tags=True)

    return load


def mean_colour(first, dtype=onnx.TensorProto.FLOAT, **weights):
    rest = node("ReduceMean", ["a"], ["m"], axes=[1, 2], keepdims=0), node("Relu", ["m"], ["y"])
    return graphs.model([first, *rest], ["N", 16, 16, 3], dtype=dtype, **weights)


@pytest.mark.parametrize(
    ("model", "white"),
    [
        (mean_colour(node("Mul", ["c", "x"], ["a"]), c=1 / 255), np.float32(255)),
        (mean_colour(node("Div", ["x", "c"], ["a"]), c=127.5), np.float32(255)),
        (mean_colour(node("Sub", ["x", "c"], ["a"]), c=[124.0, 117, 104]), np.float32(255)),
        (
            mean_colour(graphs.ml("Scaler", ["x"], ["a"], offset=[99.0], scale=[0.1])),
            np.float32(255),
        ),
        (mean_colour(TO_FLOAT, onnx.TensorProto.INT32), np.int32(255)),
        (mean_colour(node("Mul", ["x", "c"], ["a"]), c=255.0), np.float32(1)),
        (mean_colour(node("Sub", ["x", "c"], ["a"]), c=0.5), np.float32(1)),
    ],
)
def test_images_come_in_the_scale_that_the_graph_shows(paired, model, white):
    expected = graphs.run(model, (PICTURES / (255 / white)).astype(white.dtype))
    for flags in ({}, {"std": 1 / white}):
        classifier, data = paired(model, PICTURES, **flags)
        np.testing.assert_allclose(classifier.outputs_of(data.x), expected, 1e-5)


def test_a_uint8_input_gets_counts_as_they_are(paired):
    model = graphs.model(
        [TO_FLOAT, node("Relu", ["a"], ["y"])], ["N", 2], dtype=onnx.TensorProto.UINT8
    )
    counts = np.uint8([[3, 7], [255, 2]])
    classifier, data = paired(model, counts)
    np.testing.assert_array_equal(classifier.outputs_of(data.x), graphs.run(model, counts))


def test_rows_of_pixels_are_not_reordered_on_a_guess(paired):
    weights = np.repeat(np.eye(3, dtype=np.float32), 256, 0) + np.float32([0, 0.4, 0])
    model = graphs.model([node("MatMul", ["x", "w"], ["y"])], ["N", 768], w=weights)
    planes = PICTURES.transpose(0, 3, 1, 2)
    rows = planes.reshape(2, -1)
    for form, data in (
        (model, rows),
        (model, (planes, [0, 2])),
        (lambda x: x.ravel() @ weights, planes),
    ):
        with pytest.raises(InputError, match="--layout chw to keep that order"):
            paired(form, data)
    classifier, data = paired(model, rows, layout="chw")
    expected = graphs.run(model, rows / np.float32(255))
    np.testing.assert_allclose(classifier.outputs_of(data.x), expected, 1e-5)

    # The labels show that a file from PyTorch takes planes, although the rows hold pixels.
    model.producer_name = "pytorch"
    classifier, data = paired(model, (PICTURES.reshape(2, -1), [0, 2]))
    np.testing.assert_allclose(classifier.outputs_of(data.x), expected, 1e-5)


def test_a_label_that_turns_on_dropped_digits_is_refused(paired):
    nodes = [node("Mod", ["x", "c"], ["m"]), node("Cast", ["m"], ["y"], to=onnx.TensorProto.FLOAT)]
    model = graphs.model(nodes, ["N", 2], dtype=onnx.TensorProto.INT64, c=[100, 100])
    classifier, data = paired(model, np.int64([[20240117, 5]]), outputs="logits")
    assert classifier.labels(data.x) == 0
    assert graphs.run(model, np.int64([[0, 20240101]])).argmax() == 1
    with pytest.raises(InputError, match="input 1 has a value above 16,777,216"):
        paired(model, np.int64([[1, 2], [0, 20240101]]), outputs="logits")


def test_two_sigmoids_that_start_at_a_half_are_tags(paired):
    nodes = [node("Mul", ["x", "c"], ["z"]), node("Sigmoid", ["z"], ["y"])]
    classifier, _ = paired(graphs.model(nodes, ["N", 2], c=0.01), np.float32([[500, 0.05]]))
    assert classifier.outputs == "tags"


def test_a_round_ball_lacks_the_corners_of_its_box():
    ball, center = spec_jax.Ball(norm="l2"), np.zeros(2, np.float32)
    assert ball.contains(np.float32([0.5, 0.5]), center, 0.75)
    assert not ball.contains(np.float32([0.5, 0.625]), center, 0.75)


def with_classes(path, classes):
    nodes = [node("ArgMax", ["x"], ["best"], axis=1), node("Gather", ["table", "best"], ["y"])]
    model = graphs.model(nodes, ["N", 2], table=classes)
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.INT64
    return graphs.save(model, path / f"{classes[0]}.onnx")


def test_a_second_model_has_to_mean_the_same_classes(tmp_path):
    first, second = with_classes(tmp_path, [3, 7]), with_classes(tmp_path, [7, 3])
    rows = np.float32([[1, 0.9], [0.2, 0.3]])
    with pytest.raises(InputError, match="classes in other places"):
        brink_jax.fuzz(first, rows, against=second)
    results = brink_jax.certify(first, rows, eps=0.2, method="attack")
    assert brink_jax.replay(results, first).summary["reproduced"] == 2
    with pytest.raises(InputError, match="classes in other places"):
        brink_jax.replay(results, second)


@pytest.mark.parametrize("limit", [{"max_queries": 1}, {"max_distance": 0}])
def test_a_search_that_can_try_nothing_is_refused(limit):
    with pytest.raises(InputError, match="--max-"):
        brink_jax.fuzz(lambda x: x, np.eye(2), region=spec_jax.Ball(), fail_under=1, **limit)
