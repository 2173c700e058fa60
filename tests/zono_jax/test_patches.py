"""Rows that are kept on receptive fields against rows over whole feature maps."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import zono_jax
from zono_jax._engine import crops, patches
from zono_jax._engine.backward import upper_bound
from zono_jax._engine.model import analysed
from zono_jax._engine.policy import UNTUNED_HULLS
from zono_jax._engine.tuning import tuned_bound
from zono_jax._graph import layers

SLOW = pytest.mark.slow
RNG = np.random.default_rng(0)
KERNELS = [RNG.normal(size=s).astype("f") / 2 for s in [(3, 2, 2, 3), (2, 3, 3, 4), (2, 2, 4, 2)]]
X = RNG.normal(size=(21, 18, 2)).astype("f")


def channels_last(x):
    """With strides, uneven padding, and a batch axis that comes and goes."""
    layers = [((2, 1), ((1, 2), (0, 1))), ((1, 2), ((0, 1), (2, 0))), ((1, 1), "VALID")]
    for kernel, (strides, padding) in zip(KERNELS, layers, strict=True):
        layout = "NHWC", "HWIO", "NHWC"
        y = lax.conv_general_dilated(x[None], kernel, strides, padding, dimension_numbers=layout)
        x = y[0] if kernel is KERNELS[-1] else jax.nn.relu(y[0] + 0.1)
    return x


def channels_first(x):
    """With the image turned between two layers, in the way that a window has to follow."""
    x = jax.nn.relu(lax.conv(x.transpose(2, 0, 1)[None], KERNELS[0].T, (1, 1), "SAME"))
    layout = "NHWC", "HWIO", "NCHW"
    x = x.transpose(0, 2, 3, 1)
    return lax.conv_general_dilated(x, KERNELS[1], (2, 2), "SAME", dimension_numbers=layout)


def mirrored(x):
    """Rows and columns change places, which no window follows."""
    x = jax.nn.relu(lax.conv(x.transpose(2, 0, 1)[None], KERNELS[0].T, (1, 1), "SAME"))
    return lax.conv(x.swapaxes(2, 3), KERNELS[1].T, (1, 1), "VALID")


def same(x, kernel, **options):
    layout = "NHWC", "HWIO", "NHWC"
    y = lax.conv_general_dilated(
        x[None], kernel, (1, 1), "SAME", dimension_numbers=layout, **options
    )
    return y[0]


def residual(x):
    """A join of windows of two sizes, one of them behind a dilated depthwise convolution."""
    x = jax.nn.relu(same(x, KERNELS[0]))
    y = same(x, KERNELS[1][:, :2, :1, :3], feature_group_count=3, rhs_dilation=(2, 1))
    return same(jax.nn.relu(x - 0.5 * y), KERNELS[1])


def pooled(x):
    """Pools that overlap and hang over the edge."""
    x, ends = same(x, KERNELS[0]), ((1, 1), (0, 1), (0, 0))
    x = lax.reduce_window(jax.nn.relu(x), -jnp.inf, lax.max, (3, 2, 1), (2, 1, 1), ends)
    x = lax.reduce_window(x, 0.0, lax.add, (2, 3, 1), (1, 2, 1), ends) / 6
    return same(x, KERNELS[1])


def shortcut(x):
    """A padded, cropped and thinned map with more channels joins a strided convolution."""
    x = jax.nn.relu(same(x, KERNELS[0]))
    wider = lax.pad(x[1::2, :-2:2], 0.5, [(1, 0, 0), (-1, 2, 0), (1, 0, 0)])
    layout = "NHWC", "HWIO", "NHWC"
    y = lax.conv_general_dilated(x[None], KERNELS[1], (2, 2), "SAME", dimension_numbers=layout)
    return y[0] + wider


def across_channels(x):
    """Some channels are left out, and the others lose their mean."""
    x = same(jax.nn.relu(same(x, KERNELS[0]))[..., 1:], KERNELS[1][:, :, 1:])
    return jax.nn.softmax(same(jax.nn.relu(x), KERNELS[2]))


def u_net(x):
    """A pooled map is spread out again, with uneven strides, and joins the one it came from."""
    x = jax.nn.relu(same(x, KERNELS[0]))
    y = lax.reduce_window(x, 0.0, lax.add, (2, 3, 1), (2, 3, 1), "VALID")
    y = lax.conv_transpose(jax.nn.relu(y - 3)[None], KERNELS[1], (2, 3), ((2, 1), (1, 3)))[0]
    return same(jnp.concatenate([x[..., :1], jax.nn.relu(y[..., 1:])], 2), KERNELS[2])


def spread(x):
    """Its stride and its spread have no common factor, and a strip joins it from above."""
    x = jax.nn.relu(same(x[:14, :12], KERNELS[0]))
    numbers = "NHWC", "HWIO", "NHWC"
    y = lax.conv_general_dilated(
        x[None], KERNELS[1], (3, 1), ((0, 2), (3, 0)), (2, 2), dimension_numbers=numbers
    )[0]
    return same(jnp.concatenate([-y[:2], jax.nn.relu(y)]), KERNELS[2])


def s_shaped(x):
    """A tangent would lift the zeros of the padding."""
    return same(jax.nn.sigmoid(same(x, KERNELS[0])), KERNELS[1])


@pytest.mark.parametrize(
    ("f", "method", "functions"),
    [
        pytest.param(channels_last, "deepz", "contraction", marks=pytest.mark.versions),
        (channels_first, "crown", "contraction plain"),
        (mirrored, "deepz", "contraction plain"),
        (residual, "deepz", "contraction"),
        (shortcut, "deepz", "contraction plain padded"),
        pytest.param(across_channels, "deepz", "contraction plain sums broadcast", marks=SLOW),
        pytest.param(u_net, "crown", "contraction plain window_sum", marks=SLOW),
        pytest.param(spread, "deepz", "contraction plain", marks=SLOW),
        pytest.param(pooled, "deepz", "contraction window_sum winners", marks=pytest.mark.versions),
    ],
)
def test_patches_give_the_bounds_of_whole_maps(monkeypatch, f, method, functions):
    through, passed, boxes = patches.through, set(), []

    def noted(vertex, *args):
        passed.update(each.function.__name__ for each in vertex.maps if each)
        boxes.append(vertex.is_box)
        return through(vertex, *args)

    monkeypatch.setattr(patches, "through", noted)
    monkeypatch.setattr(layers, "put_channels_last", lambda program: None)
    lower, upper = zono_jax.bounds(f, X - 0.2, X + 0.2, method=method)
    assert passed == set(functions.split())
    assert boxes[-1] == (f is not mirrored)  # the output's patches reach the input
    monkeypatch.setattr(patches, "plan", lambda _: None)
    whole = zono_jax.bounds(f, X - 0.2, X + 0.2, method=method)
    np.testing.assert_allclose([lower, upper], whole, atol=1e-3)

    corners = X + np.float32(0.2) * RNG.choice(np.float32([-1, 1]), (50, *X.shape))
    ys = jax.jit(jax.vmap(f))(corners)
    assert jnp.all((lower <= ys.min(0)) & (ys.max(0) <= upper))


@pytest.mark.parametrize(
    "f",
    [
        shortcut,
        *(pytest.param(f, marks=SLOW) for f in (channels_last, channels_first, residual, pooled)),
        *(pytest.param(f, marks=SLOW) for f in (s_shaped, u_net, spread)),
    ],
)
def test_a_crop_gives_the_bounds_of_the_whole_pass(f):
    def output(model):
        return model.over_box(X - 0.2, X + 0.2, UNTUNED_HULLS).pass_from(model.network.output)

    backward = analysed(f, X, output, rules=None)
    windows, size = crops.plan(backward), backward.x.center.size

    def bounds(row, backward):
        rows = jnp.concatenate([-row, row])
        return jnp.stack([upper_bound(backward, rows)[0], tuned_bound(rows, backward, steps=2)])

    in_crops = jax.vmap(lambda i: bounds(*crops.around(backward, windows, i)[::-1]))
    found = jax.jit(in_crops)(np.arange(size))
    whole = jax.jit(jax.vmap(lambda row: bounds(row[None], backward)))(np.eye(size, dtype="f"))
    np.testing.assert_allclose(found[:, 0], whole[:, 0], atol=2e-3)
    # Where a gradient is zero but for rounding, a step may go either way.
    assert np.isclose(found[:, 1], whole[:, 1], atol=2e-3).mean() > 0.97


def test_a_patch_that_covers_the_map_gives_way_to_dense_rows(monkeypatch):
    kernel, x = KERNELS[0][:, :, :, :2], X[:6, :5]

    def f(x):
        for _ in range(4):
            x = same(x, kernel)
        return x

    dense, widened = patches.dense, []
    monkeypatch.setattr(patches, "dense", lambda rows: widened.append(rows.window) or dense(rows))
    lower, upper = zono_jax.bounds(f, x - 1, x + 1)
    assert {window.size for window in widened} == {(7, 4)}
    radius = np.abs(np.float64(jax.jit(jax.jacfwd(f))(x))).sum((3, 4, 5))
    np.testing.assert_allclose([lower, upper], [f(x) - radius, f(x) + radius], rtol=2e-3)


def side_by_side(x):
    """Two maps are joined along the batch, and so are no longer one map."""
    layout = "NHWC", "HWIO", "NHWC"
    y = jax.nn.relu(same(x, KERNELS[0]))[None]
    y = lax.conv_general_dilated(y, KERNELS[1], (1, 1), "SAME", dimension_numbers=layout)
    y = jnp.concatenate([y, -y])
    return jax.nn.relu(y) + y


def with_an_empty_piece(x):
    y = same(x, KERNELS[0])
    return same(jnp.concatenate([jax.nn.relu(y[..., :0]), jax.nn.relu(y)], 2), KERNELS[1])


@pytest.mark.parametrize("f", [side_by_side, with_an_empty_piece])
def test_a_join_that_no_window_follows_gets_dense_rows(f):
    x = X[:8, :8]
    lower, upper = zono_jax.bounds(f, x - 0.2, x + 0.2, method="crown")
    ys = jax.jit(jax.vmap(f))(x + np.float32(0.2) * RNG.choice(np.float32([-1, 1]), (50, *x.shape)))
    assert np.isfinite([lower, upper]).all()
    assert jnp.all((lower <= ys.min(0)) & (ys.max(0) <= upper))
