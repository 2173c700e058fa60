"""`brink certify`, for neural networks."""

import dataclasses
from typing import Any

import jax
import numpy as np

import zono_jax

from ..._base.errors import InputError
from ..._formats.data import Dataset
from ..._formats.data.pixels import as_floats
from ..._models.classifier import Classifier
from ..._models.pairing import chance_warnings, pair
from ..._results import Outcome, share_gate
from ..._runner import Runner, one_by_one
from .branching import Brancher
from .chunks import Attacker, Chunks
from .features import read_features
from .goals import Goal, Label, Tolerance
from .regions import Ball, Changes, Clip
from .report import describe
from .request import Request
from .verdicts import Counterexamples, Verdicts

TIMEOUT = 30.0


def run(
    classifier: Classifier,
    data: Dataset,
    source: object,
    *,
    first: int | None = None,
    seed: int = 0,
    batch_size: int | None = None,
    fail_under: float | None = None,
    **asked: Any,
) -> Outcome:
    """Certifies each input at each eps, and attacks those that stay unproved.

    The methods "tight" and "complete" then go on with those that are still open, and
    "attack" proves nothing. `asked` has the fields of a `Request`, and with a tolerance the model
    is from `load_regressor`. `source` names the data in messages. All of it says which values a
    category has, and the `first` inputs are certified.
    """
    request, runner = Request(**asked), Runner()
    everything, method = data, request.method
    classifier, model, data = _paired(classifier, data.first(first), source, request)

    def outputs_of(xs: np.ndarray) -> np.ndarray:
        return classifier.outputs_of(xs if model is classifier else xs.swapaxes(1, 2))

    region, rules, warnings = _region(request, data, everything, source)
    eps, outputs = np.unique(request.eps or 0.0), outputs_of(data.x)
    goal: Goal
    if request.tolerance is None:
        goal = Label(classifier, outputs, data.y)
        warnings += chance_warnings(int(goal.correct.sum()), len(data), outputs.shape[1])
        rules |= {"labels": "the model's own, since the data has none"} if data.y is None else {}
    else:
        goal = Tolerance(request.tolerance, outputs, len(eps))

    x = as_floats(data.x[0])
    work = Chunks(runner, model, x, region, goal, len(data) * len(eps), batch_size)
    job = _Job(runner, model, outputs_of, data, region, goal, work)
    none = np.zeros(0, np.int32)
    rows = (like[None][:0] for like in (region.center(x), x, goal.answers(outputs[:1])[0]))
    verdicts = Verdicts.untried(eps, goal.correct, Counterexamples(none, none, *rows))
    try:
        # The attack compiles on another core while the bounds are found.
        with work.attacker(seed) as attacker:
            if method != "attack":
                cheapest = "interval" if method == "interval" else "deepz"
                job.bound_at_rest(cheapest)
                verdicts = job.prove(verdicts, cheapest)
            verdicts = job.refute(verdicts, attacker)
        if method == "tight":
            verdicts = job.prove(verdicts, method)
        elif method == "complete":
            verdicts = job.branch(verdicts, request.timeout or TIMEOUT, seed)
    except zono_jax.UnsupportedOperation as error:
        raise InputError(f"{classifier.notes.source}: cannot be analysed: {error}") from error

    is_usual = data.x.ndim == 4 and request.clip in (None, (0, 1)) and request.norm == "linf"
    if is_usual and eps[-1] >= 1:
        warnings.append(f"--eps is in [0, 1] units: {eps[-1]:g} levels are {eps[-1]:g}/255")
    if unbounded := int(verdicts.overflow.any(1).sum()):
        warnings.append(
            f"near {unbounded} inputs the model may overflow, so nothing is proved there"
        )
    outcome = describe(verdicts, data, region, goal)
    summary = {**outcome.summary, **request.summary, **runner.timing}
    faults = np.where(verdicts.verified.all(1), "", outcome.columns["verdict"])
    return dataclasses.replace(
        outcome,
        summary=summary | {"rules": data.rules | classifier.rules | rules},
        warnings=warnings,
        gate=share_gate(data.input_names, faults, fail_under),
    )


def default_clip(data: Dataset) -> tuple[float, float] | None:
    """Pixels lie in [0, 1], and features anywhere."""
    return (0.0, 1.0) if data.x.ndim == 4 else None


def _paired(
    classifier: Classifier, data: Dataset, source: object, request: Request
) -> tuple[Classifier, Any, Dataset]:
    """The classifier, the function that is analysed, and the data that this takes."""
    if data.x.dtype.kind == "U":
        raise InputError(f"{source}: it holds texts, which only an HDC model takes")
    try:
        classifier, paired = pair(classifier, data, source)
    except InputError as error:
        width = np.prod(classifier.input_shape or 0)
        if request.tolerance is None or data.x.ndim != 2 or data.x.shape[1] <= width:
            raise
        raise InputError(
            f"{error} If a column holds the targets, name it with --labels, or name the inputs "
            "as FILE:A,B,C."
        ) from error
    if classifier.is_black_box:  # A PyTorch module shows that only once it is paired.
        cause = classifier.rules.get("runtime", "").partition(": ")[2]
        raise InputError(
            f"{classifier.notes.source}: {cause or 'it is a black box'}, so nothing can be proved "
            "about it. brink fuzz and brink boundary can test it."
        )
    model = classifier
    if data.x.ndim == 3 and paired.x.shape != data.x.shape:
        # --features and the counterexamples keep to the file's order of a signal's axes.
        swapped = jax.tree_util.Partial(_with_axes_swapped, model)
        return classifier, swapped, dataclasses.replace(paired, x=data.x, features=data.features)
    return classifier, model, paired


def _with_axes_swapped(model: Any, x: jax.Array) -> jax.Array:
    return model(x.T)


def _region(
    request: Request, data: Dataset, everything: Dataset, source: object
) -> tuple[Ball, dict[str, str], list[str]]:
    """The region, with its rules and warnings."""
    clip = request.clip or default_clip(data)
    _check_range(data, clip, source)
    is_open = clip is None or np.isinf(clip).all()
    rules = {"clip": "none" if clip is None or is_open else f"{clip[0]:g} to {clip[1]:g}"}
    if request.features is not None:
        if data.features and everything.features and data.features != everything.features:
            # The columns were put in the order of the model's inputs, and so are their moves.
            order = [everything.features.index(name) for name in data.features]
            everything = Dataset(everything.x[:, order], features=data.features)
        region, rule, warnings = read_features(request.features, everything, request.eps, clip)
        return region, rules | {"features": rule}, warnings
    if request.change is None:
        return Ball(clip, request.norm), rules, []
    if data.x.ndim != 4:
        raise InputError(f"{source}: it holds no images, which --change needs")
    rules["change"] = "as in brink fuzz, but not rounded to 8 bits"
    pixels = data.x[0].size if max(request.eps or [0]) > 0 else 0
    return Changes(None, sizes=request.change, pixels=pixels), rules, []


def _check_range(data: Dataset, clip: Clip, source: object) -> None:
    least, most = as_floats(np.array([data.x.min(), data.x.max()]))
    if clip is not None and (least < np.float32(clip[0]) or most > np.float32(clip[1])):
        raise InputError(
            f"{source}: its values run from {least:g} to {most:g}, outside --clip "
            f"{clip[0]:g},{clip[1]:g}"
        )


@dataclasses.dataclass(frozen=True)
class _Job:
    """Each pair of an input and an eps is one example to the runner, so a sweep compiles once."""

    runner: Runner
    model: Any
    outputs_of: Any
    data: Dataset
    region: Ball
    goal: Goal
    work: Chunks

    def bound_at_rest(self, method: str) -> None:
        """A regressor's outputs at the inputs themselves, however they are rounded."""
        if isinstance(self.goal, Tolerance) and self.goal.correct.any():
            index = np.flatnonzero(self.goal.correct)
            *examples, radius = self._examples(index, np.zeros(len(index)))
            self.goal.at_rest[index], _ = self.work.bounds((*examples, 0 * radius), method)

    def prove(self, verdicts: Verdicts, method: str) -> Verdicts:
        wanted = verdicts.unknown
        margin, overflow = verdicts.margin.copy(), verdicts.overflow.copy()
        if wanted.any():
            index, level = np.nonzero(wanted)
            found, status = self.work.bounds(self._examples(index, verdicts.eps[level]), method)
            margin[wanted] = self.goal.margins(wanted, found)
            overflow[wanted] = status == zono_jax.Status.OVERFLOW
        return dataclasses.replace(verdicts.with_margins(margin), overflow=overflow)

    def refute(self, verdicts: Verdicts, attacker: Attacker) -> Verdicts:
        index, level = np.nonzero(verdicts.unknown)
        if not index.size:
            return verdicts
        found, points = attacker(index, self._examples(index, verdicts.eps[level]))
        return self._confirmed(verdicts, index[found], level[found], points[found])

    def branch(self, verdicts: Verdicts, timeout: float, seed: int) -> Verdicts:
        """Branch and bound on each open pair, from the smallest eps up."""
        brancher = Brancher(self.runner, self.model, self.region, self.goal, timeout, seed)
        for level, eps in enumerate(verdicts.eps.tolist()):
            index = np.flatnonzero(verdicts.unknown[:, level])
            if not index.size:
                continue
            xs, margin = as_floats(self.data.x[index]), verdicts.margin.copy()
            # The limits and the targets are here so that saved work depends on them.
            limits = np.stack([self.goal.unsafe(i).limits for i in index.tolist()])
            margin[index, level], found, points = one_by_one(
                self.runner,
                lambda example: brancher.decide(int(example[0]), example[1], eps),  # noqa: B023
                (index, xs, limits, self.goal.targets[index]),
                like=(np.float32(0), False, self.region.center(xs[0])),
                model=self.model,
                x=xs[0],
                settings=(timeout, seed, eps, self.region.identity, self.goal.identity),
                label="branching",
            )
            verdicts, index = verdicts.with_margins(margin), index[found]
            verdicts = self._confirmed(verdicts, index, np.full_like(index, level), points[found])
        if isinstance(self.goal, Tolerance):
            self.goal.narrow_to(verdicts.margin)
        return verdicts

    def _confirmed(
        self, verdicts: Verdicts, index: np.ndarray, level: np.ndarray, points: np.ndarray
    ) -> Verdicts:
        """Adds the points that are in the region, and at which the model, run again, fails."""
        if not index.size:
            return verdicts
        region, xs = self.region, as_floats(self.data.x[index])
        inside, inputs = np.zeros(len(xs), bool), np.zeros_like(xs)
        for i, (x, point) in enumerate(zip(xs, points, strict=True)):
            inside[i] = region.holds(point, region.center(x), verdicts.eps[level[i]])
            inputs[i] = region.around(x.astype(np.float64))(point.astype(np.float64))
        outputs = self.outputs_of(inputs)
        kept = inside & self.goal.is_broken(index, outputs)
        found = index.astype(np.int32), level, points, inputs, self.goal.answers(outputs)
        return verdicts.with_counterexamples(Counterexamples(*(array[kept] for array in found)))

    def _examples(self, index: np.ndarray, eps: np.ndarray) -> tuple[np.ndarray, ...]:
        radii = np.stack([self.region.radius(each) for each in eps])
        return as_floats(self.data.x[index]), self.goal.targets[index], radii
