"""The loop that every search shares: it asks the oracle, counts queries and keeps the finding."""

import builtins
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from spec_jax import Property

from .._batching import either, lanes, until_done
from .._entry import entry_point
from .._model import are_models
from .._status import Status
from . import distances, shrinking, spaces, strategies
from .evolution import GUIDES
from .features import Features
from .mutators import Strategy
from .natural import Natural
from .oracle import Objective, Oracle, Verdict
from .result import FuzzResult, Record
from .search import FuzzState, Proposal, Search

_STATIC = {"static": True}
#: A proposal that is outside the limit, or nothing new, costs no query. These end a run of such.
_STEPS_A_QUERY, _FREE_STEPS = 4, 64


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Fuzzer:
    """The search of `fuzz`, with the same options, as `init`, `step` and `result`.

    Example:
        >>> fuzzer = Fuzzer(strategy="auto", norm="linf", max_distance=8)
        >>> state = fuzzer.init(key, model, x)
        >>> while not state.done:
        ...     state = fuzzer.step(model, state)
        >>> result = fuzzer.result(model, state)
    """

    strategy: Strategy = dataclasses.field(default="gauss", metadata=_STATIC)
    max_distance: ArrayLike = 1.0
    norm: str = dataclasses.field(default="l2", metadata=_STATIC)
    max_iterations: ArrayLike = 100
    guide: str = dataclasses.field(default="margin", metadata=_STATIC)
    mutants: int = dataclasses.field(default=9, metadata=_STATIC)
    survivors: int = dataclasses.field(default=3, metadata=_STATIC)
    target: ArrayLike | None = None
    against: Any = None
    max_queries: ArrayLike | None = None
    features: Features | None = None
    property: Property | None = dataclasses.field(default=None, metadata=_STATIC)
    objective: Objective | None = dataclasses.field(default=None, metadata=_STATIC)

    def __post_init__(self) -> None:
        if isinstance(self.strategy, list):
            object.__setattr__(self, "strategy", tuple(self.strategy))
        for name, choices in (("norm", distances.NORMS), ("guide", GUIDES)):
            if (value := getattr(self, name)) not in choices:
                raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
        if not 1 <= self.survivors <= self.mutants:
            raise ValueError(f"{self.survivors} cannot survive of {self.mutants} mutants")

    @builtins.property
    def width(self) -> int:
        """The most queries that one step makes."""
        return self.mutants if strategies.family(self.strategy) == "mutators" else 1

    @entry_point
    def init(self, key: Array, model: Any, x: ArrayLike) -> FuzzState:
        """Predicts the original."""
        x, valid = spaces.read(model, x, self.features)
        search, limit = self._search(model, x), jnp.asarray(self.max_distance, jnp.float32)
        space, valid = search.space, valid & (self.max_queries is None or self._query_limit() >= 1)
        verdict = self._oracle(model, None, skips=False).judge(x, None, valid)
        status = jnp.select(
            [~(verdict.valid & (limit >= 0)), self._is_target(verdict.label), verdict.hit],
            [Status.INVALID, Status.ALREADY_TARGET, Status.FOUND],
            Status.UNTESTED,
        ).astype(jnp.int32)
        labels = (verdict.label, verdict.label, verdict.other_label)
        original = space.original.astype(space.dtype)
        record = Record(original, jnp.int32(0), valid.astype(jnp.int32), *labels, status)
        budget = distances.budget(self.norm, space.scale, limit, space.levels)
        parents, memory = search.start(key, budget, verdict)
        done = (status != Status.UNTESTED) | self._is_spent(record)
        return FuzzState(done, key, parents, budget, record, x, memory, verdict.outputs)

    @entry_point
    def step(self, model: Any, state: FuzzState) -> FuzzState:
        """One iteration. A state that is done stays as it is."""
        oracle, record = self._oracle(model, state.outputs), state.record
        search = self._search(model, state.x)
        proposal = search.propose(state)
        asked = proposal.wanted & ~state.done
        asked &= record.queries + jnp.cumsum(asked, dtype=jnp.int32) <= self._query_limit()
        inputs = jax.vmap(search.space.values)(proposal.mutants)
        verdicts = jax.vmap(oracle.judge, (0, None, 0))(inputs, record.label_before, asked)

        is_inside = asked & (proposal.sizes <= state.budget)
        hits = verdicts.hit & is_inside & search.improves(state, proposal)
        nearest = jnp.argmin(jnp.where(hits, proposal.sizes, jnp.inf))
        record = _short_of_a_finding(record, proposal, verdicts, is_inside)._replace(
            iterations=record.iterations + ~state.done,
            queries=record.queries + asked.sum(dtype=jnp.int32),
        )
        finding = record._replace(
            adversarial=proposal.mutants[nearest],
            label_after=verdicts.label[nearest],
            other_label=verdicts.other_label[nearest],
            status=jnp.int32(Status.FOUND),
        )
        record = either(hits.any(), finding, record)
        kept = (state.parents, state.memory)
        parents, memory = either(state.done, kept, search.update(state, proposal, verdicts))
        is_over = search.is_over(memory, record.status == Status.FOUND)
        done = state.done | is_over | self._is_spent(record)
        return state._replace(done=done, parents=parents, record=record, memory=memory)

    @entry_point
    def result(self, model: Any, state: FuzzState) -> FuzzResult:
        """What the search has found so far."""
        return self._search(model, state.x).result(state)

    @entry_point
    def shrink(self, model: Any, state: FuzzState) -> FuzzState:
        """A finished search with fewer changed pixels, or with its mildest natural change.

        That takes up to 2,000 queries more, which count towards `max_queries` too.
        """
        search, record = self._search(model, state.x), state.record
        limit = (record.queries + shrinking.QUERIES).astype(jnp.float32)
        if self.max_queries is not None:
            limit = jnp.minimum(limit, self._query_limit())
        if not isinstance(search, Natural):
            oracle = self._oracle(model, state.outputs)
            return state._replace(record=shrinking.put_back(oracle, search.space, record, limit))
        memory, found = search.shrinking(state.memory), record.status == Status.FOUND
        done = ~found | search.is_over(memory, found) | (record.queries >= limit)
        fuzzer = dataclasses.replace(self, max_queries=limit)
        return _finished(fuzzer, model, state._replace(done=done, memory=memory))

    def _oracle(self, model: Any, original: Array | None, skips: bool = True) -> Oracle:
        goal = self.target, self.against, self.property, self.objective
        return Oracle(model, *goal, original, skips)

    def _search(self, model: Any, x: Array) -> Search:
        space, options = spaces.around(model, x, self.features), (self.mutants, self.survivors)
        return strategies.search(space, self.strategy, self.norm, self.guide, *options)

    def _is_target(self, label: Array) -> Array:
        return jnp.bool_(False) if self.target is None else label == self.target

    def _query_limit(self) -> Array:
        if self.max_queries is not None:
            return jnp.floor(jnp.asarray(self.max_queries, jnp.float32))
        # What the paper's search can make, at most.
        return 1 + self.mutants * jnp.ceil(jnp.asarray(self.max_iterations, jnp.float32))

    def _is_spent(self, record: Record) -> Array:
        queries, iterations = self._query_limit(), self.max_iterations
        if strategies.family(self.strategy) != "mutators":
            iterations = _STEPS_A_QUERY * queries + _FREE_STEPS
        return ~(record.iterations < iterations) | ~(record.queries < queries)


def _short_of_a_finding(
    record: Record, proposal: Proposal, verdicts: Verdict, is_inside: Array
) -> Record:
    """The record, with the gravest thing other than a finding that these mutants have shown."""
    status, is_undefined = record.status, is_inside & ~verdicts.valid
    was_tested = (is_inside & (proposal.sizes > 0)).any()
    status = jnp.where((status == Status.UNTESTED) & was_tested, Status.NOT_FOUND, status)
    is_open = (status == Status.UNTESTED) | (status == Status.NOT_FOUND)
    status = jnp.where(is_open & (is_inside & verdicts.is_past).any(), Status.TIED, status)
    undefined = record._replace(
        adversarial=proposal.mutants[jnp.argmax(is_undefined)],
        label_after=jnp.int32(-1),
        other_label=jnp.int32(-1),
        status=jnp.int32(Status.UNDEFINED),
    )
    is_first = (is_open | (status == Status.TIED)) & is_undefined.any()
    return either(is_first, undefined, record._replace(status=status.astype(jnp.int32)))


@entry_point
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
    max_queries: ArrayLike | None = None,
    features: Features | None = None,
    property: Property | None = None,
    objective: Objective | None = None,
    shrink: bool = False,
) -> FuzzResult:
    """Searches for a mutation of one input that changes its label. No true label is needed.

    Args:
        key: With the model and the input, it fixes the result at any batch size.
        model: An HDC model, or any function from one input to logits, which gets levels / 255.
            A function may also return an integer label.
        x: Integer levels. An HDC model also takes floats, and quantises them. With `features`,
            floats that the model gets as they are.
        strategy: The paper's "gauss", "rand", "row_rand", "col_rand", "shift" or "mixed"; with a
            size, as in "gauss:16"; a function `(key, levels) -> levels`; or several, in a tuple or
            between commas. Or a search that makes one query a step: "auto", "square", "sparse" or
            "rays". Or "natural", or some of its changes, as in "blur:2,rotation"; the result then
            also has `changes`, `alone` and `describe()`.
        max_distance: The limit on the distance from the original.
        norm: "l1" or "l2", divided by the original's L2 norm, or with `features` by the distance
            to the furthest row; "l0", in pixels; or "linf", in levels.
        max_iterations: When the paper's search gives up. Without `max_queries`, the others make
            as many queries as it could.
        guide: Who survives: the nearest to another class ("margin"); the least like the
            original's class, as in the paper ("cosine"); or any ("none"). With `target` or
            `against`, the first two both mean the nearest to that goal.
        mutants: How many an iteration makes.
        survivors: How many of them become parents.
        target: Counts only this label as a finding.
        against: A second model. A finding is then an input on which the two disagree.
        max_queries: The most inputs to predict, the original included.
        features: What each float of `x` may become. The finding is then floats too.
        property: What has to hold of the model's outputs, in place of keeping the label: such as
            `spec_jax.Within(tolerance)` for a regressor, or `spec_jax.Unless(fails)`. The result's
            labels are then 0 where it holds, and 1 where it fails.
        objective: A function of a mutant's outputs and the original's, which the search raises in
            place of its guide.
        shrink: Whether to reduce the finding, as `Fuzzer.shrink` does.

    Example:
        >>> result = fuzz(key, model, x, strategy="auto", norm="linf", max_distance=8)
        >>> result.found, result.adversarial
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
        max_queries=max_queries,
        features=features,
        property=property,
        objective=objective,
    )
    # Anything else may be a closure, or be updated in place, so it is traced afresh.
    can_cache = isinstance(strategy, str) and are_models(model, against)
    can_cache &= property is None and objective is None
    return (_cached_search if can_cache else _search)(key, model, x, fuzzer, shrink)


def _search(key: Array, model: Any, x: ArrayLike, fuzzer: Fuzzer, shrink: bool) -> FuzzResult:
    state = _finished(fuzzer, model, fuzzer.init(key, model, x))
    return fuzzer.result(model, fuzzer.shrink(model, state) if shrink else state)


def _finished(fuzzer: Fuzzer, model: Any, state: FuzzState) -> FuzzState:
    # A lane that has ended still makes mutants, so large inputs get few lanes.
    weight = 1 if are_models(model, None) else max(state.x.size // 512, 1)
    return until_done(lambda s: fuzzer.step(model, s), state, lanes=lanes(weight * fuzzer.width))


_cached_search = jax.jit(_search, static_argnums=4)
