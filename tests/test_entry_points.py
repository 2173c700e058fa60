"""What has to hold for the public functions on an accelerator, checked without one."""

import ast
import inspect
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hdc_jax
import mimicry_jax
import zono_jax
from brink_jax import _bundled, load_model

#: These run on the host, or are parts of `mimicry_jax.search`.
COVERED_OTHERWISE = {
    *(
        "allowances",
        "measure_allowances",
        "watching",
        "from_arrays",
        "preset",
        "fit_rule",
        "to_pixels",
    ),
    *("search_init", "search_step", "search_result", "as_generator"),
    *("near_init", "invert", "near_photo"),
    *("balanced_distance", "boundary_distance", "confidence_balance", "novelty"),
}


@pytest.mark.parametrize("core", [zono_jax, hdc_jax, mimicry_jax])
def test_the_tpu_check_has_every_public_function(core):
    entries = (Path(__file__).parents[1] / ".ci" / "entry_points.py").read_text("utf-8")
    # In the syntax tree, so that a comment does not count.
    used = {ast.unparse(x) for x in ast.walk(ast.parse(entries)) if isinstance(x, ast.Attribute)}
    functions = {name for name in core.__all__ if inspect.isfunction(getattr(core, name))}
    assert {
        name for name in functions if f"{core.__name__}.{name}" not in used
    } <= COVERED_OTHERWISE


def model(x):
    source = np.random.default_rng(0)
    first, second = (source.random(shape, np.float32) for shape in ((x.size, 12), (12, 10)))
    return jax.nn.relu(x.ravel() @ first) @ second


def precise_model(x):
    """An attack runs a model at that model's own precision."""
    with jax.default_matmul_precision("highest"):
        return model(x)


def coarse_products(function):
    """The products of floats in the program that do not ask for the highest precision."""
    with jax.default_matmul_precision(None):
        text = jax.jit(function).lower(jax.random.key(0), jnp.zeros((2, 2, 1))).as_text()
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*xf32>$", text, re.MULTILINE)
    assert products
    return [product for product in products if product.count("HIGHEST") != 2]


REPORTING = {
    "certify": lambda _, x: zono_jax.certify(model, x, 0, 0.1),
    "tight": lambda _, x: zono_jax.bounds(model, x, x + 1, method="tight"),
    "attack": lambda key, x: zono_jax.attack(key, precise_model, x, 0, 0.1),
    "fuzz": lambda key, x: hdc_jax.fuzz(key, model, x.astype(np.uint8)),
    "shrink": lambda _, x: hdc_jax.shrink(model, x.astype(np.uint8), x.astype(np.uint8) + 1),
    "search": lambda key, _: mimicry_jax.search(key, load_model(_bundled.GENERATOR), model, 0),
    "search_near": lambda key, x: mimicry_jax.search_near(
        key, load_model(_bundled.GENERATOR), model, x
    ),
}


@pytest.mark.parametrize("name", REPORTING)
def test_what_is_reported_is_computed_at_the_highest_precision(name):
    assert coarse_products(REPORTING[name]) == []


def test_a_forgotten_precision_would_show():
    assert len(coarse_products(lambda _, x: model(x))) == 2
