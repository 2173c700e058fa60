import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from evosax.algorithms import CMA_ES, DifferentialEvolution
from flax import struct

import mimicry_jax
from mimicry_jax import Status, Strategy
from tests.mimicry_jax import toy

ORIGINS = np.arange(8) % toy.CLASSES
KEYS = jax.random.split(jax.random.key(0), len(ORIGINS))
CONDITIONAL = toy.Generator()


def run(generator=CONDITIONAL, classifier=toy.classifier, origins=ORIGINS, **options):
    search = functools.partial(mimicry_jax.search, **{"max_queries": 200, **options})
    batched = jax.jit(jax.vmap(lambda key, origin: search(key, generator, classifier, origin)))
    return jax.tree.map(np.asarray, batched(KEYS, origins))


@struct.dataclass
class Altered:
    """The toy's logits, scaled and shifted. Its variants share one program."""

    scale: float = 1.0
    shift: tuple = (0.0,) * toy.CLASSES
    #: Class 3 is likeliest wherever classes 0 and 1 come near a tie.
    is_behind_class_3: bool = False

    def __call__(self, image):
        logits = self.scale * toy.classifier(image) + jnp.array(self.shift)
        behind = logits.at[3].set(logits[:2].max() + 2 - jnp.abs(logits[0] - logits[1]))
        return jnp.where(self.is_behind_class_3, behind, logits)


PLAIN, BEHIND_CLASS_3 = Altered(), Altered(is_behind_class_3=True)


@jax.jit
def _searches(classifier, origins, numbers):
    search = functools.partial(mimicry_jax.search, max_queries=200, **numbers)
    return jax.vmap(lambda key, origin: search(key, CONDITIONAL, classifier, origin))(KEYS, origins)


def run_altered(classifier=PLAIN, origins=ORIGINS, **numbers):
    return jax.device_get(_searches(classifier, origins, numbers))


@pytest.fixture(scope="module")
def results():
    return run_altered()


@pytest.mark.versions
def test_candidates_lie_on_the_boundary(results):
    replayed = toy.probabilities(results.image)
    ideal = (np.eye(toy.CLASSES)[ORIGINS] + np.eye(toy.CLASSES)[results.target]) / 2
    assert results.found.all()
    np.testing.assert_allclose(results.probabilities, replayed, atol=1e-5)
    np.testing.assert_allclose(
        results.distance, np.linalg.norm(replayed - ideal, axis=1), atol=1e-5
    )
    assert np.median(results.distance) < 0.02


def test_images_survive_eight_bits(results):
    levels = np.rint(255 * results.image).astype(np.uint8)
    np.testing.assert_array_equal(levels / np.float32(255), results.image)


def test_kappa_weights_the_origin(results):
    kappa = results.kappa[:, :, None]
    mixed = kappa * results.styles[:, 0] + (1 - kappa) * results.styles[:, 1]
    drawn = (jax.vmap(CONDITIONAL.synthesize)(mixed) + 1) / 2
    np.testing.assert_allclose(drawn, results.image, atol=0.501 / 255)


def test_seeds_are_the_origin_and_its_runner_up(results):
    ranking = toy.probabilities(results.seed_images[:, 0]).argsort(1)
    np.testing.assert_array_equal(ranking[:, -1], ORIGINS)
    second = toy.probabilities(results.seed_images[:, 1]).argmax(1)
    np.testing.assert_array_equal(second, ranking[:, -2])


def test_the_pair_straddles_the_boundary_closely(results):
    inside, outside = (toy.probabilities(results.pair[:, side]) for side in (0, 1))
    assert (inside.argmax(1) == ORIGINS).all()
    assert (outside.argmax(1) != ORIGINS).all()
    np.testing.assert_allclose(results.pair_probabilities[:, 1], outside, atol=1e-5)
    assert np.abs(results.pair[:, 0] - results.pair[:, 1]).max() < 8 / 255


def test_every_prediction_is_counted_and_the_best_is_kept():
    seen = []

    def host(image):
        if not np.isnan(image).all():
            seen.append(toy.probabilities(image)[0])
        return np.nan_to_num(toy.probabilities(image)[0]).astype(np.float32)

    def outside_jax(image):
        shape = jax.ShapeDtypeStruct((toy.CLASSES,), jnp.float32)
        return jax.pure_callback(host, shape, image, vmap_method="sequential")

    found = run(classifier=outside_jax, origins=0 * ORIGINS, max_queries=60, tolerance=0.03)
    assert len(seen) == found.queries.sum()
    assert found.queries.min() < found.queries.max() <= 60
    p = np.array(seen)
    ideal = (np.eye(toy.CLASSES)[:1] + np.eye(toy.CLASSES)[1 + p[:, 1:].argmax(1)]) / 2
    assert found.distance.min() == pytest.approx(np.linalg.norm(p - ideal, axis=1).min(), abs=1e-6)


@pytest.mark.versions
@pytest.mark.parametrize(
    "strategy",
    [
        "paper",
        Strategy(algorithm=CMA_ES, population_size=6, params={"std_init": 0.8}),
        Strategy(algorithm=DifferentialEvolution, population_size=6),
    ],
    ids=["paper", "distribution", "population"],
)
def test_other_strategies_start_from_the_same_seeds(results, strategy):
    other = run(strategy=strategy, max_queries=600)
    # Two programs may round the same styles differently.
    np.testing.assert_array_max_ulp(other.styles, results.styles, 2)
    assert other.found.all()
    assert np.median(other.distance) < 0.05


def test_an_objective_steers_the_search():
    def first_style_from(weight):
        objective = (lambda candidate, parents: (candidate.kappa[0] - weight) ** 2,)
        strategy = Strategy(objectives=objective, population_size=10, line_search=1)
        state = mimicry_jax.search_init(
            KEYS[0], CONDITIONAL, toy.classifier, 0, strategy=strategy, tolerance=0
        )
        step = functools.partial(mimicry_jax.search_step, CONDITIONAL, toy.classifier)
        return jax.lax.fori_loop(0, 300, lambda _, s: step(s), state).generation.parents[:, 0]

    parents = jax.jit(jax.vmap(first_style_from))(jnp.array([0.2, 0.8]))
    np.testing.assert_allclose(parents.mean(1), [0.2, 0.8], atol=0.03)


def test_a_fixed_target_and_invalid_origins():
    found = run_altered(origins=np.array([0, 1, 3, 0, 2, 4, -1, 9]), target=2)
    assert (found.target[:4] == 2).all()
    assert found.found[:4].all()
    assert (found.status[4:] == Status.INVALID).all()
    assert not found.queries[4:].any()


def test_a_candidate_behind_a_third_class_is_no_finding():
    found = run_altered(BEHIND_CLASS_3, 0 * ORIGINS, target=1)
    assert set(found.status) <= {Status.ESCAPED, Status.OFF_TARGET}
    assert Status.OFF_TARGET in found.status


def test_with_patience_a_target_out_of_reach_yields():
    found = run(classifier=BEHIND_CLASS_3, origins=0 * ORIGINS, target=1, patience=3)
    assert found.found.all()
    assert (found.target != 1).all()
    assert (found.queries <= 200).all()


def test_with_patience_the_candidate_comes_with_its_own_seeds(results):
    found = run(patience=3)
    kappa = found.kappa[:, :, None]
    mixed = kappa * found.styles[:, 0] + (1 - kappa) * found.styles[:, 1]
    drawn = (jax.vmap(CONDITIONAL.synthesize)(mixed) + 1) / 2
    np.testing.assert_allclose(drawn, found.image, atol=0.501 / 255)
    assert (toy.probabilities(found.pair[:, 0]).argmax(1) == ORIGINS).all()
    assert (toy.probabilities(found.pair[:, 1]).argmax(1) != ORIGINS).all()
    assert (found.styles != results.styles).any()
    # It is the searches that are stuck that get new seeds.
    assert found.distance.max() < results.distance.max()


@pytest.mark.parametrize(
    ("ways", "options"), [(3, {"patience": 6}), pytest.param(4, {}, marks=pytest.mark.slow)]
)
def test_three_or_more_classes_tie(ways, options):
    found = run(ways=ways, **options)
    replayed = toy.probabilities(found.image)
    tied = np.column_stack([ORIGINS, found.target])
    distance = np.linalg.norm(replayed - np.eye(toy.CLASSES)[tied].mean(1), axis=1)
    assert found.found.all()
    np.testing.assert_array_equal(np.sort(replayed.argsort(1)[:, -ways:]), np.sort(tied))
    np.testing.assert_allclose(found.distance, distance, atol=1e-5)
    assert np.median(distance) < 0.02

    np.testing.assert_allclose(found.kappa.sum(1), 1, atol=1e-6)
    drawn = jax.vmap(CONDITIONAL.synthesize)((found.kappa[..., None] * found.styles).sum(1))
    np.testing.assert_allclose((drawn + 1) / 2, found.image, atol=0.501 / 255)
    seeds = toy.probabilities(found.seed_images).argmax(1).reshape(-1, ways)
    assert (seeds[:, 0] == ORIGINS).all()
    assert all(len(set(row)) == ways for row in seeds)


def test_confidence_balance_is_equation_5_for_several_targets():
    p = jnp.array([0.1, 0.4, 0.2, 0.3])
    candidate = mimicry_jax.Candidate(None, None, p, jnp.int32(1), jnp.array([0, 3]))
    assert mimicry_jax.confidence_balance(candidate, None) == pytest.approx((0.3 + 0.1) / (2 * 0.8))


@pytest.mark.versions
def test_a_searcher_is_the_same_search(results):
    @jax.jit
    def search(searcher, key):
        state = searcher.init(key, CONDITIONAL, toy.classifier, ORIGINS[0])
        step = functools.partial(searcher.step, CONDITIONAL, toy.classifier)
        return searcher.result(jax.lax.while_loop(lambda state: ~state.done, step, state))

    found = search(mimicry_jax.Searcher(max_queries=200, classes=[0, 1, 2, 3]), KEYS[0])
    np.testing.assert_allclose(found.styles, results.styles[0], atol=1e-6)
    assert found.found
    assert found.queries <= 200


def test_classes_hold_the_search():
    found = run(classes=[1, 3])
    np.testing.assert_array_equal(found.status[::2], Status.INVALID)
    np.testing.assert_array_equal(found.target[1::2], [3, 1, 3, 1])


def test_target_seeds_come_from_the_generators_classes():
    found = run(toy.Generator(n_classes=2), origins=ORIGINS % 2)
    second = toy.probabilities(found.seed_images[:, 1]).argmax(1)
    np.testing.assert_array_equal(second, 1 - ORIGINS % 2)


def test_an_unconditional_generator_has_its_seeds_labelled():
    found = run(toy.Generator(n_classes=0))
    assert found.found.all()
    np.testing.assert_array_equal(toy.probabilities(found.seed_images[:, 0]).argmax(1), ORIGINS)


def test_classes_without_a_seed_are_reported():
    found = run_altered(Altered(0.0, (3.0, 2.0, 1.0, 0.0)))
    expected = [Status.NO_TARGET_SEED] + 3 * [Status.NO_ORIGIN_SEED]
    np.testing.assert_array_equal(found.status[:4], expected)
    np.testing.assert_array_equal(found.queries[:4], [33, 32, 32, 32])
    assert not found.found.any()
    assert np.isinf(found.distance).all()


def test_nan_is_never_a_finding():
    assert not run_altered(Altered(np.nan)).found.any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategy": "best"}, "strategy is"),
        ({"classes": [1, 7]}, "beyond"),
        ({"classes": [1]}, "fewer than two"),
        ({"ways": 1}, "from 2 up"),
        ({"ways": 5}, "fewer than 5"),
        ({"ways": 3, "target": 1}, "2 integers"),
        ({"target": 1.5}, "one integer"),
        ({"outputs": "scores"}, "outputs is"),
        ({"shape": (9, 9, 1), "fit": "crop"}, "cannot crop"),
    ],
)
def test_static_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        mimicry_jax.search(KEYS[0], CONDITIONAL, toy.classifier, 0, **options)


def test_several_objectives_are_not_passed_to_a_scalar_algorithm():
    with pytest.raises(ValueError, match="one objective"):
        Strategy(algorithm=CMA_ES, objectives=(mimicry_jax.confidence_balance, mimicry_jax.novelty))
