"""The two methods of `brink certify` that sample. Their verdict is `likely`, and never a proof."""

import dataclasses
from typing import Any

import jax
import numpy as np

import spec_jax
import zono_jax

from ..._base.blame import refusals
from ..._base.errors import InputError
from ..._formats.data.pixels import show
from ..._models.answers import check_repeatable, own_runtime
from ..._runner import Runner, input_keys
from .likely import Likely, of_shares, of_smoothing
from .question import Question
from .request import Request

#: A step draws about so many values for an input, in a number of samples between these two.
_VALUES_A_BATCH, _FEWEST, _MOST = 2**20, 8, 64
#: Inputs are sampled side by side while that takes fewer values. A finished one wastes its lane.
_VALUES_A_STEP, _MOST_LANES = 2**17, 64


def sampled(
    runner: Runner, question: Question, request: Request, untried: spec_jax.Verdicts
) -> tuple[spec_jax.Verdicts, Likely]:
    """Each pair of an input and an eps has samples of its own. A lost one is a counterexample."""
    index, level = np.nonzero(untried.unknown)
    radii = np.stack([question.region.radius(eps) for eps in question.eps])
    shares = np.full(len(index), request.lost_share, np.float32)
    sampler = _sampler(zono_jax.Sampler, question, request)
    _check_reach(sampler, question, radii[-1], request.lost_share, "a larger --share")
    if not index.size:
        none = zono_jax.Share(*np.zeros((5, 0)))
        return untried, of_shares(none, untried.unknown, question, request)
    found = _in_lanes(runner, sampler, question, request, index, (radii[level], shares))
    kept = (found.lost > 0) & ~found.likely
    broken = question.judge(index[kept], level[kept], found.point[kept])
    return untried.with_counterexamples(broken), of_shares(
        found, untried.unknown, question, request
    )


def smoothed(
    runner: Runner, question: Question, request: Request, untried: spec_jax.Verdicts
) -> tuple[spec_jax.Verdicts, Likely]:
    """All eps share an input's samples. The smoothed model may be right where the model is not."""
    count, sigma = len(question.data), np.float32(_sigma(question, request))
    sampler = _sampler(zono_jax.Smoother, question, request, exhaustive=request.eps is None)
    _check_reach(sampler, question, sigma, question.eps[-1], "a larger --sigma")
    asked = np.full(count, sigma), np.tile(np.float32(question.eps), (count, 1))
    found = _in_lanes(runner, sampler, question, request, np.arange(count), asked)
    question.goal.correct |= found.radius >= 0
    verdicts = dataclasses.replace(untried, correct=question.goal.correct)
    return verdicts, of_smoothing(found, float(sigma), question, request)


def _sampler(kind: Any, question: Question, request: Request, **options: Any) -> Any:
    batch = np.clip(_VALUES_A_BATCH // question.data.x[0].size, _FEWEST, _MOST)
    return kind(
        region=question.region,
        property=question.goal.property,
        confidence=request.sureness,
        max_samples=request.most_samples,
        batch=_FEWEST if request.denoiser is not None else int(batch),
        **options,
    )


def _sigma(question: Question, request: Request) -> float:
    """By default an eps is 2 σ, which a few hundred samples can show."""
    if sigma := request.sigma or question.eps[-1] / 2 or (0.25 if question.data.is_image else 0):
        return sigma
    raise InputError("--method smooth needs --sigma or --eps, in the units of the features")


def _check_reach(sampler: Any, question: Question, size: Any, wanted: Any, remedy: str) -> None:
    """Refuses a question that the samples could not settle, even if none were lost."""
    x, reference = question.inputs(0), question.goal.references[0]

    def at_best(key: jax.Array) -> jax.Array:
        state = sampler.init(key, x, reference, size, wanted)
        sampler.draw(key, state.point, state.radius)
        return sampler.result(state._replace(samples=sampler.max_samples)).likely

    with refusals("the region cannot be sampled: "):
        can_settle = jax.jit(at_best)(jax.random.key(0))
    if not can_settle:
        raise InputError(
            f"{sampler.max_samples:,} samples cannot show that with the confidence "
            f"{sampler.confidence}. Give {remedy}, or more with --max-queries."
        )


def _in_lanes(
    runner: Runner,
    sampler: Any,
    question: Question,
    request: Request,
    index: np.ndarray,
    asked: Any,
) -> Any:
    """The sampler's result for each of these inputs. The model's own runtime labels each sample."""
    data = question.data
    check_repeatable(question.classifier, question.as_taken(data.x))
    model = question.taking(own_runtime(question.classifier, data.x))
    lanes = np.clip(_VALUES_A_STEP // (sampler.batch * data.x[0].size), 1, _MOST_LANES)
    if request.denoiser is not None:
        _check_denoiser(request.denoiser, question)
        model, lanes = jax.tree_util.Partial(_denoised, request.denoiser, asked[0][0], model), 1
    keys = input_keys(request.seed, len(data))[index]
    return runner.lanes(
        lambda _, example: sampler.init(*example),
        sampler.step,
        lambda _, state: sampler.result(state),
        model,
        (keys, question.inputs(index), question.goal.references[index], *asked),
        lanes=request.batch_size or int(lanes),
        label="sampling",
    )


def _check_denoiser(denoiser: Any, question: Question) -> None:
    want, have = denoiser.config.shape, question.data.x.shape[1:]
    if want != have or not question.data.is_image:
        raise InputError(f"--denoiser takes images of {show(want)}, and these are {show(have)}")


def _denoised(denoiser: Any, sigma: jax.Array, model: Any, x: jax.Array) -> jax.Array:
    """A generator's images lie in -1..1."""
    return model((denoiser.denoise(2 * x - 1, 2 * sigma) + 1) / 2)
