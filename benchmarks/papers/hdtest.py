"""The HDTest paper's experiments, and the settings under which its three claims appear.

The paper leaves open its noise's size, its number of mutants, and how it retrains. So each claim
is tried on its model as written, and on one that reaches its accuracy.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from matplotlib.figure import Figure

import brink_jax
import hdc_jax

from .study import SHARED, Arrays, Study, run, table, timed


class Recipe(NamedTuple):
    """How a model of 10,000 dimensions and random value vectors is trained."""

    memory: str
    epochs: int

    def __str__(self) -> str:
        passes = f"{self.epochs} more epochs" if self.epochs else "one pass"
        return f"{self.memory} memory, {passes}"


WRITTEN = Recipe("bipolar", 0)
RETRAINED = Recipe("integer", 10)
EPOCHS = (0, 1, 3, 10)
#: Table II: L1, L2, iterations, and seconds for 1,000 findings.
TABLE_II = {
    "gauss": (2.91, 0.38, 1.46, 173.0),
    "rand": (0.58, 0.09, 12.18, 228.3),
    "row_rand,col_rand": (9.45, 0.65, 7.94, 114.2),
    "shift": (10.19, 0.68, 4.25, 88.4),
}
MAX_ITERATIONS, BATCH = 50, 100


def accuracy(study: Study) -> None:
    """Section V-A's "around 90%"."""
    rows = []
    for recipe in (WRITTEN, RETRAINED):
        shares = _training(study, recipe)["accuracy"]
        rows.append((recipe.memory, *(f"{s:.1%}" for s in shares)))
    table(
        'Accuracy on all of MNIST. The paper says "around 90%" for the first cell',
        ("Memory", "One pass", *(f"{n} more" for n in EPOCHS[1:])),
        rows,
        """The paper describes one pass and a bipolar memory. Further passes add each mistake to its
        class and subtract it from the predicted one, which the paper calls out of its scope.""",
    )


def strategies(study: Study) -> None:
    """Table II, and Figures 4 to 7."""
    rows, images = [], _mnist("t10k")[0]
    found = {name: _fuzzed(study, WRITTEN, name, "cosine") for name in TABLE_II}
    for name, result in found.items():
        hits = result["found"]
        ours = [result[key][hits].mean() for key in ("l1", "l2", "iterations")]
        ours.append(1000 * result["seconds"] / hits.sum())
        cells = (f"{a:.3g} ({b:g})" for a, b in zip(ours, TABLE_II[name], strict=True))
        rows.append((name, f"{hits.sum()} of {len(hits)}", *cells))
    table(
        "Table II, over the findings, with the paper's values in brackets",
        ("Strategy", "Found", "L1", "L2", "Iterations", "CPU seconds for 1,000"),
        rows,
        """The paper gives neither the size of its noise nor its number of mutants, and does not
        define "normalised". Small noise is enough, since with random values a change of one level
        is as large as any other. The paper's seconds are wall time on six cores.""",
    )

    strips = []
    for name in ("gauss", "rand", "shift"):
        shown = np.flatnonzero(found[name]["found"])[:10]
        before, after = images[shown], found[name]["adversarial"][shown]
        strips += [before / 255, before != after, after / 255]
    study.save_sheet("hdtest_samples", np.array(strips), group=3)
    _by_class(found).savefig(study.folder / "hdtest_classes.png")


def guidance(study: Study) -> None:
    """Section IV's "faster than unguided testing by 12% on average"."""
    rows = []
    for recipe in (WRITTEN, RETRAINED):
        # As the paper's mean, it counts the searches that fail. [guide, strategy, image]
        iterations = np.array(
            [
                [_fuzzed(study, recipe, name, guide)["iterations"] for name in TABLE_II]
                for guide in ("cosine", "none")
            ]
        )
        count = iterations.shape[2]
        resampled = iterations[..., np.random.default_rng(0).integers(count, size=(1000, count))]
        means = np.quantile(_saved(resampled).mean(0), [0.025, 0.975])
        cells = [
            f"{saved:.0%} of {unguided:.1f}"
            for saved, unguided in zip(_saved(iterations), iterations[1].mean(1), strict=True)
        ]
        mean = "{:.0%} ({:.0%} to {:.0%})".format(_saved(iterations).mean(), *means)
        rows.append((recipe, *cells, mean))
    table(
        f"Iterations that guidance saves, on {count} images. The paper says 12% on average",
        ("Model", *TABLE_II, "Mean, with its 95% interval"),
        rows,
        """Guidance chooses parents from the second iteration on, so it can save nothing where the
        first one finds a label change. The mean is that of the four strategies' shares.""",
    )


def defence(study: Study) -> None:
    """Section V-D's attack rate, which "drops more than 20%" after retraining on findings."""
    rows = []
    for recipe in (WRITTEN, RETRAINED):
        measure = functools.partial(_defend, study, recipe)
        found = study.kept(f"defence-{recipe}", measure)
        for name in ("findings", "their originals"):
            cells = (f"{1 - rate:.0%} ({share:.1%})" for rate, share in found[name])
            rows.append((recipe, name, *cells))
    table(
        "Drop in the attack rate of 500 held-out findings (accuracy after, on 2,000 other images)",
        ("Model", "Retrained on 500", "Added once", *(f"{n} more" for n in EPOCHS[1:])),
        rows,
        """Added once, 500 images hardly move sums of 60,000. A finding lies just over the boundary,
        so any change of the model undoes some: retraining on the originals is the control.""",
    )


@functools.cache
def _mnist(split: str) -> tuple[np.ndarray, np.ndarray]:
    data = brink_jax.load_dataset(SHARED / "data" / "mnist" / f"{split}-images-idx3-ubyte.gz")
    return data.x, data.y


def _blank(recipe: Recipe) -> hdc_jax.Model:
    return hdc_jax.init(jax.random.key(0), (28, 28, 1), 10, values="random", memory=recipe.memory)


@jax.jit
def _labels(model: hdc_jax.Model, xs: jax.Array) -> jax.Array:
    return jax.lax.map(lambda x: hdc_jax.predict(model, x), xs, batch_size=BATCH)


def _passes(model: hdc_jax.Model, xs: np.ndarray, labels: np.ndarray) -> list[hdc_jax.Model]:
    """The model once it has added these examples, and after each of the `EPOCHS` more."""
    trainer = hdc_jax.Trainer(epochs=EPOCHS[-1])
    examples, state = jax.jit(trainer.init)(model, xs, labels)
    states, step = [state], jax.jit(trainer.step)
    for _ in range(EPOCHS[-1]):
        states.append(step(model, examples, states[-1]))
    return [trainer.result(model, states[n]) for n in EPOCHS]


def _training(study: Study, recipe: Recipe) -> Arrays:
    def measure() -> dict[str, Any]:
        (xs, labels), (tests, truth) = _mnist("train"), _mnist("t10k")
        models = _passes(_blank(recipe), xs, labels)
        return {
            "accuracy": [np.mean(_labels(model, tests) == truth) for model in models],
            "accumulators": [model.accumulators for model in models],
            "prototypes": [model.prototypes for model in models],
        }

    return study.kept(f"hdc-{recipe.memory}", measure)


def _model(study: Study, recipe: Recipe) -> hdc_jax.Model:
    arrays, row = _training(study, recipe), EPOCHS.index(recipe.epochs)
    learnt = {name: arrays[name][row] for name in ("accumulators", "prototypes")}
    return dataclasses.replace(_blank(recipe), **learnt)


def _fuzzed(
    study: Study, recipe: Recipe, strategy: str, guide: str, count: int | None = None
) -> Arrays:
    """Algorithm 1 on the first test images, with 9 mutants an iteration and 3 survivors."""
    count = count or study.size(200, 1000)

    def measure() -> dict[str, Any]:
        options = {"strategy": strategy, "guide": guide, "max_iterations": MAX_ITERATIONS}
        fuzz = jax.vmap(functools.partial(hdc_jax.fuzz, **options), (0, None, 0))
        model, xs = _model(study, recipe), _mnist("t10k")[0]
        keys = jax.random.split(jax.random.key(0), count)
        batches = [(keys[i : i + BATCH], model, xs[i : i + BATCH]) for i in range(0, count, BATCH)]
        result, seconds = timed(fuzz, batches)
        return result._asdict() | {"seconds": seconds}

    return study.kept(f"fuzz-{recipe}-{strategy}-{guide}-{count}", measure)


def _saved(iterations: np.ndarray) -> np.ndarray:
    guided, unguided = iterations.mean(-1)
    return 1 - guided / unguided


def _defend(study: Study, recipe: Recipe) -> dict[str, Any]:
    """For each way to retrain and each of `EPOCHS`, the attack rate and the accuracy."""
    result, (xs, truth) = _fuzzed(study, recipe, "gauss", "cosine", 1000), _mnist("t10k")
    taught, held = np.array_split(np.random.default_rng(0).permutation(1000), 2)
    held, findings = held[result["found"][held]], result["adversarial"].astype(np.uint8)

    def judge(model: hdc_jax.Model) -> tuple[float, float]:
        labels = np.asarray(_labels(model, np.concatenate([findings, xs[:3000]])))
        after, before, unseen = np.split(labels, [1000, 2000])
        return np.mean(after[held] != before[held]), np.mean(unseen == truth[1000:3000])

    return {
        name: [*map(judge, _passes(_model(study, recipe), images[taught], truth[taught]))]
        for name, images in (("findings", findings), ("their originals", xs))
    }


def _by_class(found: dict[str, Arrays]) -> Figure:
    """Figure 7. The paper finds 1 the hardest digit to break, and 9 among the easiest."""
    figure = Figure(figsize=(9, 2.6), dpi=90, layout="constrained")
    pooled = {
        key: np.concatenate([result[key][result["found"]] for result in found.values()])
        for key in ("label_before", "l1", "l2", "iterations")
    }
    digits = pooled.pop("label_before")
    for axes, (key, values) in zip(figure.subplots(1, 3), pooled.items(), strict=True):
        axes.bar(range(10), [values[digits == digit].mean() for digit in range(10)])
        axes.set(title=f"Mean {key}", xlabel="digit", xticks=range(10))
    figure.suptitle("Findings of all four strategies. In the paper, 1 takes the most iterations")
    return figure


if __name__ == "__main__":
    run(__doc__, {part.__name__: part for part in (accuracy, strategies, guidance, defence)})
