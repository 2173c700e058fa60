"""`brink certify`, for any model but an HDC one: the methods in turn, and then the outcome."""

import contextlib
import dataclasses

import numpy as np

import spec_jax
import zono_jax

from ..._base.blame import refusals
from ..._base.errors import InputError
from ..._formats.data import Dataset
from ..._models.classifier import Classifier
from ..._models.pairing import chance_warnings, one_label_warning
from ..._models.probing import ignores_its_input
from ..._results import Case, Gate, Outcome, share_gate
from ..._runner import Runner
from .everywhere import survey
from .likely import Likely
from .methods import Methods
from .missing import lacks_value
from .question import MOST_POINTS, Question, ask
from .report import describe
from .request import Request

TIMEOUT = 30.0
#: So many inputs with one label, and no true ones, may mean a model that ignores its input.
_MANY = 10
#: Trying so few points takes less time than bounds do.
_FEW_POINTS = 2**8


def run(classifier: Classifier, data: Dataset, source: object, request: Request) -> Outcome:
    """With a tolerance, the model is from `load_regressor`. `source` names the data in messages."""
    runner, question = Runner(), ask(classifier, data, source, request)
    if request.samples:
        from .sampling import sampled, smoothed

        method = sampled if request.method == "sample" else smoothed
        verdicts, likely = method(runner, question, request, question.untried())
        return outcome_of(question, verdicts, request, runner, likely)
    verdicts = decide(runner, question, request)
    outcome = outcome_of(question, verdicts, request, runner)
    if question.named is None or not request.everywhere:
        return outcome
    with _analysing(question):
        whole = survey(runner, question, question.named, request.timeout or TIMEOUT, request.seed)
    is_met = whole.summary["share_verified"] >= (request.fail_under or 0)
    missed = "" if is_met else "less of the domain is verified than --fail-under asks for"
    # A share says nothing of rows with missing cells, nor by slopes of a fall that rounding makes.
    if is_met and request.fail_under == 1 and (whole.summary["pairs"] or verdicts.falsified.any()):
        missed = "there is a counterexample, and --fail-under 1 allows none"
    counts = outcome.headline.partition(f"{question.named.claim},")[2]
    both = outcome.joined(whole, f"{whole.headline} In the data,{counts}")
    gate = Gate([Case("the whole domain", missed)], missed)
    return dataclasses.replace(both, summary={**both.summary, **runner.timing}, gate=gate)


def decide(runner: Runner, question: Question, request: Request) -> spec_jax.Verdicts:
    """Tries every point of a small region, and gives the others to the method.

    A larger region is still listed if the method leaves it open. "attack" proves nothing.
    """
    method, methods = request.method, Methods(runner, question, request)
    if request.samples:
        raise InputError(f"--method {method} is for brink certify alone")
    verdicts, is_black_box = question.untried(), question.classifier.is_black_box
    if is_black_box or method == "fuzz":
        from ..._models.answers import check_repeatable

        check_repeatable(question.classifier, question.as_taken(question.data.x))
    if method == "fuzz":
        most = min(request.max_queries or MOST_POINTS, MOST_POINTS)
        return methods.fuzz(methods.listed(verdicts, most))
    if is_black_box:
        return methods.listed(verdicts, MOST_POINTS)
    if method == "attack":
        return _analysed(methods, verdicts)
    verdicts = methods.listed(verdicts, _FEW_POINTS)
    if (verdicts.verified | verdicts.falsified).any() and not verdicts.unknown.any():
        return verdicts
    return methods.listed(_analysed(methods, verdicts), MOST_POINTS)


def _analysed(methods: Methods, verdicts: spec_jax.Verdicts) -> spec_jax.Verdicts:
    """Bounds each input at each eps, and attacks those that stay unproved.

    The dearer methods then go on with those that are still open. Trees have no gradient to attack
    by, so they are split first.
    """
    method, request = methods.request.method, methods.request
    with _analysing(methods.question):
        if splits := method != "interval" and methods.splitter is not None:
            methods.check_import()
            verdicts = methods.split_trees(verdicts)
            is_decided = not verdicts.unknown.any()
            if method == "attack":
                nothing = np.full_like(verdicts.margin, -np.inf)
                verdicts = dataclasses.replace(verdicts, margin=nothing)
            if is_decided:
                return verdicts
        # The attack compiles on another core while the bounds are found.
        with methods.attacker() as attack:
            if method != "attack":
                if not splits:
                    methods.check_import()
                verdicts = methods.follow_slopes(verdicts)
                first = method if method in ("interval", "crown") else "deepz"
                verdicts = methods.prove(verdicts, first)
            verdicts = attack(verdicts)
        if method == "tight":
            verdicts = methods.prove(verdicts, method)
        elif method == "complete":
            verdicts = methods.branch(verdicts, request.timeout or TIMEOUT)
    return verdicts


def _analysing(question: Question) -> contextlib.AbstractContextManager[None]:
    lead = f"{question.classifier.notes.source}: cannot be analysed: "
    return refusals(lead, zono_jax.UnsupportedOperation)


def outcome_of(
    question: Question,
    verdicts: spec_jax.Verdicts,
    request: Request,
    runner: Runner,
    likely: Likely | None = None,
) -> Outcome:
    data, goal, warnings = question.data, question.goal, list(question.warnings)
    outcome = describe(verdicts, question, likely)
    # Where nothing is to be proved, an input passes if the search has found nothing.
    passed = verdicts.verified | (verdicts.unknown & request.is_search)
    faults = np.where(passed.all(1), "", outcome.columns["verdict"])
    if likely is not None:
        said = f"likely at the confidence {request.sureness}, which is no proof"
        faults = np.where(faults == "likely", "likely at some eps only", faults)
        faults = np.where(likely.where.all(1), "" if request.accept_likely else said, faults)
    if isinstance(goal.property, spec_jax.SameLabel):
        right = goal.correct if data.y is None else goal.correct & (goal.references == data.y)
        warnings += chance_warnings(int(right.sum()), len(data), goal.outputs.shape[1])
        if data.y is None and len(data) >= _MANY and np.ptp(goal.references) == 0:
            label = goal.references[0]
            warnings.append(one_label_warning(data, label))
            xs = question.as_taken(data.x[:_MANY])
            if not verdicts.falsified.any() and ignores_its_input(question.classifier, xs, label):
                faults = np.full(len(data), "the model has one label for all that it is given")
    is_usual = data.is_image and request.clip in (None, (0, 1)) and request.norm == "linf"
    if is_usual and request.region is None and (eps := question.eps[-1]) >= 1:
        warnings.append(f"--eps is in [0, 1] units: {eps:g} levels are {eps:g}/255")
    # A missing cell voids the bounds too, and has a warning of its own.
    if unbounded := int((verdicts.overflow.any(1) & ~lacks_value(question.region, data)).sum()):
        warnings.append(
            f"near {unbounded} inputs the model may overflow, so nothing is proved there"
        )
    gate, rules = share_gate(data.input_names, faults, request.fail_under), question.rules
    if likely is not None:
        rules = rules | likely.rules
        if gate.missed and likely.where.any() and not request.accept_likely:
            gate = Gate(gate.cases, f"{gate.missed}, since likely counts only with --accept-likely")
    return dataclasses.replace(
        outcome,
        summary={**outcome.summary, **request.summary(), **runner.timing, "rules": rules},
        warnings=warnings,
        gate=gate,
    )
