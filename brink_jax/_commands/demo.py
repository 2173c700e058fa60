"""`brink demo`: each method once, through the same code as its own command."""

import contextvars
import dataclasses
import sys
from concurrent.futures import ThreadPoolExecutor

from .. import _bundled
from .._formats.data import Dataset, load_dataset
from .._models.classifier import Classifier
from .._models.levels import subject_of
from .._models.load import load_model
from .._models.opening import load_classifier
from .._results import Gallery, Outcome, Section
from .._runner import Runner
from .boundary import work as boundary
from .certify import work as certify
from .certify.request import Request
from .fuzz import work as fuzz
from .train import hdc as train_hdc

_TILES = 9


def run(seed: int) -> Outcome:
    """The three outcomes as one."""
    runner, test = Runner(), load_dataset(_bundled.MNIST_TEST)
    network = load_classifier(_bundled.CLASSIFIER)

    print("Certifying a network, searching its boundaries, and fuzzing HDC", file=sys.stderr)
    # Most of the time goes to XLA's compiler, which lets other threads run.
    with ThreadPoolExecutor(2) as others:
        fuzzing = others.submit(contextvars.copy_context().run, _fuzzed, runner, test, seed)
        searching = others.submit(contextvars.copy_context().run, _searched, network, seed)
        proved = certify.run(network, test.first(100), "the sample", Request(eps=(0.1,), seed=seed))
        fuzzed, searched = fuzzing.result(), searching.result()

    parts = {"certify": proved, "fuzz": fuzzed, "boundary": searched}
    methods = dict(zip(("DeepZ", "HDTest", "Mimicry"), parts.values(), strict=True))
    timing = {
        key: own + sum(part.summary[key] for part in parts.values())
        for key, own in runner.timing.items()
    }
    return Outcome(
        "\n".join(f"{method}: {part.headline}" for method, part in methods.items()),
        {name: part.summary for name, part in parts.items()} | timing,
        columns=_stacked(parts),
        arrays={
            f"{name}_{key}": a for name, part in parts.items() for key, a in part.arrays.items()
        },
        sections=[s for method, part in methods.items() for s in _pictures(method, part)],
        warnings=[warning for part in parts.values() for warning in part.warnings],
    )


def _fuzzed(runner: Runner, test: Dataset, seed: int) -> Outcome:
    train = load_dataset(_bundled.MNIST_TRAIN)
    model = train_hdc.untrained(train, "the sample", train_hdc.Plan(seed=seed))
    pupil = subject_of(model, train, "the sample")
    model = train_hdc.learn(runner, model, pupil, pupil.levels, train.y)
    subject = subject_of(model, test, "the sample")
    return fuzz.run(subject, fuzz.make_fuzzer(subject), seed=seed)


def _searched(network: Classifier, seed: int) -> Outcome:
    plan = boundary.Plan(per_class=1, max_queries=300, seed=seed)
    return boundary.search(load_model(_bundled.GENERATOR), network, plan)


def _pictures(method: str, part: Outcome) -> list[Section]:
    return [
        dataclasses.replace(s, title=f"{method}: {s.title.lower()}", tiles=s.tiles[:_TILES])
        for s in part.sections
        if isinstance(s, Gallery)
    ]


def _stacked(parts: dict[str, Outcome]) -> dict[str, list[object]]:
    """The rows of all parts in one table, empty where a column belongs to another part."""
    rows = [
        {"command": name, **dict(zip(part.columns, cells, strict=True))}
        for name, part in parts.items()
        for cells in zip(*part.columns.values(), strict=True)
    ]
    header = dict.fromkeys(key for row in rows for key in row)
    return {key: [row.get(key) for row in rows] for key in header}
