"""The programs that a model's problems need, each compiled once for a shape."""

from collections.abc import Hashable
from typing import Any, TypeVar

import jax

from zono_jax._branch.verifier import Verifier
from zono_jax._schedule import choices, sweeping
from zono_jax._schedule.host import Host
from zono_jax._schedule.problems import Problem
from zono_jax._schedule.programs import Programs, Start, Sweep, start_of, starts_of
from zono_jax._schedule.traced import Traced

Kind = TypeVar("Kind", bound=Programs)


class Shelf:
    """`known` outlives it, and also serves the models that differ only in their weights."""

    def __init__(self, host: Host, model: Traced, known: dict[Hashable, Any]) -> None:
        self._host, self._model, self._known = host, model, known
        self._identity = host.identity(model)

    def for_search(self, problem: Problem) -> Programs:
        verifier = choices.verifier_for(self._model, problem)
        return self.kept(Programs, verifier, start_of(0, problem))

    def for_attacks(self, problem: Problem) -> Programs:
        return self.kept(Programs, choices.attacker(), start_of(0, problem))

    def for_sweep(self, alike: list[Problem], lanes: int) -> Sweep:
        starts = starts_of(0, alike[:1] * lanes)
        return self.kept(Sweep, choices.sweeper_for(alike, sweeping.MOST_STEPS), starts)

    def kept(self, kind: type[Kind], verifier: Verifier, start: Start) -> Kind:
        types = tuple((x.shape, x.dtype) for x in jax.tree.leaves(start))
        key: Any = kind, self._identity, verifier, types
        if key not in self._known:
            self._known[key] = kind(self._host, verifier, self._model, start, self._identity)
        return self._known[key]  # type: ignore[no-any-return]
