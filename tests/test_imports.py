"""The rules that keep the cores pure, and the shell out of their insides."""

import ast
import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
CORES = ["zono_jax", "hdc_jax", "mimicry_jax"]
NUMERICAL = {"jax", "flax", "optax", "evosax", "chex", "numpy", "scipy"}
IMPURE = {"os", "io", "pathlib", "sys", "subprocess", "logging", "pickle", "random", "time"}
SHELL = {
    "brink_jax",
    "onnx",
    "safetensors",
    "click",
    "tqdm",
    "PIL",
    "matplotlib",
    "jinja2",
    "requests",
    "pandas",
    "pooch",
    "onnxruntime",
}


#: No API, but our own shell may import them. A wrong cache of programs gives false proofs.
FOR_THE_SHELL = (
    "zono_jax._schedule.",
    "zono_jax._questions",
    "hdc_jax._measuring",
    "hdc_jax._radii.",
)


def nodes(package):
    files = list((ROOT / package).rglob("*.py"))
    assert files
    return [(file, node) for file in files for node in ast.walk(ast.parse(file.read_text("utf-8")))]


def imports(package):
    """Each absolute import, as a dotted name with the file that has it."""
    for file, node in nodes(package):
        if isinstance(node, ast.Import):
            yield from ((file, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            yield from ((file, f"{node.module}.{alias.name}") for alias in node.names)


def loaded_by(code):
    script = f"import sys\n{code}\nprint(*{{name.split('.')[0] for name in sys.modules}})"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    return set(done.stdout.splitlines()[-1].split())


@pytest.mark.parametrize("core", ["spec_jax", *CORES])
def test_a_core_imports_only_numerical_libraries(core):
    allowed = (sys.stdlib_module_names - IMPURE) | NUMERICAL | {core, "spec_jax"}
    others = [
        (file.name, name) for file, name in imports(core) if name.split(".")[0] not in allowed
    ]
    # The first is imported only for a generator that is a PyTorch module. The second counts cores.
    exceptions = {"mimicry_jax": [("pytorch.py", "torch")], "spec_jax": [("_pool.py", "os")]}
    assert others == exceptions.get(core, [])


@pytest.mark.parametrize("core", ["spec_jax", *CORES])
def test_a_core_has_no_side_effects(core):
    for file, node in nodes(core):
        assert not isinstance(node, ast.Global), file
        if isinstance(node, ast.Call):
            assert ast.unparse(node.func) not in ("print", "open", "jax.config.update"), file


@pytest.mark.parametrize("package", ["spec_jax", *CORES, "brink_jax"])
def test_no_package_reaches_into_another(package):
    private = [
        (file, name)
        for file, name in imports(package)
        if name.split(".")[0] != package and "._" in name and not name.endswith("__")
        if not (package == "brink_jax" and name.startswith(FOR_THE_SHELL))
        # PyTorch documents its dispatch modes and decompositions under these names alone.
        if not (file.parent.name == "pytorch" and name.startswith("torch."))
    ]
    assert private == []


#: Each says how stages outside `jit` are compiled or watched, and changes no result.
CONTEXTS = {
    "spec_jax/threads/_pool.py",
    *(f"zono_jax/_engine/{name}.py" for name in ("keeping", "progress", "rehearsing", "stages")),
}


def test_a_core_has_no_hidden_state_but_those_contexts():
    holders = {
        file.relative_to(ROOT).as_posix()
        for core in ("spec_jax", *CORES)
        for file, name in imports(core)
        if name.split(".")[0] in ("contextvars", "threading")
    }
    assert holders <= CONTEXTS


def insides(core):
    """Each `field.member` that leads from a public class into one that is not."""
    members = {}
    for _, node in nodes(core):
        if isinstance(node, ast.ClassDef):
            members.setdefault(node.name, []).extend(node.body)
    public = importlib.import_module(core).__all__
    fields = [x for name in public for x in members.get(name, ()) if isinstance(x, ast.AnnAssign)]
    return {
        f"{field.target.id}.{inner.target.id if isinstance(inner, ast.AnnAssign) else inner.name}"
        for field in fields
        for kind in set(re.findall(r"\w+", ast.unparse(field.annotation))) - set(public)
        for inner in members.get(kind, ())
        if isinstance(inner, ast.AnnAssign | ast.FunctionDef)
    }


def test_the_shell_reads_nothing_inside_a_cores_private_classes():
    private = set().union(*map(insides, CORES))
    assert "queue.lost" in private
    read = {
        (f"{node.value.attr}.{node.attr}", file.name)
        for file, node in nodes("brink_jax")
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Attribute)
    }
    assert {each for each in read if each[0] in private} == set()


@pytest.mark.parametrize("core", CORES)
def test_importing_a_core_loads_neither_the_shell_nor_another_core(core):
    assert loaded_by(f"import {core}") & (SHELL | set(CORES)) == {core}


SHELL_PARTS = [
    "_base",
    "_bundled",
    "_runner",
    "_formats",
    "_models",
    "_results",
    "_commands",
    "_api",
    "_cli",
]
ZONO_PARTS = [
    "_floats",
    "_relaxations",
    "_forests",
    "_graph",
    "_engine",
    "_attack",
    "_branch",
    "_training",
    "_api",
    "_columns",
    "_schedule",
    "_questions",
    "_measuring",
    "_sampling",
]


@pytest.mark.parametrize(
    ("package", "parts"), [("brink_jax", SHELL_PARTS), ("zono_jax", ZONO_PARTS)]
)
def test_a_part_imports_only_those_before_it(package, parts):
    for file, node in nodes(package):
        place = file.relative_to(ROOT).parts
        if not isinstance(node, ast.ImportFrom) or place[1].startswith("__"):
            continue
        words = [*place[: -node.level or 0], *filter(None, (node.module or "").split("."))]
        if words[0] == package:
            allowed = (
                {"_base", "_runner"}
                if place[1] == "_runner"
                else parts[: parts.index(place[1]) + 1]
            )
            assert {*(words[1:2] or (alias.name for alias in node.names))} <= {*allowed}, file


def test_help_does_not_wait_for_jax():
    loaded = loaded_by("from brink_jax._cli import main; main(['--help'])")
    assert "click" in loaded
    assert not loaded & {"jax", "numpy"}
