"""Queries on several networks, inputs or outputs, and on relations between inputs."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

from brink_jax._commands.verify.instance import open_instance
from brink_jax._commands.verify.listing import one_task
from tests.brink_jax import graphs
from tests.brink_jax.formulas import header
from tests.brink_jax.test_verify import network

VERSION = "(vnnlib-version <2.0>)\n"


def declared(name, inputs, outputs, relation=""):
    ends = [("input", *x) for x in inputs.items()] + [("output", *y) for y in outputs.items()]
    tensors = " ".join(f"(declare-{end} {tensor} real {shape})" for end, tensor, shape in ends)
    return f"(declare-network {name} {relation} {tensors})\n"


def boxed(**shapes):
    names = [f"{name}{list(i)}" for name, shape in shapes.items() for i in np.ndindex(*shape)]
    return "".join(f"(assert (<= 0 {name} 1))" for name in names)


def pair(path, relation, unsafe):
    """The second inputs are equal, and g's first is from 0 to f's."""
    text = VERSION + declared("f", {"A": [2]}, {"B": [2]})
    text += declared("g", {"C": [2]}, {"D": [2]}, f"({relation} f)") + boxed(A=[2])
    text += "(assert (== C[1] A[1])) (assert (and (>= A[0] C[0]) (>= C[0] 0)))"
    Path(path).write_text(f"{text}(assert {unsafe})")


@pytest.mark.slow
def test_pairs_of_networks_with_related_inputs(brink):
    network("f.onnx")
    network("g.onnx", gain=1.5)
    # a + b rises with a, which the boxes alone do not show; |a - b| does not.
    pair("rises", "isomorphic-to", "(> D[1] (+ B[1] 0.01))")
    pair("falls", "isomorphic-to", "(> D[0] (+ B[0] 1.2))")
    same, other = (f'''"[('f', 'f.onnx'), ('g', '{name}.onnx')]"''' for name in "fg")
    Path("list.csv").write_text(f"{same},rises\n{same},falls\n{other},falls\n")
    assert brink("verify", "list.csv", "--timeout", 60, "--out", "o").status == 0
    assert np.load("o/arrays.npz")["verdict"].tolist() == ["unsat", "unsat", "sat"]
    lines = Path("o/answers/instance-00002.txt").read_text().splitlines()
    assert lines[1::3] == [f"{name} real [2]" for name in "ABCD"]
    a, b, c, d = (np.float32([lines[i : i + 2]]) for i in (2, 5, 8, 11))
    assert (a[0, 1], a[0, 0] >= c[0, 0] >= 0) == (c[0, 1], True)
    np.testing.assert_allclose(
        [graphs.run("f.onnx", a), graphs.run("g.onnx", c)], [b, d], atol=1e-6
    )
    assert d[0, 0] > b[0, 0] + 1.2

    pair("twice", "equal-to", "(> D[0] B[0])")
    for networks in (["f.onnx"], ["f=f.onnx"], ["g=f.onnx", "f=./f.onnx"]):
        f = open_instance(one_task(Path("twice"), networks)).f
        # Both networks' outputs, and then the two inputs that are related.
        assert f(np.float32([1, 0.25, 0.5])).tolist() == [0.75, 1.25, 0.25, 0.75, 1, 0.5]


@pytest.mark.parametrize(
    ("relation", "networks", "cause"),
    [
        ("isomorphic-to", "f.onnx", "give each as --network NAME="),
        ("isomorphic-to", "f=f.onnx", "needs --network g="),
        ("isomorphic-to", "f=f.onnx h=g.onnx", "called f or g, and not h"),
        ("equal-to", "f=f.onnx f=g.onnx", "f is given two files"),
        ("equal-to", "f=f.onnx g=g.onnx", "g is equal-to f, but g.onnx is not f.onnx"),
    ],
)
def test_each_network_needs_its_own_file(brink, relation, networks, cause):
    network("f.onnx")
    network("g.onnx", gain=1.5)
    pair("q", relation, "(> D[0] B[0])")
    done = brink("verify", "q", *(f"--network={given}" for given in networks.split()))
    assert (done.status, done.out) == (2, "")
    assert cause in done.err


def two_by_two(u, v, kind=onnx.TensorProto.FLOAT):
    """Its second output mixes the examples of a batch, and the steps of a sequence."""
    nodes = [
        graphs.node("Sub", ["u", "v"], ["d"]),
        graphs.node("Relu", ["d"], ["first"]),
        graphs.node("ReduceSum", ["d"], ["second"]),
    ]
    ends = [("u", u), ("v", v)], [("first", None), ("second", None)]
    values = ([helper.make_tensor_value_info(n, kind, shape) for n, shape in end] for end in ends)
    proto = helper.make_model(
        helper.make_graph(nodes, "graph", *values),
        opset_imports=[helper.make_opsetid("", 17)],
        ir_version=10,
    )
    graphs.save(proto, Path("net.onnx"))


@pytest.mark.parametrize(
    ("axes", "shape", "version", "output"),
    [
        ([1, 2], [1, 2], 1, None),
        ([1, 2], [1, 2], 1, "second"),
        (["batch", 2], [1, 2], 2, None),
        (["batch", 2], [3, 2], 2, None),
        ([3, 2], [3, 2], 2, None),
        (["batch", "steps", 2], [1, 4, 2], 2, "second"),
        (["steps"], [3], 2, None),
    ],
)
def test_tensors_go_by_their_order_and_fix_open_axes(brink, axes, shape, version, output):
    two_by_two(axes, axes)
    u, v = graphs.noise(2, *shape)
    ys = onnxruntime.InferenceSession("net.onnx").run(output and [output], {"u": u, "v": v})
    y = np.concatenate([y.ravel() for y in ys])
    if version == 1:
        text = header(None, 2 * u.size, y.size)
        text += "".join(f"(assert (<= 0 X_{i} 1))" for i in range(2 * u.size))
    else:
        outputs = {f"Y{i}": list(y.shape) for i, y in enumerate(ys)}
        text = VERSION + declared("n", {"U": shape, "V": shape}, outputs) + boxed(U=shape, V=shape)
    Path("q").write_text(text)
    f = open_instance(one_task(Path("q"), ["net.onnx"]), output=output).f
    np.testing.assert_allclose(f(np.ravel([u, v])), y, atol=1e-6)


def test_version_1_fixes_an_open_axis_by_its_size(brink):
    nodes = [graphs.node("ReduceMean", ["x"], ["y"], axes=[1], keepdims=0)]
    graphs.save(graphs.model(nodes, ["batch", "steps", 2]), Path("net.onnx"))
    Path("q").write_text(header(None, 6, 2) + "".join(f"(assert (= X_{i} {i}))" for i in range(6)))
    instance = open_instance(one_task(Path("q"), ["net.onnx"]))
    np.testing.assert_allclose(instance.f(instance.problems[0].lower), [2, 3], atol=1e-6)


def test_outputs_that_do_not_fit_are_named(brink):
    two_by_two([1, 2], [1, 2], onnx.TensorProto.DOUBLE)
    for outputs in (2, 3):
        Path(f"{outputs}").write_text(header(None, 4, outputs) + "(assert (<= 1 X_0 0))")
    done = brink("verify", "2", "--network", "net.onnx")
    assert "has 3: first [2], second [1]. --output NAME picks one." in done.err
    assert "declares 3 outputs" in brink("verify", 3, "--network=net.onnx", "--output=second").err
    for name in "23":
        done = brink("verify", name, "--network", "net.onnx", "--output", "first", "--json")
        assert json.loads(done.out)["verdict"] == "unsat"
