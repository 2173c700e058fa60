"""How fast the device does each kind of work, once that is compiled."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import hdc_jax
import zono_jax

from ... import _bundled
from ..._formats.data import load_dataset
from ..._models.load import load_model
from ..._models.opening import load_classifier
from ..._runner import Runner, input_keys

_SECONDS = 0.5


def rates(runner: Runner) -> dict[str, float]:
    """Each rate, on the bundled MNIST sample and models, under a name that ends in its unit."""

    def per_second(function: Callable[..., Any], *args: Any) -> float:
        compiled, args = runner.jit(function), jax.device_put(args)
        compiled(*args)
        start, calls = runner.seconds, 0
        while runner.seconds - start < _SECONDS:
            compiled(*args)
            calls += 1
        return calls / (runner.seconds - start)

    side, seeds, images = (1024, 256, 16) if jax.default_backend() == "cpu" else (4096, 4096, 256)
    matrix = np.random.default_rng(0).standard_normal((side, side), np.float32)
    giga = 2 * side**3 / 1e9
    matmul = functools.partial(jnp.matmul, precision="highest")
    integers = functools.partial(jnp.matmul, preferred_element_type=jnp.int32)
    found = {
        "float32_product_gflops": giga * per_second(matmul, matrix, matrix),
        "int8_product_gops": giga * per_second(integers, *[matrix.astype(np.int8)] * 2),
    }

    data = load_dataset(_bundled.MNIST_TRAIN)
    assert data.y is not None
    index = np.arange(seeds) % len(data)
    xs, ys, keys = data.x[index], data.y[index], input_keys(0, seeds)
    model = hdc_jax.fit(hdc_jax.init(keys[0], xs.shape[1:], 10), data.x, data.y)
    encode, fuzz = jax.vmap(hdc_jax.encode, (None, 0)), jax.vmap(hdc_jax.fuzz, (0, None, 0))
    found["hdc_encodings_per_second"] = seeds * per_second(encode, model, xs)
    found["fuzzed_inputs_per_second"] = seeds * per_second(fuzz, keys, model, xs)

    certify = jax.vmap(functools.partial(zono_jax.certify, eps=0.1), (None, 0, 0))
    examples = load_classifier(_bundled.CLASSIFIER), xs[:images] / np.float32(255), ys[:images]
    found["deepz_images_per_second"] = images * per_second(certify, *examples)

    generator = load_model(_bundled.GENERATOR)
    draw = jax.vmap(lambda g, z, label: g(z, label), (None, 0, 0))
    with jax.default_matmul_precision("highest"):
        rate = per_second(draw, generator, matrix[:images, : generator.z_dim], ys[:images])
    return found | {"generated_images_per_second": images * rate}
