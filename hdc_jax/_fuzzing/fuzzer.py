"""Algorithm 1: mutate, predict, and let the fittest mutants survive."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._batching import until_done
from .._model import Model
from .._status import Status
from . import distances
from .mutators import EXTRA_DRAWS, Strategy, mutator, random_draws
from .oracle import Oracle
from .result import FuzzResult, Record

GUIDES = ("margin", "cosine", "none")
_STATIC = {"static": True}


class FuzzState(NamedTuple):
    """A search between two steps. Only `done` and `key` are for callers to read."""

    done: Array
    key: Array
    parents: Array
    budget: Array
    record: Record


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Fuzzer:
    """The search of `fuzz`, with the same options, as `init`, `step` and `result`."""

    strategy: Strategy = dataclasses.field(default="gauss", metadata=_STATIC)
    max_distance: ArrayLike = 1.0
    norm: str = dataclasses.field(default="l2", metadata=_STATIC)
    max_iterations: ArrayLike = 100
    guide: str = dataclasses.field(default="margin", metadata=_STATIC)
    mutants: int = dataclasses.field(default=9, metadata=_STATIC)
    survivors: int = dataclasses.field(default=3, metadata=_STATIC)
    target: ArrayLike | None = None
    against: Any = None

    def __post_init__(self) -> None:
        if isinstance(self.strategy, list):
            object.__setattr__(self, "strategy", tuple(self.strategy))
        for name, choices in (("norm", distances.NORMS), ("guide", GUIDES)):
            if (value := getattr(self, name)) not in choices:
                raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
        if not 1 <= self.survivors <= self.mutants:
            raise ValueError(f"{self.survivors} cannot survive of {self.mutants} mutants")

    def init(self, key: Array, model: Any, x: ArrayLike) -> FuzzState:
        """Predicts the original."""
        oracle = Oracle(model, self.target, self.against)
        x, valid = oracle.read(x)
        limit = jnp.asarray(self.max_distance, jnp.float32)
        verdict = oracle.judge(x, None, valid)
        status = jnp.select(
            [~(verdict.valid & (limit >= 0)), self._is_target(verdict.label), verdict.hit],
            [Status.INVALID, Status.ALREADY_TARGET, Status.FOUND],
            Status.NOT_FOUND,
        ).astype(jnp.int32)
        labels = (verdict.label, verdict.label, verdict.other_label)
        record = Record(x, x, jnp.int32(0), valid.astype(jnp.int32), *labels, status)
        parents = jnp.broadcast_to(x, (self.survivors, *x.shape))
        budget = distances.budget(self.norm, x, limit, oracle.levels)
        return FuzzState(self._is_over(record), key, parents, budget, record)

    def step(self, model: Any, state: FuzzState) -> FuzzState:
        """One iteration. A state that is done stays as it is."""
        oracle, record = Oracle(model, self.target, self.against), state.record
        mutants, sizes, luck = self._mutate(state, oracle.levels)
        allowed = (sizes <= state.budget) & ~state.done
        verdicts = jax.vmap(oracle.judge, (0, None, 0))(mutants, record.label_before, allowed)

        fitness = {"margin": verdicts.progress, "cosine": verdicts.remoteness}.get(self.guide, luck)
        fittest = jnp.lexsort((-fitness, ~verdicts.valid))[: self.survivors]
        # Where too few mutants are inside the limit, parents stay.
        parents = jax.vmap(jax.lax.select)(verdicts.valid[fittest], mutants[fittest], state.parents)

        nearest = jnp.argmin(jnp.where(verdicts.hit, sizes, jnp.inf))
        record = record._replace(
            iterations=record.iterations + ~state.done,
            queries=record.queries + allowed.sum(dtype=jnp.int32),
        )
        finding = record._replace(
            adversarial=mutants[nearest],
            label_after=verdicts.label[nearest],
            other_label=verdicts.other_label[nearest],
            status=jnp.int32(Status.FOUND),
        )
        record = jax.tree.map(lambda a, b: jnp.where(verdicts.hit.any(), a, b), finding, record)
        done = state.done | self._is_over(record)
        return state._replace(done=done, parents=parents, record=record)

    def result(self, model: Any, state: FuzzState) -> FuzzResult:
        """What the search has found so far."""
        return state.record.result(Oracle(model).levels)

    def _mutate(self, state: FuzzState, levels: int) -> tuple[Array, Array, Array]:
        """The mutants, the measure of each, and a random number for each."""
        original = state.record.original.astype(jnp.int32)
        mutate, needed = mutator(self.strategy, original.shape, levels), original.size + EXTRA_DRAWS

        def one(key: Array, draws: Array, parent: Array) -> tuple[Array, Array]:
            mutant = mutate(key, draws[:needed], parent.astype(jnp.int32))
            # Noise breaks these two limits almost always, so to discard it would end the search.
            if self.norm == "linf":
                mutant = distances.within_linf(original, mutant, jnp.maximum(state.budget, 0))
            elif self.norm == "l0":
                mutant = distances.within_l0(draws[needed:], original, parent, mutant, state.budget)
            mutant = mutant.astype(parent.dtype)
            return mutant, distances.measure(self.norm, original, mutant, levels)

        turn = 2 * state.record.iterations
        keys = jax.random.split(jax.random.fold_in(state.key, turn), self.mutants)
        count = needed + (original.size if self.norm == "l0" else 0) + 1
        draws = random_draws(jax.random.fold_in(state.key, turn + 1), self.mutants, count)
        parents = state.parents[np.arange(self.mutants) % self.survivors]
        return *jax.vmap(one)(keys, draws, parents), draws[:, -1]

    def _is_target(self, label: Array) -> Array:
        return jnp.bool_(False) if self.target is None else label == self.target

    def _is_over(self, record: Record) -> Array:
        return (record.status != Status.NOT_FOUND) | ~(record.iterations < self.max_iterations)


def fuzz(
    key: Array,
    model: Any,
    x: ArrayLike,
    *,
    strategy: Strategy = "gauss",
    max_distance: ArrayLike = 1.0,
    norm: str = "l2",
    max_iterations: ArrayLike = 100,
    guide: str = "margin",
    mutants: int = 9,
    survivors: int = 3,
    target: ArrayLike | None = None,
    against: Any = None,
) -> FuzzResult:
    """Searches for a mutation of one input that changes its label. No true label is needed.

    Args:
        key: With the model and the input, it fixes the result at any batch size.
        model: An HDC model, or any function from one input to logits, which gets levels / 255.
        x: Integer levels. An HDC model also takes floats, and quantises them.
        strategy: "gauss", "rand", "row_rand", "col_rand", "shift" or "mixed"; with a size, as in
            "gauss:16"; a function `(key, levels) -> levels`; or several, in a tuple or between
            commas.
        max_distance: The limit on the distance from the original.
        norm: "l1" or "l2", divided by the original's L2 norm; "l0", in pixels; or "linf", in
            levels.
        max_iterations: When to give up.
        guide: Who survives: the nearest to another class ("margin"); the least like the
            original's class, as in the paper ("cosine"); or any ("none"). With `target` or
            `against`, the first two both mean the nearest to that goal.
        mutants: How many an iteration makes.
        survivors: How many of them become parents.
        target: Counts only this label as a finding.
        against: A second model. A finding is then an input on which the two disagree.
    """
    fuzzer = Fuzzer(
        strategy=strategy,
        max_distance=max_distance,
        norm=norm,
        max_iterations=max_iterations,
        guide=guide,
        mutants=mutants,
        survivors=survivors,
        target=target,
        against=against,
    )
    # Anything else may be a closure, or be updated in place, so it is traced afresh.
    can_cache = isinstance(strategy, str) and are_models(model, against)
    return (_cached_search if can_cache else _search)(key, model, x, fuzzer)


def are_models(model: Any, against: Any) -> bool:
    """Whether both are HDC models, and so can be arguments of a jitted function."""
    return isinstance(model, Model) and isinstance(against, Model | None)


def lanes(width: int) -> int:
    """How many searches of `width` predictions a step to run together. No result depends on it."""
    return max(1, (128 if jax.default_backend() == "cpu" else 8192) // width)


def _search(key: Array, model: Any, x: ArrayLike, fuzzer: Fuzzer) -> FuzzResult:
    state = fuzzer.init(key, model, x)
    state = until_done(lambda state: fuzzer.step(model, state), state, lanes=lanes(fuzzer.mutants))
    return fuzzer.result(model, state)


_cached_search = jax.jit(_search)
