import sys
import textwrap

import chex
import jax
import numpy as np
import onnx
import pytest
from flax import nnx

import hdc_jax
import zono_jax
from brink_jax import InputError, load_classifier, load_dataset, save_model
from brink_jax._formats.data import Dataset
from brink_jax._models.pairing import chance_warnings, pair
from tests.brink_jax import checkpoints, graphs
from tests.brink_jax.graphs import node, noise

apply = jax.jit(lambda classifier, xs: jax.vmap(classifier)(xs))
COLOUR = noise(1, 16, 16, 3)
CHW = COLOUR.transpose(0, 3, 1, 2)


@pytest.fixture
def load(tmp_path):
    return lambda model, **options: load_classifier(
        graphs.save(model, tmp_path / "m.onnx"), **options
    )


@pytest.mark.parametrize(
    ("shape", "producer", "layout", "fed", "rule"),
    [
        ([1, 3, 16, 16], "", None, CHW, "CHW, by the place"),
        (["N", 16, 16, 3], "pytorch", None, COLOUR, "HWC, by the place"),
        ([1, 768], "pytorch", None, CHW, "CHW order, since the file is from PyTorch"),
        ([1, 768], "tf2onnx", None, COLOUR, "HWC order, since the file is not"),
        ([1, 768, 1], "pytorch", "hwc", COLOUR, "HWC order, as given"),
        ([1, 1, 1, 768], "", "CHW", CHW, "CHW order, as given"),
        ([1, 3, 256], "", None, CHW, "CHW, by the place of the 3"),
    ],
)
def test_an_image_reaches_the_model_in_its_order(load, shape, producer, layout, fed, rule):
    model = graphs.dense(shape, producer=producer)
    classifier = load(model, layout=layout)
    assert (classifier.input_shape, classifier.n_classes) == ((16, 16, 3), 3)
    assert rule in classifier.rules["layout"]
    expected = graphs.run(model, fed.reshape(1, *shape[1:]))
    np.testing.assert_allclose(apply(classifier, COLOUR), expected, 1e-5, 1e-5)


def test_a_flat_model_takes_features_or_images_of_its_size(load):
    model = graphs.dense([1, 6])
    classifier = load(model)
    assert classifier.input_shape == (6,)
    for shape in ((6,), (2, 3, 1)):
        np.testing.assert_allclose(
            apply(classifier, noise(1, *shape)), graphs.run(model, noise(1, 6)), 1e-5
        )
    with pytest.raises(InputError, match=r"m\.onnx: it takes one input of 6, and not 7"):
        classifier(noise(7))
    with pytest.raises(InputError, match="not uint8"):
        classifier(np.zeros(6, np.uint8))


@pytest.mark.versions
def test_mean_and_std_apply_to_channels_and_recompile_nothing(load):
    model = graphs.dense([1, 3, 16, 16])
    counted = jax.jit(chex.assert_max_traces(lambda classifier, x: classifier(x), n=1))
    for mean, std in (([0.1, 0.2, 0.3], [1, 2, 4]), ([0.5, 0.0, 0.5], [3, 2, 1])):
        normalised = ((COLOUR - mean) / std).astype(np.float32).transpose(0, 3, 1, 2)
        result = counted(load(model, mean=mean, std=std), COLOUR[0])
        np.testing.assert_allclose(result, graphs.run(model, normalised)[0], 1e-5, 1e-5)


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


def hidden_softmax():
    model = graphs.dense([1, 4], tail=["Exp", "Identity"])
    model.graph.node[-1].CopyFrom(node("ReduceSum", ["t1"], ["total"]))
    model.graph.node.append(node("Div", ["t1", "total"], ["y"]))
    return model


def test_logits_and_probabilities(load):
    x = noise(1, 4)
    logits = graphs.run(graphs.dense([1, 4]), x)
    for model, outputs, expected, rule in [
        (graphs.dense([1, 4], tail=["Softmax"]), None, logits, "before its final Softmax"),
        (graphs.dense([1, 4], tail=["Softmax"]), "logits", softmax(logits), "logits, as given"),
        (hidden_softmax(), None, np.log(softmax(logits)), "probabilities, by what it returns"),
        (graphs.dense([1, 4], tail=["Tanh"]), None, np.tanh(logits), "logits, by what it returns"),
        (graphs.dense([1, 4], tail=["Exp"]), "probabilities", logits, "probabilities, as given"),
    ]:
        classifier = load(model, outputs=outputs)
        assert rule in classifier.rules["outputs"]
        np.testing.assert_allclose(apply(classifier, x), expected, 1e-4, 1e-6)


def test_a_lone_output_makes_two_classes(load):
    model = graphs.dense([1, 4], 1, tail=["Sigmoid"])
    classifier = load(model)
    p = graphs.run(model, noise(1, 4))[0, 0]
    assert classifier.n_classes == 2
    np.testing.assert_allclose(softmax(apply(classifier, noise(1, 4))), [[1 - p, p]], 1e-5)


def quantised(batch, tail="Identity"):
    model = graphs.dense([batch, 1, 4, 5], tail=[tail])
    model.graph.node[0].input[0] = "rounded"
    model.graph.node.insert(0, node("DequantizeLinear", ["levels", "step"], ["rounded"]))
    model.graph.node.insert(0, node("QuantizeLinear", ["x", "step"], ["levels"]))
    model.graph.initializer.append(
        onnx.numpy_helper.from_array(np.array(0.125, np.float32), "step")
    )
    return model


@pytest.mark.parametrize(("batch", "tail"), [(1, "Identity"), ("N", "Softmax"), (2, "Identity")])
def test_what_we_cannot_import_runs_in_onnxruntime(load, batch, tail):
    classifier = load(quantised(batch, tail))
    assert classifier.is_black_box
    assert (classifier.input_shape, classifier.n_classes) == ((4, 5, 1), 3)
    assert "only one operand is quantised" in classifier.rules["runtime"]
    assert classifier.rules["outputs"].startswith("prob" if tail == "Softmax" else "logits")
    xs = noise(3, 4, 5, 1)
    expected = graphs.run(quantised("N", "Softmax"), xs.transpose(0, 3, 1, 2))
    np.testing.assert_allclose(softmax(apply(classifier, xs)), expected, 1e-5)


def test_a_uint8_model_gets_levels(load):
    model = graphs.dense([1, 4], dtype=onnx.TensorProto.UINT8)
    model.graph.node[0].input[0] = "floats"
    model.graph.node.insert(0, node("Cast", ["x"], ["floats"], to=onnx.TensorProto.FLOAT))
    levels = np.array([[0, 1, 128, 255]], np.uint8)
    np.testing.assert_allclose(
        apply(load(model), levels / np.float32(255)), graphs.run(model, levels)
    )
    with pytest.raises(InputError, match="takes uint8"):
        load(model, mean=0.5)


def test_what_nothing_can_run_is_refused(load):
    custom = graphs.model([node("Mystery", ["x"], ["y"])], [1, 4])
    with pytest.raises(InputError, match=r"Mystery.*\nonnxruntime cannot run it"):
        load(custom)


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        (graphs.dense([1, 3, 4, 3]), {}, "Give --layout"),
        (graphs.dense([1, 4]), {"layout": "nchw"}, "hwc or chw"),
        (graphs.dense([1, 4]), {"outputs": "scores"}, "logits, probabilities or tags"),
        (graphs.dense([1, 1, 4, 4]), {"mean": [1, 2, 3]}, "--mean has 3 values"),
        (graphs.dense([1, 4]), {"std": 0}, "positive"),
        (graphs.dense([1, 4]), {"mean": np.nan}, "finite"),
        (graphs.model([node("Relu", ["x"], ["y"])], [1, 1, 4, 4]), {}, "one score for each class"),
    ],
)
def test_refusals(load, model, options, cause):
    with pytest.raises(InputError, match=cause):
        load(model, **options)


@pytest.fixture
def module(tmp_path, monkeypatch):
    source = """
        import jax
        import numpy as np
        import brink_jax

        def logits(x):
            return 5 * x.sum((0, 1))

        def probabilities(x):
            return jax.nn.softmax(logits(x))

        def label(x):
            return logits(x).argmax()

        def in_numpy(x):
            return np.asarray(x).sum((0, 1))

        box = brink_jax.black_box(lambda xs: 5 * xs.sum((1, 2)), 3)
        broken = jax.tree_util.Partial(lambda w, x: w, np.array([np.nan]))
    """
    (tmp_path / "my_models.py").write_text(textwrap.dedent(source))
    monkeypatch.chdir(tmp_path)
    yield "my_models"
    sys.modules.pop("my_models", None)


@pytest.mark.parametrize(
    "name", ["my_models:logits", "my_models:probabilities", "my_models.py:box"]
)
def test_a_model_by_name(module, name):
    classifier = load_classifier(name).for_inputs((2, 2, 3))
    assert classifier.n_classes == 3
    xs = noise(2, 2, 2, 3)
    np.testing.assert_allclose(softmax(apply(classifier, xs)), softmax(5 * xs.sum((1, 2))), 1e-4)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("absent_module:f", "ModuleNotFoundError"),
        ("my_models:absent", "has no absent"),
        ("my_models:np", "is a module"),
        ("my_models:label", "returns int32"),
        ("my_models:in_numpy", "brink_jax.black_box"),
        ("my_models:broken", "NaN"),
    ],
)
def test_a_name_that_is_no_classifier_is_refused(module, name, cause):
    with pytest.raises(InputError, match=f"(?s){name}: .*{cause}"):
        load_classifier(name).for_inputs((2, 2, 3))


@pytest.mark.versions
def test_our_own_files(tmp_path):
    path, xs = tmp_path / "m.safetensors", noise(3, 4, 5, 1)
    network = zono_jax.FFNN(shape=(4, 5, 1), n_classes=3, rngs=nnx.Rngs(0))
    save_model(path, network)
    classifier = load_classifier(path)
    assert (classifier.input_shape, classifier.n_classes) == ((4, 5, 1), 3)
    np.testing.assert_array_equal(apply(classifier, xs), apply(network, xs))

    signs = np.random.default_rng(0).choice([-1, 1], (25, 64))
    model = hdc_jax.from_arrays(signs[:20], signs[20:22], signs[22:], shape=(4, 5))
    save_model(path, model)
    np.testing.assert_allclose(
        apply(load_classifier(path), xs), 100 * apply(model, xs[..., 0]), 1e-5
    )

    path.write_bytes(checkpoints.dumps(checkpoints.module(checkpoints.random_arrays())))
    with pytest.raises(InputError, match="a generator, and not a classifier"):
        load_classifier(path)


def test_data_is_fitted_to_the_model_or_refused(load):
    classifier = load(graphs.dense([1, 3, 4, 5]))
    grey = (255 * noise(2, 4, 5, 1)).astype(np.uint8)
    _, data = pair(classifier, Dataset(grey, np.array([0, 2])), "d")
    np.testing.assert_array_equal(data.x, np.concatenate([grey] * 3, axis=3))
    assert "repeated" in data.rules["channels"]
    for data, cause in [
        (Dataset(grey.swapaxes(1, 2)), r"d: its inputs are 5×4×1, but .*m\.onnx takes 4×5×3"),
        (Dataset(grey, np.array([0, 3])), "input 1 has the label 3"),
        (
            Dataset(grey, np.array([0, 1]), classes=("a", "c")),
            "names 2 classes, but the model has 3",
        ),
    ]:
        with pytest.raises(InputError, match=cause):
            pair(classifier, data, "d")


def test_a_forgotten_normalisation_brings_a_warning(shared):
    data = load_dataset(shared / "verification/images/mnist_test.csv")
    path = shared / "verification/nets/tansig_200_100_50_onnx.onnx"

    def correct(**options):
        return (
            apply(load_classifier(path, **options), data.x / np.float32(255)).argmax(1) == data.y
        ).sum()

    assert correct(std=1 / 255) == 99
    assert chance_warnings(99, 100, 10) == []
    assert "--std 1/255" in chance_warnings(correct(std=1), 100, 10)[0]
