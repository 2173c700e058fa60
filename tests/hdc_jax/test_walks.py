"""The searches of one query a step, on a linear model, whose best attack is known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hdc_jax
from hdc_jax._fuzzing import distances, masked_call
from tests.hdc_jax import plain

N, SHAPE = 24, (6, 6, 3)
_rng = np.random.default_rng(0)
XS, KEYS = _rng.integers(60, 196, (N, *SHAPE)).astype(np.uint8), plain.keys(N)
WEIGHTS = _rng.normal(size=SHAPE).astype(np.float32)


def scored(x):
    return jnp.stack([0, jnp.sum((x - 0.5) * WEIGHTS)])


def labelled(x):
    return jnp.argmax(scored(x))


def leads(xs):
    return ((xs - 127.5) * WEIGHTS).sum(axis=(1, 2, 3))


def least_distance(norm):
    if norm == "linf":
        return np.abs(leads(XS)) / np.abs(WEIGHTS).sum()
    if norm == "l2":
        lengths = np.linalg.norm(XS.reshape(N, -1), axis=1)
        return np.abs(leads(XS)) / np.linalg.norm(WEIGHTS) / lengths
    towards = -np.sign(leads(XS))[:, None, None, None] * WEIGHTS
    gains = np.maximum(towards * (255.0 - XS), -towards * XS).sum(axis=3).reshape(N, -1)
    return 1 + np.sum(np.cumsum(-np.sort(-gains), 1) <= np.abs(leads(XS))[:, None], axis=1)


@pytest.mark.parametrize(
    ("strategy", "norm", "model"),
    [
        ("square", "linf", scored),
        pytest.param("auto", "l2", scored, marks=pytest.mark.versions),
        ("sparse", "l0", scored),
        ("rays", "linf", labelled),
        ("auto", "l0", labelled),
        pytest.param("auto", "linf", scored, marks=pytest.mark.slow),
        pytest.param("square", "l2", scored, marks=pytest.mark.slow),
        pytest.param("auto", "l2", labelled, marks=pytest.mark.slow),
    ],
)
def test_a_walk_comes_within_twice_the_best_attack_and_keeps_to_its_budget(strategy, norm, model):
    limits = 2 * least_distance(norm) if norm == "l2" else np.ceil(2 * least_distance(norm))
    search = jax.jit(
        jax.vmap(
            lambda key, x, limit, budget: hdc_jax.fuzz(
                key, model, x, strategy=strategy, norm=norm, max_distance=limit, max_queries=budget
            )
        )
    )
    result = jax.device_get(search(KEYS, XS, limits, np.full(N, 1500)))
    assert result.found.sum() >= N - 2
    np.testing.assert_array_equal(result.found, leads(result.adversarial) * leads(XS) < 0)
    change = (result.adversarial.astype(int) - XS).reshape(N, 36, 3)
    sizes = {"linf": np.abs(change).max(axis=(1, 2)), "l0": change.any(axis=2).sum(axis=1)}
    sizes["l2"] = np.linalg.norm(change, axis=(1, 2)) / np.linalg.norm(XS.reshape(N, -1), axis=1)
    assert (sizes[norm] <= limits).all()

    # The same searches, cut short by one query, and in other lanes.
    cut = np.arange(N) % 2
    again = search(KEYS[::-1], XS[::-1], limits[::-1], (result.queries - cut)[::-1])
    np.testing.assert_array_equal(again.queries[::-1], result.queries - cut)
    np.testing.assert_array_equal(again.found[::-1], result.found & (cut == 0))
    np.testing.assert_array_equal(again.adversarial[::-1][::2], result.adversarial[::2])


@pytest.mark.versions
def test_a_large_model_runs_on_the_live_lanes_only(monkeypatch):
    monkeypatch.setattr(masked_call, "_LARGE", 1)
    monkeypatch.setattr(masked_call, "_MOST_ROWS", 2)
    xs, live = XS.reshape(4, 6, *SHAPE) / np.float32(255), _rng.random((4, 6)) < 0.4
    answers = jax.jit(jax.vmap(jax.vmap(lambda x, a: masked_call.masked_call(scored, x, a))))(
        xs, live
    )
    np.testing.assert_allclose(answers[live][:, 1], leads(XS[live.ravel()]) / 255, atol=1e-5)
    if jax.default_backend() == "cpu":
        assert np.count_nonzero(answers[..., 1]) <= live.sum() + 1
    scaled = jax.vmap(
        lambda s, x: masked_call.masked_call(lambda x: s * scored(x), x, jnp.bool_(True))
    )
    np.testing.assert_allclose(
        scaled(jnp.arange(6.0), xs[0])[:, 1], np.arange(6) * leads(XS[:6]) / 255, atol=1e-4
    )


@pytest.mark.versions
def test_convolutions_in_any_layout_compute_what_they_did(monkeypatch):
    monkeypatch.setattr(masked_call, "_LARGE", 1)
    kernel = _rng.normal(size=(6, 1, 2, 3)).astype(np.float32)

    @jax.jit
    def model(x):
        layout = {"dimension_numbers": ("NCHW", "OIWH", "CNWH"), "feature_group_count": 3}
        x = x.transpose(2, 0, 1)[None]
        return jax.lax.conv_general_dilated(x, kernel, (1, 2), ((0, 1), (2, 0)), **layout).ravel()

    xs = XS / np.float32(255)
    answers = jax.vmap(lambda x: masked_call.masked_call(model, x, jnp.bool_(True)))(xs)
    np.testing.assert_allclose(answers, jax.vmap(model)(xs), atol=1e-5)


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_the_first_entries_are_those_that_sorting_gives(backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    rng = np.random.default_rng(0)
    order, among = rng.permutation(40).astype(np.int32) * 55_000_000, rng.random(40) < 0.7
    counts = np.arange(-1, 42, dtype=np.int32)
    found = jax.jit(jax.vmap(lambda count: distances.first_of(order, among, count)))(counts)
    ranks = (among & (order < order[:, None])).sum(1)
    np.testing.assert_array_equal(found, among & (ranks < counts[:, None]))
