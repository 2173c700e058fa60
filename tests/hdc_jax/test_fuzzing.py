import functools
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hdc_jax
from hdc_jax import Status
from hdc_jax._fuzzing import distances, fuzzer, mutators
from hdc_jax._fuzzing.draws import random_draws
from tests.hdc_jax import plain

N = 40
XS, KEYS = plain.blobs(N, seed=3, noise=90)[0], plain.keys(N)
WEIGHTS = np.random.default_rng(0).normal(size=(30, 3)).astype(np.float32)


def linear(x):
    return (x.ravel() - 0.5) @ WEIGHTS


def linear_labels(xs):
    return ((np.asarray(xs).reshape(-1, 30) / 255 - 0.5) @ WEIGHTS).argmax(axis=1)


@functools.cache
def fuzzed(model=None, **options):
    model = model or plain.small_model()
    search = jax.vmap(lambda key, x: hdc_jax.fuzz(key, model, x, **options))
    return jax.device_get(jax.jit(search)(KEYS, XS))


def labels(xs):
    return plain.labels(plain.small_model(), xs)


def assert_same(a, b):
    for name in ("found", "adversarial", "iterations", "queries", "label_after", "status"):
        np.testing.assert_array_equal(getattr(a, name), getattr(b, name), name)


@pytest.mark.parametrize(
    ("norm", "limit", "strategy"),
    [("l2", 0.08, "mixed"), ("l1", 0.35, "gauss"), ("linf", 6, "rand:9"), ("l0", 1, "row_rand")],
)
def test_findings_replay_inside_their_limit(norm, limit, strategy):
    result = fuzzed(norm=norm, max_distance=limit, strategy=strategy)
    assert 5 <= result.found.sum() < N
    assert result.adversarial.dtype == np.uint8
    np.testing.assert_array_equal(result.label_before, labels(XS))
    np.testing.assert_array_equal(result.label_after, labels(result.adversarial))
    np.testing.assert_array_equal(result.found, result.label_before != result.label_after)
    np.testing.assert_array_equal(result.adversarial[~result.found], XS[~result.found])
    assert (result.iterations[~result.found] == 100).all()
    change = (result.adversarial.astype(int) - XS).reshape(N, -1)
    length = np.linalg.norm(XS.reshape(N, -1), axis=1)
    for name, order, unit in [
        ("l0", 0, 1),
        ("l1", 1, length),
        ("l2", 2, length),
        ("linf", np.inf, 1),
    ]:
        size = np.linalg.norm(change, order, axis=1) / unit
        np.testing.assert_allclose(getattr(result, name), size, rtol=1e-5)
        assert name != norm or size.max() <= limit


@pytest.mark.versions
def test_a_key_gives_one_finding_at_any_batch_size_and_step_by_step():
    model, whole = plain.small_model(), fuzzed()
    assert len(set(whole.iterations)) > 5
    alone = [hdc_jax.fuzz(KEYS[i], model, XS[i]) for i in range(N)]
    assert_same(whole, jax.tree.map(lambda *rows: np.stack(rows), *alone))

    fuzzer = hdc_jax.Fuzzer()
    state = jax.jit(jax.vmap(fuzzer.init, (0, None, 0)))(KEYS, model, XS)
    step = jax.jit(jax.vmap(fuzzer.step, (None, 0)))
    for _ in range(105):
        state = step(model, state)
    assert_same(whole, jax.vmap(fuzzer.result, (None, 0))(model, state))


def test_a_step_keeps_the_mutants_least_like_the_class():
    model, seen = plain.small_model(), []

    def jitter(key, x):
        mutant = jnp.clip(x + jax.random.randint(key, x.shape, -20, 21), 0, 255)
        jax.debug.callback(seen.append, mutant)
        return mutant

    x = plain.blobs(1, noise=0)[0][0]
    fuzzer = hdc_jax.Fuzzer(strategy=jitter, guide="cosine", mutants=12, survivors=4)
    state = jax.jit(lambda: fuzzer.step(model, fuzzer.init(KEYS[0], model, x)))()
    jax.effects_barrier()
    assert len({np.asarray(mutant).tobytes() for mutant in seen}) == 12
    np.testing.assert_array_equal(
        plain.scores(model, state.parents)[:, 0], np.sort(plain.scores(model, seen)[:, 0])[:4]
    )


def test_guidance_pays():
    assert fuzzed().iterations.sum() < 0.6 * fuzzed(guide="none").iterations.sum()


def test_a_target_and_a_limit_for_each_input():
    targets, limits = np.arange(N) % 5 - 1, np.where(np.arange(N) == 1, -1.0, 1.0)
    model = plain.small_model()
    search = jax.vmap(lambda k, x, t, d: hdc_jax.fuzz(k, model, x, target=t, max_distance=d))
    result = jax.device_get(jax.jit(search)(KEYS, XS, targets, limits))
    invalid = (targets < 0) | (targets > 2) | (limits < 0)
    np.testing.assert_array_equal(result.status == Status.INVALID, invalid)
    already = ~invalid & (targets == labels(XS))
    np.testing.assert_array_equal(result.status == Status.ALREADY_TARGET, already)
    assert result.found.sum() >= 10
    np.testing.assert_array_equal(labels(result.adversarial)[result.found], targets[result.found])


@pytest.mark.parametrize("kind", ["hdc", "linear"])
def test_two_models_disagree_on_each_finding(kind):
    other = plain.small_model(1) if kind == "hdc" else linear
    theirs = functools.partial(plain.labels, other) if kind == "hdc" else linear_labels
    result = fuzzed(against=other)
    assert (result.found & (result.iterations > 0)).sum() >= 5
    np.testing.assert_array_equal(result.other_label, theirs(result.adversarial))
    np.testing.assert_array_equal(result.found, labels(result.adversarial) != result.other_label)
    np.testing.assert_array_equal(result.iterations == 0, labels(XS) != theirs(XS))


@pytest.mark.versions
def test_any_classifier_is_fuzzed_and_only_live_lanes_cost_predictions(monkeypatch):
    monkeypatch.setattr(fuzzer, "lanes", lambda width: 14)  # an accelerator has more than inputs
    calls, widths = [], []

    def on_host(xs):
        rows = np.asarray(xs).reshape(-1, 30)
        widths.append(len(rows))
        calls.append(np.isfinite(rows[:, 0]).sum())
        return ((rows - 0.5) @ WEIGHTS).reshape(*xs.shape[:-2], 3)

    def outside(x):
        logits = jax.ShapeDtypeStruct((3,), jnp.float32)
        return jax.pure_callback(on_host, logits, x, vmap_method="expand_dims")

    result = fuzzed(outside, guide="cosine", max_distance=0.1)
    assert 10 <= result.found.sum() < N
    flipped = linear_labels(result.adversarial) != linear_labels(XS)
    np.testing.assert_array_equal(result.found, flipped)
    assert sum(calls) == result.queries.sum()
    # Lanes are refilled, so the work is less than every input times the slowest.
    assert sum(widths) < 0.9 * N * 9 * result.iterations.max()


def test_only_an_input_that_was_tested_and_held_is_not_found():
    start = np.float32(XS[0].sum() / 255)

    def search(risen, fallen, limit):
        """The second logit is `risen` for a brighter input, and `fallen` for a darker one."""

        def classifier(x):
            change = x.sum() - start
            return jnp.stack([1.0, jnp.select([change > 0.3, change < -0.01], [risen, fallen])])

        return hdc_jax.fuzz(KEYS[0], classifier, XS[0], max_distance=limit)

    cases = {
        Status.NOT_FOUND: (0, 0, 1),
        Status.UNTESTED: (2, 2, 1e-6),
        Status.TIED: (1.00001, 0, 1),
        Status.UNDEFINED: (1.00001, np.nan, 1),
        Status.FOUND: (2, np.nan, 1),
    }
    result = jax.device_get(jax.jit(jax.vmap(search))(*np.float32(list(cases.values())).T))
    assert result.status.tolist() == list(cases)
    assert result.label_after.tolist() == [0, 0, 0, -1, 1]
    assert result.found.tolist() == [False] * 4 + [True]
    assert np.sign(result.adversarial.sum((1, 2), int) - XS[0].sum(dtype=int)).tolist() == [
        0,
        0,
        0,
        -1,
        1,
    ]


def test_a_model_that_is_updated_in_place_is_traced_afresh():
    bias = np.zeros(3, np.float32)

    def classifier(x):
        return linear(x) + bias.copy()

    for label in (1, 2):
        bias[label] = 100 * label
        result = hdc_jax.fuzz(KEYS[0], classifier, XS[0], max_iterations=1)
        assert (result.label_before, result.found) == (label, False)


@pytest.mark.versions
def test_shrinking_leaves_a_finding_from_which_no_pixel_can_go():
    model, result = plain.small_model(), fuzzed()
    shrink = jax.jit(jax.vmap(lambda x, a, n: hdc_jax.shrink(model, x, a, max_queries=n)))
    small = jax.device_get(shrink(XS, result.adversarial, np.full(N, 2000)))
    np.testing.assert_array_equal(small.found, result.found)
    np.testing.assert_array_equal(small.found, labels(small.adversarial) != labels(XS))
    assert ((small.adversarial == XS) | (small.adversarial == result.adversarial)).all()
    assert small.l0.sum() < result.l0.sum() / 2
    for x, finding in zip(XS[small.found], small.adversarial[small.found], strict=True):
        back = np.eye(30, dtype=bool).reshape(30, 6, 5)[(finding != x).ravel()]
        assert (labels(np.where(back, x, finding)) == labels(x[None])).all()
    assert shrink(XS, result.adversarial, np.full(N, 13)).queries.max() == 13


def mutants(strategy, x, levels=256, count=400):
    draws = random_draws(KEYS[0], count, x.size + mutators.EXTRA_DRAWS)
    mutate = jax.vmap(mutators.mutator(strategy, x.shape, levels), (None, 0, None))
    return np.asarray(jax.jit(mutate)(KEYS[0], draws, x))


def test_each_strategy_does_what_table_one_says():
    x = np.random.default_rng(0).integers(100, 156, (7, 5, 3)).astype(np.int32)
    noise = (mutants("gauss", x) - x).ravel()
    np.testing.assert_allclose([noise.mean(), noise.std()], [0, 8], atol=0.15)
    assert np.mean(np.abs(noise) <= 8) == pytest.approx(0.712, abs=0.01)
    counts = np.bincount((mutants("rand:2", x) - x).ravel() + 2)
    np.testing.assert_allclose(counts / counts.sum(), [0.2] * 5, atol=0.01)
    for name, across in (("row_rand", (2, 3)), ("col_rand", (1, 3))):
        drawn = mutants(name, x)
        lines = (drawn != x).any(axis=across)
        assert (lines.sum(axis=1) == 1).all()
        assert lines.any(axis=0).all()
        assert (drawn.min(), drawn.max()) == (0, 255)
    rolled = {np.roll(x, by, axis).tobytes() for by in (-2, 2) for axis in (0, 1)}
    assert {mutant.tobytes() for mutant in mutants("shift:2", x)} == rolled
    mixture = mutants(("rand", lambda key, x: x + 999), x)
    assert np.mean((mixture == 255).all(axis=(1, 2, 3))) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(("size", "levels"), [(4, 256), (200_000, 256), (50, 65_536)])
def test_the_limit_is_never_overstepped_by_rounding_or_overflow(size, levels):
    rng = np.random.default_rng(size)
    x, mutant = rng.integers(levels // 2, levels, size), rng.integers(0, levels // 8, size)
    squared = {"l1": int(np.abs(x - mutant).sum()) ** 2, "l2": int(((x - mutant) ** 2).sum())}
    for norm, change in squared.items():
        exact = Fraction(change, int((x**2).sum()))
        limits = (float(exact) ** 0.5 * (1 + np.arange(-40, 41) * 1e-7)).astype(np.float32)
        budgets = jax.vmap(lambda d, n=norm: distances.budget(n, jnp.asarray(x), d, levels))(limits)
        inside = distances.measure(norm, jnp.asarray(x), jnp.asarray(mutant), levels) <= budgets
        assert inside[-1]
        assert all(exact < Fraction(float(limit)) ** 2 for limit in limits[np.asarray(inside)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategy": "fog"}, "is none of gauss"),
        ({"strategy": "auto,gauss"}, "stand alone"),
        ({"strategy": "sparse"}, "sparse is for l0"),
        ({"strategy": "jpeg:0"}, "positive whole number"),
        ({"x": XS[0].ravel(), "strategy": "blur"}, "needs an 8-bit image"),
        ({"strategy": "rand:0.5"}, "positive whole number"),
        ({"strategy": lambda key, x: x / 2}, "must return integer levels"),
        ({"norm": "l3"}, "norm must be one of"),
        ({"survivors": 10}, "10 cannot survive of 9"),
        ({"target": 1, "against": linear}, "not both"),
        ({"against": lambda x: x[0]}, "3 and 5 classes"),
        ({"x": XS[0] / 255}, "takes integers"),
        ({"x": XS[0].ravel(), "strategy": "shift"}, "needs an image"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jax.eval_shape(lambda: hdc_jax.fuzz(KEYS[0], linear, **{"x": XS[0]} | options))
