"""The commands as Python functions: the same answers, and nothing written unasked."""

import inspect
import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import brink_jax
from brink_jax import InputError, _cli
from tests.brink_jax import graphs
from tests.brink_jax.formulas import header

GENERATOR = Path(__file__).parent / "stored/v1/generator.safetensors"
CLASSIFIER = Path(__file__).parent / "stored/v1/classifier.safetensors"
X = np.random.default_rng(0).normal(size=(8, 4)).astype(np.float32)
#: Each command line, with the arguments and the keywords that are to mean the same.
CALLS = {
    "certify": (
        "old.onnx rows.npz --eps 1/8 --eps 0.5 --clip -9,9 --class-names a,b,c --fail-under 1",
        [Path("old.onnx"), "rows.npz"],
        {"eps": [0.125, 0.5], "clip": (-9, 9), "class_names": list("abc"), "fail_under": 1},
    ),
    "fuzz": (
        "old.onnx rows.npz --max-queries 40 --mean 0,0,0,1 --seed 3",
        ["old.onnx", "rows.npz"],
        {"max_queries": 40, "mean": np.array([0, 0, 0, 1]), "seed": np.int64(3)},
    ),
    "compare": (
        "old.onnx new.onnx rows.npz --eps 0.125 --first 8",
        ["old.onnx", "new.onnx", "rows.npz"],
        {"eps": 0.125, "first": 8},
    ),
    "verify": ("query --network old.onnx", ["query"], {"network": Path("old.onnx")}),
    "replay": ("found new.onnx --fail-under 0.5", ["found", "new.onnx"], {"fail_under": 0.5}),
    "boundary": (
        f"{CLASSIFIER} --generator {GENERATOR} --per-class 1 --max-queries 20 --classes 1,0",
        [CLASSIFIER],
        {"generator": GENERATOR, "per_class": 1, "max_queries": 20, "classes": {0, 1}},
    ),
}


@pytest.fixture
def files(brink):
    graphs.save(graphs.dense([1, 4]), Path("old.onnx"))
    graphs.save(graphs.dense([1, 4], seed=1), Path("new.onnx"))
    labels = np.array([graphs.run("old.onnx", x[None]).argmax() for x in X])
    np.savez("rows.npz", x=X, y=labels)
    box = "".join(f"(assert (<= 0 X_{i} 1))" for i in range(4))
    Path("query").write_text(f"{header(None, 4, 3)}{box}(assert (>= Y_0 99))")
    return labels


def timeless(summary):
    kept = {key: value for key, value in summary.items() if "second" not in key}
    settings = kept["run"]["settings"] | {"out": None}
    return kept | {"run": kept["run"] | {"command": None, "settings": settings}}


def written():
    return set(Path().rglob("*"))


@pytest.mark.parametrize(
    "name", [*sorted(set(CALLS) - {"boundary"}), pytest.param("boundary", marks=pytest.mark.slow)]
)
def test_a_function_answers_as_its_command_does(brink, files, name):
    line, arguments, keywords = CALLS[name]
    if name == "replay":
        brink_jax.certify("old.onnx", "rows.npz", eps=0.5).save("found")
    done = brink(name, *line.split(), "--out", "typed", "--json")
    before, settings = written(), dict(jax.config.values)
    with jax.default_matmul_precision(None):
        results = getattr(brink_jax, name)(*arguments, **keywords)
    assert (written(), dict(jax.config.values)) == (before, settings)

    assert timeless(results.summary) == timeless(done.summary)
    assert done.summary == json.loads(Path("typed/summary.json").read_text())
    np.testing.assert_equal(dict(results.arrays), dict(np.load("typed/arrays.npz")))
    table = pd.read_csv("typed/results.csv")
    assert (list(results.table), len(results.table)) == (list(table), len(table))
    if "fail_under" in keywords:
        assert results.passed == (done.status == 0)

    results.save("saved")
    assert json.loads(Path("saved/summary.json").read_text()) == results.summary
    assert {path.name for path in Path("saved").rglob("*")} == {
        path.name for path in Path("typed").rglob("*")
    }
    with pytest.raises(InputError, match="not empty"):
        results.save("saved")


@pytest.mark.parametrize("name", CALLS)
def test_each_flag_is_a_keyword_with_its_help(name):
    function, command = getattr(brink_jax, name), _cli._app().commands[name]
    keywords = list(inspect.signature(function).parameters)
    flags = {p.name for p in command.params} - {"json", "verbose"}
    assert flags <= set(keywords)
    assert set(keywords) - flags <= {"region", "property", "objective"}  # Only code can be those.
    assert [word for word in keywords if f"\n    {word}" not in function.__doc__] == []
    assert f"brink_jax.{name}(" in function.__doc__.partition("Example:")[2]


def test_arrays_and_earlier_results_need_no_files(files):
    before = written()
    found = brink_jax.certify("old.onnx", (X, files), eps=0.5, class_names=["<b>", "y", "z"])
    count = found.summary["falsified"]
    assert count == (found.table.verdict == "falsified").sum() > 0
    assert brink_jax.replay(found, "old.onnx").summary["reproduced"] == count
    assert written() == before

    assert not found.passed
    assert repr(found).startswith(found.headline)
    assert "failed: #" in repr(found)
    page = found._repr_html_()
    assert "&lt;b&gt;" in page
    assert "<b>" not in page
    assert "<html" not in page
    assert brink_jax.certify("old.onnx", (X, files), eps=0.5, fail_under=0).passed


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"eps": "a lot"}, "--eps a lot: expected numbers"),
        ({"eps": []}, "expected numbers"),
        ({"first": 0}, "--first 0: expected 1 or more"),
        ({"first": 2.5}, "a whole number"),
        ({"fail_under": float("nan")}, "from 0 to 1"),
        ({"fail_under": 90}, "from 0 to 1"),
        ({"overwrite": "no"}, "True or False"),
        ({"class_names": {"a", "b"}}, "in the model's order"),
        ({"change": {"brightness": "much"}}, "expected numbers"),
        ({"method": 3}, "expected text"),
    ],
)
def test_a_bad_value_is_refused_before_any_file_is_read(keywords, cause):
    with pytest.raises(InputError, match=cause):
        brink_jax.certify("absent.onnx", "absent.npz", **keywords)


def test_a_misspelt_keyword_is_a_type_error():
    with pytest.raises(TypeError, match="epsilon"):
        brink_jax.certify("absent.onnx", "absent.npz", epsilon=0.1)


@pytest.mark.slow
def test_a_call_leaves_the_home_folder_and_jaxs_settings_alone(files, monkeypatch, tmp_path):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    script = (
        "import jax, brink_jax; before = dict(jax.config.values)\n"
        "brink_jax.certify('old.onnx', 'rows.npz', eps=0.5)\n"
        "assert brink_jax.verify('query', network='old.onnx').passed\n"
        "assert before == {name: jax.config.values[name] for name in before}"
    )
    before = written()
    subprocess.run([sys.executable, "-c", script], check=True)
    assert written() == before
