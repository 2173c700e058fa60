"""Each public function of the cores, under each way in which people write JAX.

It needs a process of its own, with JAX_NUM_CPU_DEVICES=2. `python tests/idioms.py CORE [ROW]`
prints what went wrong in each cell as JSON. A cell is traced, which is where an idiom fails, and
those of the rows in `RUN` are also run and compared with a plain `vmap`.
"""

import functools
import gc
import json
import sys
import traceback

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import hdc_jax
import mimicry_jax
import zono_jax

SHAPE, CLASSES, BATCH = (2, 2, 1), 3, 4
_random = np.random.default_rng(0)
XS = _random.uniform(0.2, 0.8, (BATCH, *SHAPE)).astype(np.float32)
LABELS = np.arange(BATCH, dtype=np.int32) % CLASSES
WEIGHTS = [_random.normal(size=shape).astype(np.float32) for shape in ((4, 4), (4, CLASSES))]


def network(weights, x):
    return jax.nn.relu(x.ravel() @ weights[0]) @ weights[1]


class Transformed(nnx.Module):
    """Each of NNX's transforms writes to the module that it runs on."""

    def __init__(self):
        self.first, self.last = nnx.Param(WEIGHTS[0][None] + jnp.float32(0)), Head()

    @nnx.jit
    def __call__(self, x):
        @nnx.scan(in_axes=(nnx.Carry, 0), out_axes=nnx.Carry)
        def layers(x, w):
            return nnx.relu(x @ w[...])

        return self.last(layers(x.ravel(), self.first))


class Head(nnx.Module):
    def __init__(self):
        self.w = nnx.Param(jnp.asarray(WEIGHTS[1]))

    @nnx.remat
    def __call__(self, x):
        return x @ self.w[...]


class Styles:
    z_dim, n_classes = 4, 0

    def map(self, z, label, *, psi):
        return z[:, None]

    def synthesize(self, w):
        return jnp.tanh(w).reshape(SHAPE)


def key():
    return jax.random.key(0)


def box(x):
    return x - 0.01, x + 0.01


def unsafe(label):
    return zono_jax.misclassified(label, CLASSES)


def searched_by_hand(f, x, label):
    verifier = zono_jax.Verifier(split="neurons", lanes=2)
    state = verifier.init(key(), f, *box(x), unsafe(label))
    return verifier.result(verifier.step(f, state))


def levels(x):
    return (255 * x).astype(jnp.uint8)


def hdc():
    model = hdc_jax.init(key(), SHAPE, CLASSES, dim=64, values="level")
    return hdc_jax.fit(model, levels(XS), LABELS)


def algebra(f, x, label):
    vector = hdc_jax.encode(hdc(), levels(x))
    return hdc_jax.bundle(jnp.stack([vector, hdc_jax.bind(vector, hdc_jax.permute(vector))]))


def hdc_answers(f, x, label):
    model = hdc()
    answers = hdc_jax.predict(model, levels(x)), hdc_jax.similarities(model, levels(x))
    return answers, hdc_jax.as_classifier(model)(x)


def searched_in_steps(f, x, label):
    state = mimicry_jax.search_init(key(), Styles(), f, label, max_queries=20)
    return mimicry_jax.search_result(mimicry_jax.search_step(Styles(), f, state))


#: For each core, the functions that a row covers, and its call on one example.
ROWS = {
    "zono_jax": {
        "certify": lambda f, x, y: zono_jax.certify(f, x, y, 0.01).margin,
        "certify tight": lambda f, x, y: zono_jax.certify(f, x, y, 0.01, method="tight").margin,
        "certified_radius": lambda f, x, y: zono_jax.certified_radius(f, x, y, norm="l2"),
        "bounds": lambda f, x, y: zono_jax.bounds(f, *box(x), method="tight"),
        "linear_bounds": lambda f, x, y: zono_jax.linear_bounds(f, *box(x)),
        "from_box propagate": lambda f, x, y: zono_jax.propagate(f, zono_jax.from_box(*box(x))),
        "attack": lambda f, x, y: zono_jax.attack(key(), f, x, y, 0.01),
        "verify region misclassified": lambda f, x, y: zono_jax.verify(
            key(), f, *zono_jax.region(x, 0.01).outer, unsafe(y)
        ),
        "sample": lambda f, x, y: zono_jax.sample(key(), f, x, y, 0.01),
        "smooth": lambda f, x, y: zono_jax.smooth(key(), f, x, y, 0.1, sigma=0.1),
        "Verifier": searched_by_hand,
        "certified_loss": lambda f, x, y: zono_jax.certified_loss(f, x, y, 0.01),
        "interval_loss": lambda f, x, y: zono_jax.interval_loss(f, x, y, 0.01, warm_up=0.5),
        "sabr_loss": lambda f, x, y: zono_jax.sabr_loss(key(), f, x, y, 0.01),
        "mtl_ibp_loss adversarial_loss": lambda f, x, y: zono_jax.mtl_ibp_loss(
            key(), f, x, y, 0.01
        ),
        "interval_init": lambda f, x, y: zono_jax.interval_init(
            jax.random.fold_in(key(), y), (4, 2)
        ),
    },
    "hdc_jax": {
        "fuzz": lambda f, x, y: hdc_jax.fuzz(key(), f, levels(x), max_iterations=1).queries,
        "shrink": lambda f, x, y: hdc_jax.shrink(f, levels(x), levels(x) + 1),
        "certify": lambda f, x, y: hdc_jax.certify(hdc(), levels(x), linf=1),
        "falsify": lambda f, x, y: hdc_jax.falsify(key(), hdc(), levels(x), linf=1),
        "init fit predict similarities as_classifier": hdc_answers,
        "encode bind bundle permute": algebra,
        "harden": lambda f, x, y: hdc_jax.harden(key(), hdc(), levels(x)[None], y[None], linf=1),
    },
    "mimicry_jax": {
        "search": lambda f, x, y: mimicry_jax.search(key(), Styles(), f, y, max_queries=20),
        "search_init search_step search_result": searched_in_steps,
        "search_near near_init invert": lambda f, x, y: mimicry_jax.search_near(
            key(), Styles(), f, x, others=(XS, LABELS)
        ),
        "to_pixels": lambda f, x, y: mimicry_jax.to_pixels(x, shape=(4, 4, 3)),
        "boundary_distance": lambda f, x, y: mimicry_jax.boundary_distance(x.ravel(), y, 3),
    },
}
#: These are run, and the losses among them give their gradient too.
RUN = {"certify": "zono_jax", "interval_loss": "zono_jax", "fuzz": "hdc_jax"}


def batched(one, model):
    return jax.vmap(functools.partial(one, model))


def of_weights(one):
    """With a model that closes over the weights, as one in plain JAX or Linen does."""
    return lambda weights, *data: batched(one, lambda x: network(weights, x))(*data)


def plainly(one):
    return of_weights(one), (WEIGHTS, XS, LABELS)


def on_closed_over_numpy(one):
    return lambda weights: of_weights(one)(weights, XS, LABELS), (WEIGHTS,)


def with_nnx_transforms(one):
    model = Transformed()

    def run(_, xs, labels):
        before = jax.tree.leaves(model)
        results = batched(one, model)(xs, labels)
        assert list(map(id, jax.tree.leaves(model))) == list(map(id, before)), "it was changed"
        return results

    return run, (WEIGHTS, XS, LABELS)


def _spread():
    mesh = jax.make_mesh((2,), ("d",), axis_types=(AxisType.Explicit,))
    specs = PartitionSpec(), PartitionSpec("d"), PartitionSpec("d")
    places = tuple(NamedSharding(mesh, spec) for spec in specs)
    return mesh, specs, jax.device_put((WEIGHTS, XS, LABELS), places)


def in_shard_map(one):
    mesh, specs, arrays = _spread()
    return jax.shard_map(of_weights(one), mesh=mesh, in_specs=specs, out_specs=specs[1]), arrays


def on_a_sharded_batch(one):
    return of_weights(one), _spread()[2]


def with_x64(one):
    return plainly(one)


IDIOMS = [on_closed_over_numpy, with_nnx_transforms, in_shard_map, on_a_sharded_batch, with_x64]


def values(idiom, name, one):
    function, arrays = idiom(one)
    results = [jax.jit(function)(*arrays)]
    if name.endswith("_loss") and idiom is not with_nnx_transforms:
        results += jax.jit(jax.grad(lambda *arrays: function(*arrays).sum()))(*arrays)
    return jax.device_get(results)


def failure(core, idiom, name, expected):
    one = ROWS[core][name]
    jax.config.update("jax_enable_x64", idiom is with_x64)
    try:
        if expected is None:
            function, arrays = idiom(one)
            jax.jit(function).trace(*arrays)
        else:
            for found, right in zip(values(idiom, name, one), expected, strict=False):
                np.testing.assert_allclose(found, right, rtol=1e-4, atol=1e-6)
    except Exception:
        return traceback.format_exc()
    finally:
        jax.config.update("jax_enable_x64", False)
    return None


def main(core, *names):
    gc.set_threshold(100_000)
    jax.config.update("jax_numpy_dtype_promotion", "strict")
    jax.config.update("jax_numpy_rank_promotion", "raise")
    jax.config.update("jax_disable_most_optimizations", True)
    failures = {}
    for name in names or ROWS[core]:
        expected = values(plainly, name, ROWS[core][name]) if RUN.get(name) == core else None
        for idiom in IDIOMS:
            failures[f"{name}: {idiom.__name__}"] = failure(core, idiom, name, expected)
    print(json.dumps(failures, indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
