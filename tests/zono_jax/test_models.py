"""Models as people write them."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax import lax

import zono_jax
from tests.zono_jax.trials import check_bounds, draw
from zono_jax._engine import convolution

RNG = np.random.default_rng(0)
IMAGE = RNG.uniform(size=(6, 6, 1)).astype(np.float32)
VECTOR = RNG.uniform(size=4).astype(np.float32)
W = RNG.normal(size=(4, 4)).astype(np.float32)


def assert_sound_and_tight(f, x, eps=0.002, slack=2.0):
    """The bounds hold samples and each output's worst corner, and are little wider than those."""

    @jax.jit
    def sample(x, noise):
        corners = jnp.sign(jax.jacfwd(f)(x)).reshape(-1, *x.shape)
        return jax.vmap(f)(x[None] + 0.9999 * eps * jnp.concatenate([noise, corners, -corners]))

    ys = np.asarray(sample(x, np.random.default_rng(1).uniform(-1, 1, (50, *x.shape)).astype("f")))
    lower, upper = map(np.asarray, zono_jax.bounds(f, x - eps, x + eps))
    assert (lower <= ys.min(0)).all()
    assert (ys.max(0) <= upper).all()
    assert (upper - lower).sum() <= slack * np.ptp(ys, axis=0).sum()


class Residual(nnx.Module):
    def __init__(self, rngs):
        self.conv = nnx.Conv(1, 3, (3, 3), rngs=rngs)
        self.norm = nnx.BatchNorm(3, rngs=rngs)
        self.drop = nnx.Dropout(0.5, rngs=rngs)
        self.head = nnx.Linear(12, 3, rngs=rngs)

    def __call__(self, x):
        y = nnx.relu(self.norm(self.conv(x[None]))) + x[None]
        with jax.numpy_dtype_promotion("standard"):  # Flax divides by an integer.
            y = nnx.avg_pool(nnx.max_pool(y, (2, 2), (2, 2)), (2, 2))
        return self.head(self.drop(y.ravel()))


class Block(nn.Module):
    training: bool = False

    @nn.compact
    def __call__(self, x):
        y = nn.Dropout(0.5, deterministic=not self.training)(nn.Dense(5)(x))
        return nn.Dense(2)(nn.gelu(nn.LayerNorm()(y)))


@pytest.mark.versions
def test_an_nnx_model_is_refused_in_training_mode_and_analysed_after_eval():
    model = Residual(nnx.Rngs(0))
    for training in ({"use_running_average": False, "deterministic": True},
                     {"use_running_average": True, "deterministic": False}):  # fmt: skip
        model.norm.use_running_average = training["use_running_average"]
        model.drop.deterministic = training["deterministic"]
        with pytest.raises(zono_jax.UnsupportedOperation, match="training mode"):
            zono_jax.certify(model, IMAGE, 0, 0.1)
        with pytest.raises(zono_jax.UnsupportedOperation, match="training mode"):
            jax.jit(zono_jax.certify)(model, IMAGE, 0, 0.1)
    model.eval()
    assert_sound_and_tight(model, IMAGE)


@pytest.mark.versions
def test_a_linen_model_with_layer_norm_and_gelu():
    params = jax.jit(Block().init)(jax.random.key(0), VECTOR)
    assert_sound_and_tight(jax.tree_util.Partial(Block().apply, params), VECTOR)
    for rngs in ({}, {"dropout": jax.random.key(0)}):
        f = jax.tree_util.Partial(Block(training=True).apply, params, rngs=rngs)
        with pytest.raises(zono_jax.UnsupportedOperation, match="training mode"):
            zono_jax.bounds(f, VECTOR, VECTOR)


@pytest.mark.versions
def test_a_model_updated_in_place_is_analysed_with_its_new_weights():
    model = nnx.Linear(4, 2, rngs=nnx.Rngs(0))
    label = int(model(VECTOR).argmax())
    assert zono_jax.certify(model, VECTOR, label, 0.0, method="interval").verified
    model.kernel[...] = -model.kernel[...]
    assert not zono_jax.certify(model, VECTOR, label, 0.0, method="interval").verified


@pytest.mark.versions
def test_calls_and_scans_are_looked_into():
    @jax.custom_vjp
    def double(x):
        return 2 * x

    double.defvjp(lambda x: (2 * x, None), lambda _, g: (2 * g,))

    def f(x):
        def step(carry, item):
            return item * 0.5 - carry, carry[0]

        y = jax.checkpoint(jax.jit(lambda y: y @ W))(double(x))
        carry, ys = lax.scan(step, y[:2], x.reshape(2, 2), reverse=True)
        return jnp.concatenate([carry, ys, lax.cond(W[0, 0] > 0, jnp.negative, jnp.array, x[:1])])

    ends = jax.jit(jax.vmap(f))(np.stack([0 * VECTOR, VECTOR]))
    slopes = np.abs(jax.jit(jax.jacrev(f))(VECTOR)).sum(1)
    lower, upper = zono_jax.bounds(f, VECTOR - 1, VECTOR + 1)
    np.testing.assert_allclose(lower, ends[1] - slopes, atol=1e-3)
    np.testing.assert_allclose(upper, ends[1] + slopes, atol=1e-3)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: jax.nn.gelu(x - 0.5, approximate=False),
        lambda x: jax.nn.softmax(x),
        lambda x: jax.nn.elu(x - 0.5),
        lambda x: jax.nn.softplus(x - 0.5),
    ],
    ids=["exact gelu", "softmax", "elu", "softplus"],
)
def test_activations_that_are_built_from_several_operations(f):
    assert_sound_and_tight(f, VECTOR)


def test_a_long_residual_stream_keeps_its_correlations():
    def f(x):
        y = x
        for shift in range(1, 15):
            y = y + 0.25 * x[(np.arange(4) + shift) % 4]
        return y - x.sum()

    lower, upper = zono_jax.bounds(f, -np.ones(4, "f"), np.ones(4, "f"))
    np.testing.assert_allclose(upper, np.abs(jax.jit(jax.jacfwd(f))(VECTOR)).sum(1), atol=1e-3)
    np.testing.assert_allclose(lower, -upper, atol=1e-3)


@pytest.mark.versions
def test_an_operation_without_a_rule_is_refused_by_name_and_line():
    def f(x):
        return lax.lgamma(x)

    line = f.__code__.co_firstlineno + 1
    with pytest.raises(
        zono_jax.UnsupportedOperation, match=rf"'lgamma' at .*test_models.py:{line}"
    ):
        zono_jax.bounds(f, VECTOR, VECTOR)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: x.astype(jnp.float8_e4m3fnuz).astype(x.dtype), "float8_e4m3fnuz"),
        (lambda x: x.at[0].apply(jnp.sin), "apply"),
        (lambda x: x.at[x.argsort()].set(1), "several places"),
        (lambda x: x.argmax() & 1, "bits of an integer"),
        (lambda x: lax.while_loop(lambda y: y[0] < 1, jnp.exp, x), "while"),
        (lambda x: jnp.dot(x, W, precision="ANY_F8_ANY_F8_F32"), "ANY_F8"),
    ],
)
def test_what_cannot_be_bounded_is_refused(f, message):
    with pytest.raises(zono_jax.UnsupportedOperation, match=message):
        zono_jax.bounds(f, VECTOR, VECTOR)


def test_a_rule_of_the_users_own():
    def sine(x, **params):
        middle, radius = (x.lower + x.upper) / 2, (x.upper - x.lower) / 2
        slope = jnp.cos(middle)
        offset = jnp.sin(middle) - slope * middle
        error = radius**2 / 2 + 1e-5 * (1 + jnp.abs(middle) + radius)
        return zono_jax.Relaxation(offset - error, offset + error, slopes=(slope,))

    check_bounds(lambda x, w: jnp.sin(x) - x, draw(5), rules={"sin": sine})
    with pytest.raises(zono_jax.UnsupportedOperation, match="must return a Relaxation"):
        zono_jax.bounds(jnp.sin, VECTOR, VECTOR, rules={lax.sin_p: lambda x, **params: x})


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize(
    ("shape", "kernel", "options"),
    [
        ((2, 3, 7, 8), (4, 3, 3, 2), {"window_strides": (2, 3), "padding": ((1, 0), (2, -1))}),
        ((1, 2, 5, 4), (3, 2, 4, 4), {"window_strides": (2, 1)}),
        ((1, 2, 9), (5, 2, 3), {"window_strides": (1,), "padding": "SAME"}),
        ((1, 4, 5, 5), (6, 2, 2, 2), {"rhs_dilation": (2, 1), "feature_group_count": 2}),
        ((1, 2, 3, 3), (2, 2, 3, 3), {"lhs_dilation": (2, 2), "padding": ((2, 1), (1, 2))}),
    ],
)
def test_each_form_of_convolution_equals_xlas(monkeypatch, backend, shape, kernel, options):
    def plain(x, w):
        defaults = {"window_strides": (1, 1), "padding": "VALID"}
        return lax.conv_general_dilated(x, w, **(defaults | options))

    x, w = (np.random.default_rng(2).integers(-9, 9, s).astype("f") for s in (shape, kernel))
    (eqn,) = jax.make_jaxpr(plain)(x, w).eqns
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    ours = jax.jit(
        lambda x, w: convolution.convolve(eqn.params, x, w, for_transpose=backend == "cpu")
    )
    np.testing.assert_array_equal(ours(x, w), plain(x, w))
    assert backend == "cpu" or "stablehlo.convolution" not in ours.lower(x, w).as_text()


@pytest.mark.parametrize(
    ("build", "shape", "units"),
    [
        (zono_jax.FFNN, (28, 28, 1), 3000),
        (zono_jax.ConvSmall, (28, 28, 1), 3604),
        (zono_jax.ConvSmall, (32, 32, 3), 4852),
        (zono_jax.ConvMed, (28, 28, 1), 16 * 14**2 + 32 * 7**2 + 1000),
        (zono_jax.ConvBig, (32, 32, 3), 62_464),
        (zono_jax.ConvSuper, (28, 28, 1), 88_544),
        (zono_jax.Skip, (28, 28, 1), 71_608),
    ],
)
def test_the_architectures_have_the_papers_hidden_units(build, shape, units):
    def run(x):
        return build(shape, activation="tanh", rngs=nnx.Rngs(0))(x)

    jaxpr = jax.make_jaxpr(run)(np.zeros(shape, "f"))
    activations = [eqn for eqn in jaxpr.eqns if eqn.primitive.name == "tanh"]
    assert sum(eqn.outvars[0].aval.size for eqn in activations) == units
    assert jaxpr.out_avals[0].shape == (10,)
