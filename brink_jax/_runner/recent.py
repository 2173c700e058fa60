"""The last few programs of a process, so that a second call from Python does not compile again."""

import dataclasses
import functools
from typing import Any

import jax
from jax.stages import Traced

from .devices import DeviceGroup
from .fingerprint import callbacks_of, fingerprint
from .relay import Relay, is_call


@dataclasses.dataclass(frozen=True)
class _Request:
    key: tuple[Any, ...]
    #: Emptied once compiled, since the jaxpr may hold weights.
    traced: list[Traced] = dataclasses.field(compare=False)


def compiled(traced: Traced, group: DeviceGroup) -> Any:
    """It is known by its jaxpr with every constant, which does not show what a callback does."""
    if len(group.devices) == 1 and any(map(is_call, traced.jaxpr.eqns)):
        return Relay(traced, group, lambda leg: compiled(leg, group))
    if callbacks_of(traced.jaxpr):
        return traced.lower().compile()
    trees = traced.in_tree, jax.tree.structure(traced.out_info)
    content = fingerprint(traced.jaxpr, repr(jax.config.values))
    return _compiled(_Request((content, *trees, tuple(group.devices)), [traced]))


@functools.lru_cache(16)
def _compiled(request: _Request) -> Any:
    return request.traced.pop().lower().compile()
