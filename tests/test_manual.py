"""The manual says what the product does: its links, flags and names exist, and its examples run."""

import importlib
import inspect
import json
import re
import shlex
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import brink_jax
from brink_jax import _bundled
from brink_jax._cli import _app, main
from brink_jax._formats.data import named
from tests.brink_jax import graphs, pipelines
from tests.brink_jax.formulas import header

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
PYTORCH = ROOT / "tests" / "pytorch"
TEST = brink_jax.load_dataset(_bundled.MNIST_TEST)
#: A line with one of these is a pattern, or needs other hosts or a file that is not ours to keep.
NOT_RUN = re.compile(r"\[|\b(DATA|MODEL|FILE)\b|--coordinator|\.pkl|brink (demo|selfcheck)")


def read(page):
    return PAGES[page].read_text("utf-8")


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", read(page), re.DOTALL | re.MULTILINE)
    return [code for language, code in found if language in languages]


def commands(page):
    lines = "".join(blocks(page, "sh", "", "yaml")).replace("\\\n", " ").splitlines()
    lines = [line.removeprefix("    - ") for line in lines]
    return [line for line in lines if line.startswith("brink ")]


def runnable(page):
    return [shlex.split(c, comments=True)[1:] for c in commands(page) if not NOT_RUN.search(c)]


@pytest.fixture
def workshop(tmp_path, monkeypatch):
    """A working directory with the files that the examples name, all of them small."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(PYTORCH, tmp_path, dirs_exist_ok=True)
    shutil.copy("model.onnx", "released.onnx")
    shutil.copytree(Path(_bundled.__file__).parent, "brink_jax/_bundled")
    for i in range(4):
        Path(f"images/{TEST.y[i]}").mkdir(parents=True)
        Image.fromarray(TEST.x[i, ..., 0]).save(f"images/{TEST.y[i]}/{i}.png")
    np.savez("train.npz", x=TEST.x[100:300], y=TEST.y[100:300])
    np.savez("test.npz", x=TEST.x[:100], y=TEST.y[:100])
    monkeypatch.setattr(named, "fetch", lambda name, split: tmp_path / f"{split}.npz")
    box = "".join(f"(assert (<= 0 X_{i} 0.001))" for i in range(784))
    Path("query.vnnlib").write_text(f"{header(None, 784, 10)}{box}(assert (>= Y_0 99))")


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, section in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read(page)):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        if section:
            titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert section in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def test_the_readme_leads_to_every_page():
    assert set(re.findall(r"docs/(\w+\.md)", read("README.md"))) == set(PAGES) - {"README.md"}


def test_commands_and_flags_exist():
    top = _app()
    assert set(re.findall(r"^\| `brink (\w+)", read("cli.md"), re.MULTILINE)) == set(top.commands)
    for page in PAGES:
        for line in commands(page) + re.findall(r"`(brink [^`\n]*)`", read(page)):
            chain = [top]
            for word in line.split():
                chain += [
                    c for name, c in getattr(chain[-1], "commands", {}).items() if name == word
                ]
            flags = {"--help"} | {
                o for c in chain for p in c.params for o in p.opts + p.secondary_opts
            }
            if "\\|" not in line:
                assert set(re.findall(r"--[a-z][\w-]*", line)) <= flags, f"{page}: {line}"


@pytest.mark.parametrize("package", ["zono_jax", "hdc_jax", "mimicry_jax", "brink_jax"])
def test_the_api_page_has_each_public_name_with_its_arguments(package):
    module = importlib.import_module(package)
    section = read("api.md").partition(f"## {package}\n")[2].partition("\n## ")[0]
    entries = re.findall(r"`(\w+)(?:\(([^`]*)\))?`", section)
    assert set(module.__all__) <= {name for name, _ in entries}
    for name, listed in entries:
        if listed:
            actual = list(inspect.signature(getattr(module, name)).parameters)
            positional, _, options = (re.findall(r"\w+", part) for part in listed.partition("*"))
            assert positional == actual[: len(positional)], name
            assert set(options) <= set(actual), name


def test_a_pytorch_export_computes_what_pytorch_did():
    model = brink_jax.load_classifier(PYTORCH / "model.onnx", mean=0.1307, std=0.3081)
    logits = jax.jit(jax.vmap(model))(TEST.x[:8] / np.float32(255))
    np.testing.assert_allclose(logits, np.load(PYTORCH / "logits.npy"), atol=1e-4)


@pytest.mark.slow
def test_the_readmes_python_runs(monkeypatch):
    monkeypatch.chdir(ROOT)
    names = {}
    exec(*blocks("README.md", "python"), names)
    assert names["proofs"].verified.any()
    assert names["findings"].found.any()
    assert names["edge"].found


@pytest.mark.examples
@pytest.mark.parametrize("page", [p for p in list(PAGES)[1:] if blocks(p, "python")])
def test_a_pages_python_runs(workshop, page, tmp_path):
    names = {}
    for number, code in enumerate(blocks(page, "python"), 1):
        exec(compile(code, f"{page}, example {number}", "exec"), names)
    for name, test in names.items():
        if name.startswith("test_"):
            test(tmp_path / name)


@pytest.mark.examples
@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page)])
def test_a_pages_commands_run(workshop, page, capsys):
    if page == "verify.md":
        graphs.save(graphs.dense([1, 2], classes=2), Path("model.onnx"))
        Path("query.vnnlib").write_text(*blocks(page, "smt"))
        Path("instances.csv").write_text("model.onnx,query.vnnlib,30\n")
    elif page == "task_table.md":
        names = {"income": "hours_per_week", "job": "occupation", "plan": "sex"}
        for kind in (pipelines.pipeline, pipelines.boosted):
            graphs.save(pipelines.renamed(kind(), **names), Path(f"{kind.__name__}.onnx"))
        pipelines.rows().round().rename(columns=names).to_csv("rows.csv", index=False)
        Path("features.csv").write_text(*blocks(page, "csv"))
    elif page == "task_policy.md":
        nodes = [
            graphs.node("Relu", ["x"], ["action_logits"]),
            graphs.node("Neg", ["x"], ["value"]),
        ]
        policy = graphs.model(nodes, [1, 2])
        policy.graph.output.add().CopyFrom(policy.graph.output[0])
        policy.graph.output[0].name, policy.graph.output[1].name = "action_logits", "value"
        graphs.save(policy, Path("policy.onnx"))
        Path("states.csv").write_text("angle,speed\n0.9,0.1\n0.2,0.7\n")
    else:
        np.savez("test.npz", x=TEST.x[:12], y=TEST.y[:12])
    for arguments in runnable(page):
        assert_status_follows_the_summary(arguments, capsys)


def assert_status_follows_the_summary(arguments, capsys):
    if "--fail-under" not in arguments:
        assert main(arguments) == 0, arguments
        return
    capsys.readouterr()
    status, summary = main([*arguments, "--json"]), json.loads(capsys.readouterr().out)
    passed, total = summary.get("passed", summary.get("verified")), summary["total"]
    asked = float(arguments[arguments.index("--fail-under") + 1])
    assert status == (not total or np.min(passed) / total < asked), arguments
