"""What `brink train classifier` is to do."""

import dataclasses
import math
from typing import Any

from zono_jax._schedule.training import Recipe

from ..._base.errors import InputError

_OPTIONAL = ("pgd_steps", "pgd_restarts", "share", "shift", "mirror")
_ATTACKING = ("pgd", "sabr", "mtl-ibp")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan(Recipe):
    """What to train, and how. The data decides what is left as None."""

    architecture: str | None = None
    activation: str = "relu"
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        if (self.method == "plain") != (self.eps is None):
            raise InputError("--eps goes with every --method but plain, and each of those needs it")
        if self.eps == math.inf:
            raise InputError("--eps must be finite")
        if (self.pgd_steps or self.pgd_restarts) and self.method not in _ATTACKING:
            raise InputError("--pgd-steps and --pgd-restarts go with --method pgd, sabr or mtl-ibp")
        if self.share is not None and self.method not in ("sabr", "mtl-ibp"):
            raise InputError("--share goes with --method sabr or mtl-ibp")

    @property
    def settings(self) -> dict[str, Any]:
        """The fields, but for the optional ones that were not given."""
        unset = {name for name in _OPTIONAL if getattr(self, name) == getattr(Recipe, name)}
        return {name: x for name, x in dataclasses.asdict(self).items() if name not in unset}
