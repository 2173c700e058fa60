"""The flags of `brink boundary`, checked against its two models."""

import dataclasses
from typing import Any

import numpy as np

from ..._base.errors import InputError

#: Queries without progress, for each target, after which a search that may draws new seeds.
_PATIENCE = 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """The flags of the command."""

    per_class: int | None = None
    max_queries: int | None = None
    tolerance: float | None = None
    strategy: str = "project"
    ways: int = 2
    coverage: bool = False
    classes: tuple[int, ...] | None = None
    target: int | None = None
    dynamic: bool | None = None
    psi: float = 1.0
    fit: str = "auto"
    seed: int = 0

    def classes_of(self, generator: Any, known: int) -> list[int]:
        """The classes to search among, for a model that has `known`."""
        drawn = generator.n_classes or known
        if drawn != known and not self.classes:
            raise InputError(
                f"the model has {known} classes, and the generator {drawn}. Pass a generator of "
                "the model's data, or list with --classes those that both number alike."
            )
        shared = range(min(known, drawn))
        classes = list(self.classes or shared)
        if not set(classes) <= set(shared):
            raise InputError(
                f"--classes: the model and the generator share classes 0 to {shared[-1]}"
            )
        if self.target is not None and self.target not in classes:
            raise InputError(f"--target {self.target}: is not one of the classes {classes}")
        if len(classes) < 2:
            raise InputError(f"a boundary lies between two classes, and there is only {classes}")
        if len(classes) < self.ways:
            raise InputError(f"--ways {self.ways}: there are only the classes {classes}")
        if self.target is not None and (self.coverage or self.ways > 2):
            raise InputError(
                "--target is one class; with --coverage or --ways, choose by --classes"
            )
        return classes

    def pairs(self, classes: list[int]) -> tuple[np.ndarray, np.ndarray | None]:
        """Each candidate's origin, and with --coverage its target: the rivals in a random order."""
        count = self.per_class or 10
        origins = np.repeat([c for c in classes if c != self.target], count).astype(np.int32)
        if not self.coverage:
            return origins, None
        if self.dynamic:
            raise InputError("--coverage gives each candidate its target, so leave out --dynamic")
        source = np.random.default_rng(self.seed)
        shape = (count,) if self.ways == 2 else (count, self.ways - 1)
        rivals = (source.permutation(np.setdiff1d(classes, origin)) for origin in classes)
        targets = np.concatenate([np.resize(order, shape) for order in rivals])
        return origins, targets.astype(np.int32)

    def options(self) -> dict[str, Any]:
        """The keywords that `search_init` and `near_init` share."""
        names = ("max_queries", "tolerance", "strategy", "classes", "target", "dynamic", "psi")
        options = {name: value for name in names if (value := getattr(self, name)) is not None}
        for name in ("psi", "tolerance"):
            if not np.isfinite(options.get(name, 0)):
                raise InputError(f"--{name} {options[name]}: expected a finite number")
        if self.ways > 2:
            options["ways"] = self.ways
        if self.coverage or self.ways > 2:
            # Most seeds have no such boundary between them, and the paper's need generations.
            is_ours = self.strategy == "project"
            options["patience"] = _PATIENCE * (self.ways - 1) if is_ours else 1000
        if self.strategy != "project":
            # The paper never stops early.
            options.setdefault("tolerance", 0.0)
        return options | {"fit": self.fit, "outputs": "logits"}
