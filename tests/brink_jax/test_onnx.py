import jax
import numpy as np
import onnx
import pytest
from onnx import helper

from brink_jax import InputError, load_classifier, load_model
from brink_jax._formats.onnx import Unsupported, import_network, load_onnx
from tests.brink_jax import graphs
from tests.brink_jax.damage import damaged, survivors
from tests.brink_jax.graphs import node, noise

apply = jax.jit(lambda network, xs: jax.vmap(network)(xs))


def test_every_shared_network_agrees_with_onnxruntime(shared):
    files = sorted((shared / "verification/nets").rglob("*.onnx"))
    assert len(files) == 69
    for file in files:
        network = load_model(file)
        xs = noise(2, *network.input_shape)
        expected = np.stack([graphs.run(file, x[None] if network.batched else x) for x in xs])
        result = apply(network, xs)
        tolerance = 1e-5 * max(1, np.abs(expected).max())
        np.testing.assert_allclose(
            result, expected.reshape(result.shape), 0, tolerance, err_msg=file.name
        )


@pytest.mark.versions
def test_one_architecture_has_one_structure_and_its_weights_are_the_leaves():
    first, second = graphs.dense([1, 4]), graphs.dense([1, 4], seed=1, producer="other")
    second.graph.node[0].output[0] = second.graph.node[1].input[0] = "renamed"
    second.graph.node[1].name = "dense"
    a, b = import_network(first), import_network(second)
    assert jax.tree.structure(a) == jax.tree.structure(b)
    assert [leaf.shape for leaf in jax.tree.leaves(a)] == [(4, 3), (3,)]
    ensemble = jax.tree.map(lambda *leaves: np.stack(leaves), a, b)
    results = jax.jit(jax.vmap(lambda network: network(noise(4))))(ensemble)
    expected = [graphs.run(model, noise(1, 4))[0] for model in (first, second)]
    np.testing.assert_allclose(results, expected, 1e-5)


def test_arithmetic_on_weights_is_not_done_in_advance():
    nodes = [
        node("Mul", ["a", "b"], ["c"]),
        node("Transpose", ["c"], ["d"]),
        node("Mul", ["x", "d"], ["y"]),
    ]
    network = import_network(graphs.model(nodes, [2], a=[0.1, 0.2], b=[0.3, 0.7]))
    assert len(network.weights) == 2
    assert [e.primitive.name for e in jax.make_jaxpr(network)(noise(2)).eqns].count("mul") == 2


@pytest.mark.parametrize("batch", [1, "N", None, 4])
def test_the_batch_axis_is_dropped(batch):
    nodes = [node("Reshape", ["x", "s"], ["f"]), node("MatMul", ["f", "w"], ["y"])]
    target = [batch, -1] if isinstance(batch, int) else [-1, 6]
    model = graphs.model(nodes, [batch, 2, 3], s=target, w=noise(6, 5))
    network = import_network(model)
    assert (network.input_shape, network.output_shape) == ((2, 3), (5,))
    xs = noise(4 if batch != 1 else 1, 2, 3)
    np.testing.assert_allclose(apply(network, xs), graphs.run(model, xs), 1e-5)


def test_a_model_without_a_batch_axis_keeps_its_shape():
    nodes = [node("Reshape", ["x", "s"], ["f"]), node("MatMul", ["f", "w"], ["y"])]
    network = import_network(graphs.model(nodes, [3, 2, 2], s=[-1], w=noise(12, 3)))
    assert (network.input_shape, network.output_shape) == ((3, 2, 2), (3,))
    with pytest.raises(InputError, match="vmap"):
        network(noise(1, 3, 2, 2))


def test_a_batch_size_that_is_built_into_the_graph_runs_on_copies():
    nodes = [node("Add", ["x", "state"], ["a"]), node("MatMul", ["a", "w"], ["y"])]
    model = graphs.model(nodes, [4, 2], state=np.ones((4, 2)), w=noise(2, 3))
    network = import_network(model)
    assert (network.input_shape, network.output_shape) == ((2,), (3,))
    np.testing.assert_allclose(apply(network, noise(4, 2)), graphs.run(model, noise(4, 2)), 1e-5)


def test_a_fixed_batch_whose_examples_mix_is_refused():
    with pytest.raises(Unsupported, match="fixed at 4"):
        import_network(graphs.model([node("Softmax", ["x"], ["y"], axis=0)], [4, 3]))


@pytest.mark.parametrize(
    ("tail", "classes", "head"),
    [
        (["Softmax"], 3, "Softmax"),
        (["LogSoftmax", "Flatten", "Identity"], 3, "LogSoftmax"),
        (["Softmax", "Log"], 3, "Softmax"),
        (["Sigmoid"], 1, "Sigmoid"),
        (["Sigmoid"], 3, None),
        (["Softmax", "Neg"], 3, None),
        (["Softmax"], 1, None),
    ],
)
def test_only_a_head_that_keeps_the_decision_is_dropped(tmp_path, tail, classes, head):
    model = graphs.dense([1, 4], classes, tail=tail)
    classifier = load_classifier(graphs.save(model, tmp_path / "m.onnx"))
    assert classifier.head == head
    expected = graphs.run(graphs.dense([1, 4], classes) if head else model, noise(1, 4))
    np.testing.assert_allclose(apply(classifier.model, noise(1, 4)), expected, 1e-5)


def test_a_softmax_over_part_of_the_output_stays(tmp_path):
    nodes = [node("Softmax", ["x"], ["s"]), node("Flatten", ["s"], ["y"])]
    path = graphs.save(graphs.model(nodes, [1, 2, 3]), tmp_path / "m.onnx")
    assert load_classifier(path).head is None


def test_a_predicted_label_beside_the_scores_is_left_out():
    model = graphs.dense([1, 4])
    model.graph.node.append(node("ArgMax", ["y"], ["label"]))
    model.graph.output.insert(
        0, helper.make_tensor_value_info("label", onnx.TensorProto.INT64, None)
    )
    assert import_network(model).output_shape == (3,)


@pytest.mark.parametrize("batch", ["N", 3])
def test_several_inputs_and_outputs(batch):
    nodes = [
        node("Gather", ["table", "ids"], ["rows"]),
        node("Flatten", ["rows"], ["flat"]),
        node("Mul", ["x", "flat"], ["y"]),
        node("Neg", ["x"], ["z"]),
    ]
    model = graphs.model(nodes, [batch, 4], table=noise(5, 2))
    model.graph.input.append(
        helper.make_tensor_value_info("ids", onnx.TensorProto.INT64, [batch, 2])
    )
    model.graph.output.append(helper.make_tensor_value_info("z", onnx.TensorProto.FLOAT, None))
    network, x, ids = import_network(model), noise(4), np.array([4, -2])
    assert [(p.name, p.shape) for p in network.inputs] == [("x", (4,)), ("ids", (2,))]
    np.testing.assert_array_equal(network(x, ids), (x * noise(5, 2)[ids].ravel(), -x))
    np.testing.assert_array_equal(import_network(model, "z")(x, ids), -x)
    assert [p.shape for p in import_network(model, ["rows", "y"]).outputs] == [(2, 2), (4,)]
    with pytest.raises(InputError, match=r"no output w\. Its outputs are: y, z"):
        import_network(model, "w")
    with pytest.raises(InputError, match=r"takes 2 inputs \(x, ids\)"):
        network(x)
    with pytest.raises(InputError, match="whole numbers as ids"):
        network(x, x[:2])


def one(
    operator, *inputs, outputs=("y",), shape=(1, 2, 4, 4), opset=17, weights=None, **attributes
):
    nodes = [node(operator, ["x", *inputs], outputs, **attributes)]
    return graphs.model(nodes, shape, opset=opset, **weights or {})


V = {name: np.ones(2) for name in "sbmv"}
REFUSED = {
    "Det node.*operator is not supported": one("Det"),
    "Relu node.*operator is not supported": one("Relu", domain="custom"),
    "attribute: slope": one("Relu", slope=0.1),
    "attribute value_string": graphs.model([node("Constant", [], ["y"], value_string="a")], [1]),
    "mode=mirror": one("Pad", "p", weights={"p": [0] * 8}, mode="mirror"),
    "spatial=0": one("BatchNormalization", *V, weights=V, opset=8, spatial=0),
    "training mode": one("BatchNormalization", *V, weights=V, outputs=list("yacde"), opset=9),
    "optional output": one("MaxPool", outputs=["a", "y"], kernel_shape=[2, 2]),
    "has to be a constant": one("Resize", "", "x"),
    "opset 6": one("Relu", opset=6),
    "opset 999": one("Relu", opset=999),
    "input x is text": graphs.dense([1, 4], dtype=onnx.TensorProto.STRING),
    "computes in uint8": one("Cast", to=onnx.TensorProto.UINT8),
    "fixed size on every axis": one("Relu", shape=["N", 3, "H", "W"]),
    "'w' hold NaN": one("Mul", "w", weights={"w": [np.nan]}),
    "'w' hold NaN or infinity": one("Mul", "w", weights={"w": [np.inf]}),
    "Add node is invalid": one("Add", "w", weights={"w": np.ones(3)}),
    "nothing before it defines": one("Add", "missing"),
    "over the limit": one("Expand", "s", weights={"s": [10**6, 10**6, 1, 1, 1, 1]}),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals_name_the_file_and_the_cause(tmp_path, cause):
    with pytest.raises(InputError, match=rf"m\.onnx: .*{cause}"):
        load_onnx(graphs.save(REFUSED[cause], tmp_path / "m.onnx"))


def test_a_header_that_claims_terabytes_is_refused(tmp_path):
    model = graphs.dense([1, 4])
    model.graph.initializer[0].dims[:] = [10**6, 10**6]
    with pytest.raises(InputError, match="claims the shape"):
        load_onnx(graphs.save(model, tmp_path / "m.onnx"))


def external(folder, location, **entries):
    model = graphs.dense([1, 4])
    tensor = model.graph.initializer[0]
    for path in (folder / "inside/w.data", folder / "outside.data"):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(b"skip" + tensor.raw_data)
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in ({"location": location, "offset": 4} | entries).items():
        tensor.external_data.add(key=key, value=str(value))
    return graphs.save(model, folder / "inside/m.onnx")


def test_external_data_is_read_from_the_models_folder_only(tmp_path):
    expected = graphs.run(graphs.dense([1, 4]), noise(1, 4))
    np.testing.assert_allclose(
        apply(load_onnx(external(tmp_path, "w.data")), noise(1, 4)), expected, 1e-5
    )
    (tmp_path / "inside/link").symlink_to(tmp_path / "outside.data")
    for location in ("../outside.data", tmp_path / "outside.data", "link"):
        with pytest.raises(InputError, match="outside its own folder"):
            load_onnx(external(tmp_path, location))
    with pytest.raises(InputError, match="not beside it"):
        load_onnx(external(tmp_path, "lost.data"))
    with pytest.raises(InputError, match="truncated"):
        load_onnx(external(tmp_path, "w.data", length=10**12))


def test_external_data_in_a_subgraph_is_checked_too(tmp_path):
    tensor = onnx.load(
        external(tmp_path, "../outside.data"), load_external_data=False
    ).graph.initializer[0]
    branch = helper.make_graph([node("Constant", [], ["y"], value=tensor)], "branch", [], [])
    with pytest.raises(InputError, match="outside its own folder"):
        load_onnx(graphs.save(one("If", then_branch=branch), tmp_path / "inside/m.onnx"))


def nested_functions(depth):
    """Each function calls the next twice, and the last is one node."""
    model = one("F0", shape=[1, 3], domain="local")
    model.opset_import.append(helper.make_opsetid("local", 1))
    for i in range(depth + 1):
        body = [node(f"F{i + 1}", [a], [b], domain="local") for a, b in ("ab", "bc")]
        body = body if i < depth else [node("Sigmoid", ["a"], ["c"])]
        model.functions.append(
            helper.make_function("local", f"F{i}", ["a"], ["c"], body, model.opset_import)
        )
    return model


def test_local_functions_are_inlined_within_limits(tmp_path):
    path = graphs.save(nested_functions(2), tmp_path / "m.onnx")
    np.testing.assert_allclose(
        apply(load_onnx(path), noise(1, 3)), graphs.run(path, noise(1, 3)), 1e-5
    )
    for depth, cause in ((30, "100,000 nodes"), (40, "nest deeper")):
        with pytest.raises(InputError, match=cause):
            load_onnx(graphs.save(nested_functions(depth), path))


def small_cnn():
    nodes = [
        node("Conv", ["x", "k"], ["c"], pads=[1, 1, 1, 1], strides=[1, 1]),
        node("AveragePool", ["c"], ["p"], kernel_shape=[2, 2]),
        node("Constant", [], ["s"], value_ints=[1, -1]),
        node("Reshape", ["p", "s"], ["f"]),
        node("Gemm", ["f", "w"], ["g"], transB=1),
        node("Softmax", ["g"], ["y"], axis=1),
    ]
    return graphs.model(nodes, [1, 1, 2, 2], k=noise(1, 1, 2, 2), w=noise(2, 4))


def test_damage_gives_only_clear_errors(tmp_path):
    data = small_cnn().SerializeToString()
    assert survivors(load_onnx, tmp_path / "m.onnx", damaged(data, 400))
    assert survivors(load_onnx, tmp_path / "m.onnx", (data[:n] for n in range(len(data)))) == []
