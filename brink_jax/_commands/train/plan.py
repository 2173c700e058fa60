"""What `brink train classifier` is to do."""

import dataclasses
import math
from typing import Any

from zono_jax._schedule.training import Recipe

from ..._base.errors import InputError
from ..._formats.store.classifier import ARCHITECTURES

METHODS = ("plain", "pgd", "certified", "sabr", "mtl-ibp")
_OF_THE_LOSS = ("pgd_steps", "pgd_restarts", "share")
_ATTACKING = ("pgd", "sabr", "mtl-ibp")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan(Recipe):
    """What to train, and how. The data decides what is left as None."""

    architecture: str | None = None
    activation: str = "relu"
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        if self.architecture is not None and self.architecture not in ARCHITECTURES:
            names = ", ".join(ARCHITECTURES)
            raise InputError(f"--architecture is one of {names}, not {self.architecture}")
        if self.method not in METHODS:
            raise InputError(f"--method is one of {', '.join(METHODS)}, not {self.method}")
        if (self.method == "plain") != (self.eps is None):
            raise InputError("--eps goes with every --method but plain, and each of those needs it")
        if self.eps is not None and not 0 <= self.eps < math.inf:
            raise InputError(f"--eps must not be negative or infinite, but is {self.eps:g}")
        if not 0 < self.learning_rate < math.inf:
            raise InputError(f"--learning-rate must be positive, not {self.learning_rate:g}")
        if (self.pgd_steps or self.pgd_restarts) and self.method not in _ATTACKING:
            raise InputError("--pgd-steps and --pgd-restarts go with --method pgd, sabr or mtl-ibp")
        if self.share is not None and self.method not in ("sabr", "mtl-ibp"):
            raise InputError("--share goes with --method sabr or mtl-ibp")
        if self.share is not None and not 0 <= self.share <= 1:
            raise InputError(f"--share lies between 0 and 1, and is not {self.share:g}")

    @property
    def settings(self) -> dict[str, Any]:
        """The fields, but for options of the loss that were not given."""
        fields = dataclasses.asdict(self).items()
        return {name: x for name, x in fields if x is not None or name not in _OF_THE_LOSS}
