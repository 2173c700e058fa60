"""Users' text stays text, in the terminal and in plots."""

import io
import unicodedata
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from tqdm import tqdm

import brink_jax
from brink_jax._base.escapes import Escaping
from brink_jax._results import Axis, Chart
from tests.brink_jax import graphs

NAME = "z\x1b[31m\r\x9b2J\x07\u202ered"
SHOWN = r"z\x1b[31m\r\x9b2J\x07\u202ered"


def steering(text):
    return {c for c in text if unicodedata.category(c) in ("Cc", "Cf")} - {"\n"}


@pytest.fixture
def files(brink):
    for name, weights in (("old.onnx", np.eye(2)), ("new.onnx", np.eye(2)[[0, 0]])):
        nodes = [graphs.node("MatMul", ["x", "w"], ["y"])]
        graphs.save(graphs.model(nodes, [1, 2], w=weights), Path(name))
    np.savez("d.npz", x=np.float32([[1.5, 0], [0, 1.5]]), y=[0, 1])
    Path("list.csv").write_text("old.onnx,q\u202e\n", "utf-8")
    Path("q\u202e").write_text("(")


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        (["compare", "old.onnx", "new.onnx", "d.npz", "--class-names", f"a,{NAME}"], SHOWN),
        (["certify", "old.onnx", "d.npz", "--eps", "0.1", "--out", NAME], SHOWN),
        (["certify", NAME, "d.npz", "--eps", "0.1"], SHOWN),
        (["certify", "old.onnx", "d.npz", "extra" + NAME], "extraz"),
        (["verify", "list.csv"], r"q\u202e"),
    ],
)
def test_no_command_lets_a_name_steer_the_terminal(brink, files, command, shown):
    done = brink(*command)
    assert shown in done.out + done.err
    assert steering(done.out + done.err) == set()


def test_nor_does_a_call_from_python(files, capsys):
    with pytest.raises(brink_jax.InputError) as refusal:
        brink_jax.certify(NAME, "d.npz", eps=0.1)
    said = [str(refusal.value), repr(brink_jax.verify("list.csv")), capsys.readouterr().err]
    assert [(steering(text), r"\u202e" in text) for text in said] == [(set(), True)] * 3


def test_a_bar_still_draws_over_itself():
    def drawn(stream, name):
        for _ in tqdm(range(1), name, file=stream, position=1, bar_format="{desc}"):
            pass

    drawn(plain := io.StringIO(), SHOWN)
    drawn(Escaping(escaped := io.StringIO()), NAME)
    assert "\x1b[A" in plain.getvalue()
    assert escaped.getvalue() == plain.getvalue()


def test_any_class_names_stay_text_in_a_chart():
    names = ["dark, dim, unlit, shadowy, gloomy", "<a>&amp;", "猫", "a\x1b\ufffe"]
    axis = Axis("class", -0.5, 3.5, names=dict(enumerate(names)))
    texts = ElementTree.fromstring(Chart("", axis, axis, []).svg()).findall("{*}text")
    assert [text.text for text in texts[:4]] == ["dark, dim, un…", *names[1:3], r"a\x1b\ufffe"]
