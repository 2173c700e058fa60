"""A function, ready to be analysed over any region."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from spec_jax import DIFFERS_BETWEEN_DEVICES
from spec_jax.threads import is_staged, lanes_on_one_cpu, on_every_core
from zono_jax._engine import policy, progress
from zono_jax._engine.analysis import Analysis, Stop
from zono_jax._engine.carrying import Carrier
from zono_jax._engine.forms import Ball, Value, box, lift
from zono_jax._engine.forward import Custom, Ledger, magnitude, no_rule, underflow_bound
from zono_jax._engine.graph import Graph
from zono_jax._engine.lanes import by_few_lanes, count_lanes
from zono_jax._engine.loops import run_repeat
from zono_jax._engine.reach import reaching
from zono_jax._engine.rehearsing import rehearsed
from zono_jax._engine.rules import RULES
from zono_jax._engine.rules.contraction import check_arithmetic
from zono_jax._engine.rules.custom import Rules
from zono_jax._engine.rules.operation import Domain, Refusal
from zono_jax._engine.stages import is_brief, stage
from zono_jax._engine.symbols import FullCarrier
from zono_jax._engine.vertices import Vertex
from zono_jax._floats import rounding
from zono_jax._graph import kinds
from zono_jax._graph.layers import Network, Step, lowered
from zono_jax._graph.repeats import rolled
from zono_jax._relaxations.band import Interval

Function = Callable[[Any], Any]
Result = TypeVar("Result")


@dataclass(frozen=True)
class Model:
    network: Network
    weights: dict[int, Any]
    custom: Custom

    def apply(self, function: Callable[..., Result], given: Any, *options: Hashable) -> Result:
        """`function(self, given, *options)`, which is one program where that pays.

        For many lanes of a small network, and for a long rollout, the trips through Python take
        longer than the stages.
        """
        may_join = is_staged() and not self.custom
        is_long = may_join and policy.is_worth_rolling(self.network)
        may_join &= not is_brief()
        lanes = lanes_on_one_cpu(jax.tree.leaves((given, self.weights))) if may_join else 0
        if not (is_long or policy.is_worth_joining(self.network, lanes)):
            return rehearsed(lambda: function(self, given, *options))
        return _joined(given, self.weights, call=(function, self.network, options))

    def over_box(self, lower: Array, upper: Array, domain: Domain, **options: Any) -> Analysis:
        x, vertex = _box(lower, upper)
        return self.over(x, Graph([vertex], [()]), domain, **options)

    def over_part(
        self, lower: Array, upper: Array, free: int, inherited: Mapping[int, Interval] | None = None
    ) -> Analysis:
        """One of many analyses, of boxes in which so many inputs vary. It keeps their vertex.

        `inherited` has to come from an analysis that holds, of a box around this one.
        """
        x, vertex = _box(lower, upper)
        forward, backward = policy.directions(self.network, free)
        kind = FullCarrier if policy.is_narrow(self.network, free) else Carrier
        fresh = partial(policy.fresh_symbols, self.network)
        marks_sums = kind is Carrier and not backward
        if carrier := kind(fresh, inherited or {}, marks_sums) if forward else None:
            carrier.start(x, vertex, free)
        options = {"carrier": carrier, "tightens": backward, "keeps_input": True}
        return self.over(x, Graph([vertex], [()]), policy.UNTUNED_HULLS, **options)

    def over_ball(
        self, x: Array, eps: Array, norm: str, box: Interval, domain: Domain, **options: Any
    ) -> Analysis:
        """The analysis of the part of a ball that lies in the box, which has to hold `x`."""
        value, vertex = _ball(x, eps, box, norm=norm)
        return self.over(value, Graph([vertex], [()]), domain, **options)

    def over(self, x: Value, graph: Graph, domain: Domain, **options: Any) -> Analysis:
        """The analysis from an input that is the last node of `graph`. Its output always varies."""
        ledger, count = _start(x)
        lanes = int(count) if is_staged() else None
        hidden = domain if options.get("tuner") else policy.of_hidden_layers(domain, self.network)
        # Only a part of a search names a carrier. It gets no ellipsoids, which no cut narrows.
        if "carrier" not in options and policy.encloses(domain, self.network):
            hidden = replace(hidden, encloses=True)
        analysis = Analysis(hidden, self.custom, self.weights, ledger, lanes, graph, **options)
        analysis.define(0, x, len(graph.nodes) - 1)
        steps: Sequence[Any] = self.network.steps
        if analysis.lanes is not None:
            cost = policy.operations(self.network) if domain.relational else 0
            analysis.tell = progress.reporter(cost, analysis.lanes)
            if policy.is_worth_pruning(self.network, cost) and not analysis.carrier:
                analysis.reaching = reaching(self.network, self.weights)
                analysis.cut_after = None if domain.hulls else policy.cut_after(self.network)
        elif not (domain.generators or self.custom or analysis.carrier):
            steps = rolled(self.network, partial(policy.fewest_turns, domain=hidden))
        return self._run(analysis, steps, domain)

    def resumed(self, stop: Stop, x: Value) -> Analysis:
        """The rest of an analysis, in which no pass is made, with `x` for the stop's variable."""
        analysis, steps = replace(stop.analysis.copy(), tightens=False), self.network.steps
        analysis.define(stop.variable, x, analysis.nodes[stop.variable])
        first = next(i for i, step in enumerate(steps) if step is stop.step)
        return self._run(analysis, steps[first:], analysis.domain)

    def _run(self, analysis: Analysis, steps: Sequence[Any], domain: Domain) -> Analysis:
        for number, step in enumerate(steps, 1):
            if isinstance(step, Step):
                analysis.run(step, f"layer {number} of {len(steps)}")
            else:
                run_repeat(analysis, step)

        output, analysis.domain = self.network.output, domain
        y, vertex, analysis.ledger = _last(analysis.values[output], analysis.ledger)
        if output not in analysis.nodes:
            analysis.define(output, y, analysis.graph.add(vertex, ()))
        return analysis


@stage("call", large=True)
def _joined(given: Any, weights: dict[int, Any], *, call: Any) -> Any:
    function, network, options = call
    return function(Model(network, weights, {}), given, *options)


@stage()
def _box(lower: Array, upper: Array) -> tuple[Value, Vertex]:
    x = box(lower, upper).value
    return x, Vertex(x.deviation.ravel())


@stage("norm")
def _ball(x: Array, eps: Array, ends: tuple[Array, Array], *, norm: str) -> tuple[Value, Vertex]:
    # Room for an x and an eps that were cast on their way, as the box has.
    ball = Ball(jnp.broadcast_to(rounding.up(eps, 1), x.shape), rounding.error(jnp.abs(x), 1))
    # An L1 ball lies in the L2 ball of its radii.
    value = Value(x, *ends, ball=ball)
    return value, Vertex(ball.rest.ravel(), ball=ball.radii.ravel(), norm=norm)


@stage()
def _start(x: Value) -> tuple[Ledger, Array]:
    """The ledger of the input, and how many examples there are."""
    underflow = underflow_bound([magnitude(x)], x.center.dtype)
    return Ledger(underflow, jnp.zeros_like(underflow)), count_lanes(underflow)


@stage()
def _last(y: Value | Array, ledger: Ledger) -> tuple[Value, Vertex, Ledger]:
    """A constant output as a box, and the ledger with any output in it."""
    y = y if isinstance(y, Value) else lift(y).value
    underflow = ledger.underflow + underflow_bound([magnitude(y)], ledger.underflow.dtype)
    return (
        Value(y.center, y.lower, y.upper),
        Vertex(y.deviation.ravel()),
        ledger._replace(underflow=underflow),
    )


def analysed(
    f: Function, like: Array, work: Callable[..., Result], *args: Any, rules: Rules | None
) -> Result:
    """`work(model, *args)`, for the model of `f` on inputs like this one."""
    custom: Any = {getattr(key, "name", key): rule for key, rule in (rules or {}).items()}
    network, weights = lowered(f, like, frozenset(custom))
    _refuse_early(network, custom)

    def analysis(weights: dict[int, Any], *args: Any) -> Result:
        return work(Model(network, weights, custom), *args)

    if is_staged():
        weights = jax.tree.map(jax.device_put, weights)
        if custom:  # A user's rule may close over a tracer, which belongs to this thread.
            return analysis(weights, *args)
        return on_every_core(analysis, policy.most_lanes(network), weights, *args)
    if jax.default_backend() != "cpu":
        return jax.jit(analysis)(weights, *args)
    return by_few_lanes(jax.jit(analysis), policy.most_lanes(network, in_threads=False))(
        weights, *args
    )


def _refuse_early(network: Network, custom: Custom) -> None:
    """Before any time is spent on the layers in front of what has no rule."""
    for call in network.calls:
        try:
            if call.name == "pvary":
                raise Refusal(DIFFERS_BETWEEN_DEVICES)
            if call.name not in custom and call.name not in RULES:
                raise Refusal(no_rule(call.name))
            if call.name not in custom and call.name in kinds.CONTRACTIONS:
                check_arithmetic(call)
        except Refusal as refusal:
            raise call.refused(refusal) from None
