"""A verdict is about the file itself, as onnxruntime runs it."""

import re
from pathlib import Path

import jax
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import brink_jax
from brink_jax._formats.onnx.operators import OPERATORS, Operator
from tests.brink_jax import graphs
from tests.brink_jax.formulas import header
from tests.brink_jax.graphs import node


@pytest.fixture
def verify(brink):
    def run(model, box, unsafe, *flags, outputs=1, kind=None):
        text = "".join(f"(assert (<= {a} X_{i} {b}))" for i, (a, b) in enumerate(box))
        text += f"(assert {unsafe})"
        text = re.sub(r"_(\d+)", r"[\1]", text) if kind else text
        Path("query").write_text(header(kind, len(box), outputs) + text)
        graphs.save(model, Path("net.onnx"))
        return brink("verify", "query", "--network", "net.onnx", "--timeout", 20, *flags)

    return run


def replayed(done, shape=(1, 1), dtype=np.float32):
    """onnxruntime's outputs at the witness, which are those that were printed."""
    assert done.out.startswith("sat\n"), done
    x, y = (np.float64(re.findall(rf"{end}_\d+ ([^)]+)", done.out)) for end in "XY")
    own = graphs.run("net.onnx", x.astype(dtype).reshape(shape)).ravel()
    np.testing.assert_array_equal(own, y)
    return own


def test_celu_with_a_negative_alpha(verify):
    model = graphs.model([node("Celu", "x", "y", alpha=-1.0)], [1, 1])
    assert replayed(verify(model, [(1, 2)], "(>= Y_0 1.5)")) >= 1.5
    assert verify(model, [(-1, 2)], "(<= Y_0 -1.72)").out == "unsat\n"  # Its least is 1 - e.


def with_default_slope():
    leaky = node("LeakyRelu", "a", "b")
    leaky.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    model = graphs.model([node("Act", "x", "y", domain="local")], [1, 1])
    model.opset_import.append(helper.make_opsetid("local", 1))
    slope = helper.make_attribute("slope", 0.5)
    model.functions.append(
        helper.make_function(
            "local", "Act", "a", "b", [leaky], model.opset_import[:1], attribute_protos=[slope]
        )
    )
    return model


@pytest.mark.versions
def test_a_default_of_a_local_function_in_real_arithmetic(verify):
    model, real = with_default_slope(), ("--arithmetic", "real")
    assert replayed(verify(model, [(-1, 1)], "(<= Y_0 -0.25)", *real)) <= -0.25
    assert verify(model, [(-1, 1)], "(<= Y_0 -0.51)", *real).out == "unsat\n"
    assert not jax.config.jax_enable_x64


def test_a_tie_in_a_nearest_resize(verify):
    shape = [1, 1, 1, 14]
    model = graphs.model([node("Resize", ["x", "", "", "s"], "y")], shape, s=[1, 1, 1, 19])
    box = [(0, 1 if i == 6 else 0.1) for i in range(14)]
    assert replayed(verify(model, box, "(>= Y_9 0.5)", outputs=19), shape)[9] >= 0.5


def test_a_row_of_attention_that_a_finite_mask_drowns_is_refused(verify):
    nodes = [node("Attention", ["zeros", "zeros", "x", "mask"], "y", is_causal=1)]
    weights = {"zeros": np.zeros((1, 1, 2, 1)), "mask": [[np.finfo(np.float32).min, 0.0]] * 2}
    model = graphs.model(nodes, [1, 1, 2, 1], opset=23, **weights)
    done = verify(model, [(1, 2)] * 2, "(<= Y_0 0.5)", outputs=2)
    assert (done.status, done.out, "onnxruntime disagree" in done.err) == (2, "", True)


def test_a_witness_of_an_integer_that_saturates_is_not_given(verify):
    nodes = [
        node("Mul", ["x", "million"], "a"),
        node("Cast", "a", "b", to=TensorProto.INT64),
        node("Cast", "b", "c", to=TensorProto.FLOAT),
        node("Div", ["c", "million"], "y"),
    ]
    done = verify(graphs.model(nodes, [1, 1], million=1e6), [(3000, 4000)], "(<= Y_0 2500)")
    assert (done.out, "import gives 2147.48" in done.err) == ("unknown\n", True)


def test_an_import_that_differs_from_its_file_proves_nothing(verify, monkeypatch):
    monkeypatch.setitem(OPERATORS, "Softsign", Operator(lambda x: 0.9999 * x / (1 + abs(x))))
    done = verify(graphs.model([node("Softsign", "x", "y")], [1, 1]), [(1, 2)], "(>= Y_0 5)")
    assert (done.out, "nothing can be proved" in done.err) == ("unknown\n", True)


def test_a_file_that_onnxruntime_refuses_gets_no_verdict(verify):
    model = graphs.model([node("Add", "xw", "y")], [1, 1], w=np.float16([1]))
    done = verify(model, [(1, 2)], "(>= Y_0 5)")
    assert (done.status, done.out, "onnxruntime cannot run it" in done.err) == (2, "", True)


def test_half_precision_has_its_own_witnesses_and_needs_a_real_query(verify):
    model = graphs.typed([node("Gemm", "xwb", "y")], [1, 1], "float16", w=[[0.75]], b=[1500])
    done = verify(model, [(0, 0.9999)], "(>= Y_0 1500.9)")
    assert replayed(done, dtype=np.float16) == 1501
    x = float(re.findall(r"X_0 ([^)]+)", done.out)[0])
    assert x == float(np.float16(x)) <= 0.9999
    assert verify(model, [(0, 1)], "(>= Y_0 1505)").out == "unsat\n"
    done = verify(model, [(0, 1)], "(>= Y_0 1500.9)", kind="float32")
    assert (done.status, done.out, "is float16" in done.err) == (2, "", True)


def test_float64_gets_verdicts_about_its_own_weights(verify):
    """In float32 the two weights are equal, and the output is 0."""
    nodes = [node("Sub", "ab", "d"), node("Mul", "dx", "y")]
    model = graphs.typed(nodes, [1, 1], "float64", a=[1 + 2.0**-30], b=[1])
    assert replayed(verify(model, [(1, 2)], "(>= Y_0 1e-9)"), dtype=np.float64) >= 1e-9
    assert verify(model, [(1, 2)], "(>= Y_0 1e-4)").out == "unsat\n"
    done = verify(model, [(1, 2)], "(>= Y_0 1e-9)", "--arithmetic", "real")
    assert replayed(done, dtype=np.float64) >= 1e-9


def test_a_model_may_be_given_from_python_and_stays_as_it_is(tmp_path):
    (tmp_path / "q").write_text(header(None, 2, 2) + "(assert (<= 1 X_0 X_1 2))(assert (> Y_0 1))")
    model = graphs.model([node("Relu", "x", "y")], [1, "n"])
    before = model.SerializeToString()
    results = brink_jax.verify(tmp_path / "q", network=model, out=tmp_path / "out")
    assert (results.summary["verdict"], model.SerializeToString()) == ("sat", before)
    with pytest.raises(ValueError, match=r"a path or an onnx\.ModelProto"):
        brink_jax.verify(tmp_path / "q", network=abs)
