import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hdc_jax
from hdc_jax import _batching, _model
from hdc_jax._encoding import background, bits, record, windows
from tests.hdc_jax import plain

encode_all = jax.jit(jax.vmap(hdc_jax.encode, (None, 0)))


def imported(rng, shape, dim, values):
    positions, ties = plain.signs(rng, math.prod(shape), dim), plain.signs(rng, dim)
    model = hdc_jax.from_arrays(positions, values, plain.signs(rng, 2, dim), shape=shape, ties=ties)
    return model, (positions, values, ties)


@pytest.mark.parametrize(
    ("shape", "dim", "levels"),
    [
        ((1,), 1, 2),
        ((4, 4), 32, 256),
        pytest.param((7, 6, 3), 333, 17, marks=pytest.mark.versions),
        ((617,), 95, 1000),
        ((28, 28), 10_000, 256),
        ((33, 32, 3), 65, 256),
    ],
)
def test_the_tuned_encoder_equals_the_definition(shape, dim, levels):
    rng = np.random.default_rng(0)
    model, arrays = imported(rng, shape, dim, plain.signs(rng, levels, dim))
    xs = rng.integers(0, levels, (5, *shape))
    xs[0], xs[1] = 0, levels - 1
    np.testing.assert_array_equal(encode_all(model, xs), plain.encode(*arrays, xs))


def test_sums_and_signs_equal_the_definition_across_blocks_of_dimensions():
    rng, dim = np.random.default_rng(6), 2 * 32 * record._BLOCK + 33
    model, arrays = imported(rng, (6,), dim, plain.signs(rng, 4, dim))
    xs = rng.integers(0, 4, (3, 6))
    signs, sums = jax.jit(jax.vmap(lambda x: (hdc_jax.encode(model, x), model.encoder(x))))(xs)
    np.testing.assert_array_equal(signs, plain.encode(*arrays, xs))
    np.testing.assert_array_equal(sums, plain.sums(*arrays[:2], xs))


@pytest.mark.versions
@pytest.mark.parametrize(
    ("entries", "levels"), [(342, 5), pytest.param(784, 256, marks=pytest.mark.slow)]
)
def test_skipping_the_background_changes_no_bit(entries, levels):
    rng, count = np.random.default_rng(7), 515
    dim = 32 * background._widest(entries, levels) + 33
    # In the first dimension every term of a blank is -1, and in the second every other one is.
    positions, values = plain.signs(rng, entries, dim), plain.signs(rng, levels, dim)
    positions[:, :2], values[:, :2], values[0, :2], values[-1, :2] = 1, [1, -1], [-1, 1], [-1, 1]
    ties = plain.signs(rng, dim)
    model = hdc_jax.from_arrays(positions, values, values[:2], shape=(entries,), ties=ties)
    assert background.may_pay(count, entries, levels, dim // 32)
    room = entries // 2 // 32 * 32
    for blank, most in ((0, room), (levels - 1, room), (0, room + 1), (1, entries)):
        lengths = np.linspace(0, most, count).astype(int)
        lengths[1:] = rng.permutation(lengths[1:])
        others = (blank + rng.integers(1, levels, (count, entries))) % levels
        xs = np.where(rng.permuted(np.arange(entries) < lengths[:, None], axis=1), others, blank)
        some = np.argsort(lengths)[np.r_[0:count:16, -3:0]]
        want = plain.encode(positions, values, ties, xs[some])
        np.testing.assert_array_equal(np.asarray(encode_all(model, xs))[some], want)


def test_the_counters_hold_a_unanimous_vote():
    values = np.array([[1] * 40, [-1] * 40])
    model = hdc_jax.from_arrays(np.ones((64, 40)), values, values, shape=(64,))
    xs = (np.arange(64)[None] < np.arange(65)[:, None]).astype(np.uint8)
    np.testing.assert_array_equal(jax.vmap(model.encoder)(xs)[:, 39], 64 - 2 * np.arange(65))


def test_the_adder_tree_has_room_for_any_size_with_little_padding():
    for entries in [*range(1, 4000), 150_528, 2**23]:
        room = 16 * math.prod(record._fan_ins(entries))
        assert entries <= room <= 1.5 * entries + 16


@pytest.mark.versions
def test_the_projection_equals_its_definition():
    rng = np.random.default_rng(1)
    model, arrays = imported(rng, (45,), 77, np.array([-32639, -129, -128, 0, 127, 128, 32639]))
    xs = rng.integers(0, 7, (70, 45))
    np.testing.assert_array_equal(encode_all(model, xs), plain.encode(*arrays, xs))


@pytest.mark.versions
def test_nested_vmaps_and_ensembles_agree_with_the_definition():
    models = [plain.small_model(seed) for seed in (0, 1)]
    ensemble = jax.tree.map(lambda *leaves: jnp.stack(leaves), *models)
    xs = plain.blobs(6)[0]
    on_grid = jax.vmap(jax.vmap(hdc_jax.predict, (None, 0)), (None, 0))
    got = jax.jit(jax.vmap(on_grid, (0, None)))(ensemble, xs.reshape(2, 3, 6, 5))
    np.testing.assert_array_equal(got.reshape(2, 6), [plain.labels(m, xs) for m in models])


def test_the_chunk_of_an_accelerator_gives_the_same_bits():
    model, xs = plain.small_model(), plain.blobs(130)[0]
    tables = record._padded(model.encoder.packed_positions, model.encoder.packed_values)
    tables = (*tables, bits.pack(model.ties))
    words = _batching.in_chunks(record._majority_kernel, 128, tables, xs.reshape(130, -1))
    np.testing.assert_array_equal(bits.unpack(words, 200), plain.queries(model, xs))


def temporaries(function, count):
    model = jax.eval_shape(lambda: hdc_jax.init(jax.random.key(0), (28, 28), 10))
    xs = jax.ShapeDtypeStruct((count, 28, 28), jnp.uint8)
    program = jax.jit(jax.vmap(function, (None, 0))).lower(model, xs).compile()
    return program.memory_analysis().temp_size_in_bytes


@pytest.mark.parametrize(
    "function",
    [hdc_jax.predict, functools.partial(hdc_jax.certify, linf=2)],
    ids=["predict", "certify"],
)
def test_temporaries_do_not_grow_with_the_batch_times_the_input(function):
    # An accelerator's large chunk takes much memory, but only once. A CPU's gets no allowance.
    fixed = 0 if jax.default_backend() == "cpu" else temporaries(function, 4096)
    assert temporaries(function, 20_000) - fixed < 20_000 * 5000


def test_windows_cover_exactly_their_radius():
    table, radii = np.random.default_rng(2).permutation(41), np.arange(41)
    got = jax.vmap(lambda r: windows.over_window(jnp.maximum, jnp.asarray(table), r))(radii)
    want = [[table[max(i - r, 0) : i + r + 1].max() for i in range(41)] for r in radii]
    np.testing.assert_array_equal(got, want)


def test_level_vectors_drift_apart_evenly_and_random_ones_are_unrelated():
    key = jax.random.key(0)
    level, random = (
        np.asarray(hdc_jax.init(key, (2,), 2, values=kind, levels=5).encoder.values, float)
        for kind in ("level", "random")
    )
    np.testing.assert_allclose(level @ level[0] / 10_000, [1, 0.75, 0.5, 0.25, 0], atol=0.04)
    np.testing.assert_allclose(random @ random.T / 10_000, np.eye(5), atol=0.04)


def test_the_algebra():
    a, b, c = vectors = plain.signs(np.random.default_rng(3), 3, 50)
    np.testing.assert_array_equal(hdc_jax.bind(hdc_jax.bind(vectors, b), b), vectors)
    np.testing.assert_array_equal(hdc_jax.bind(a, b) == 1, a == b)
    np.testing.assert_array_equal(hdc_jax.bundle(vectors), np.sign(a + b + c))
    np.testing.assert_array_equal(hdc_jax.bundle(np.stack([a, -a]), ties=c), c)
    np.testing.assert_array_equal(hdc_jax.bundle(np.tile(a, (200, 1))), a)
    np.testing.assert_array_equal(hdc_jax.permute(a, 3), np.concatenate([a[-3:], a[:-3]]))


def test_floats_take_the_nearest_level_of_their_own_range():
    low, high = np.array([-1, 0, 1e3]), np.array([1, 1e-3, 2e3])
    model = hdc_jax.init(jax.random.key(0), (3,), 2, dim=8, levels=300, low=low, high=high)
    steps = np.random.default_rng(4).integers(-20, 320, (400, 3))
    xs = low + (high - low) * (steps + np.linspace(-0.49, 0.49, 400)[:, None]) / 299
    levels = jax.vmap(model.quantise)(xs.astype(np.float32))
    assert levels.dtype == np.uint16
    np.testing.assert_array_equal(levels, np.clip(steps, 0, 299))
    again = jax.vmap(lambda x: model.quantise(model.dequantise(x)))(levels)
    np.testing.assert_array_equal(again, levels)


@pytest.mark.parametrize("levels", [5, 1000])
def test_a_model_for_pixels_rounds_them_to_its_levels(levels):
    rng = np.random.default_rng(5)
    model, arrays = imported(rng, (8, 8), 50, plain.signs(rng, levels, 50))
    xs = rng.permutation(256).astype(np.uint8).reshape(4, 8, 8)
    want = plain.encode(*arrays, np.rint(xs / 255 * (levels - 1)).astype(int))
    np.testing.assert_array_equal(encode_all(model.for_pixels(), xs), want)


@pytest.mark.versions
def test_threads_share_a_bare_vmap_and_change_no_bit(monkeypatch):
    monkeypatch.setattr(_model, "_MANY_LANES", 20)
    monkeypatch.setattr(_model, "_TURN", 4)
    _model._for_turns.cache_clear()
    model, xs = plain.small_model(), plain.blobs(37)[0]
    vectors = jax.vmap(hdc_jax.encode, (None, 2))(model, np.moveaxis(xs, 0, 2))
    np.testing.assert_array_equal(vectors, plain.queries(model, xs))
    labels = jax.vmap(lambda x: hdc_jax.predict(model, x))(model.grid[0][xs])
    np.testing.assert_array_equal(labels, plain.labels(model, xs))
    assert _model._for_turns.cache_info().currsize == 2


@pytest.mark.versions
def test_leaving_out_rows_changes_no_score_of_the_others():
    model, xs = plain.small_model(), plain.blobs(27)[0].reshape(3, 9, 6, 5)
    scores = jax.jit(jax.vmap(jax.vmap(functools.partial(_model.scores, model))))
    expected, rng = plain.scores(model, xs.reshape(27, 6, 5)), np.random.default_rng(0)
    for count in (0, 1, 8, 9, 24, 27):
        live = rng.permutation(27) < count
        found = np.asarray(scores(xs, live.reshape(3, 9))).reshape(27, -1)
        np.testing.assert_array_equal(found[live], expected[live])
