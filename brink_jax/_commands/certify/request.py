"""What `brink certify` is asked about a network, and which of its flags go together."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import spec_jax

from ..._base.errors import InputError

CHANGES = ("brightness", "contrast")
_METHODS = ("interval", "deepz", "crown", "tight", "complete", "attack", "fuzz")
_NORMS = ("linf", "l2", "l1")
#: A tolerance has to be a normal float32.
_TOLERANCES = 1e-37, 1e38


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    """Each field is the flag of its name. Without `clip`, the kind of data decides it."""

    eps: Sequence[float] | None = None
    norm: str = "linf"
    features: Path | None = None
    change: Mapping[str, float] | None = None
    tolerance: Sequence[float] | None = None
    clip: tuple[float, float] | None = None
    method: str = "deepz"
    timeout: float | None = None
    max_queries: int | None = None
    region: spec_jax.Region | None = None
    property: spec_jax.Property | None = None
    ignores: Sequence[str] | None = None
    increasing: Sequence[str] | None = None
    decreasing: Sequence[str] | None = None
    everywhere: bool = False
    first: int | None = None
    seed: int = 0
    batch_size: int | None = None
    fail_under: float | None = None
    #: The question is the fuzzer's, so an input passes if nothing is found.
    is_search: bool = False

    def __post_init__(self) -> None:
        if fault := self._bad_value() or self._bad_columns() or self._bad_combination():
            raise InputError(fault)

    def asked(self) -> spec_jax.Property | None:
        """The property, unless it is that of the model's labels."""
        return self.property if self.tolerance is None else spec_jax.Within(self.tolerance)

    def named(self) -> dict[str, Sequence[str]]:
        """The flags that name columns, with those."""
        flags = ("ignores", "increasing", "decreasing")
        return {flag: names for flag in flags if (names := getattr(self, flag))}

    def summary(self) -> dict[str, Any]:
        """What a summary says of it."""
        given: dict[str, Any] = {"change": self.change, "tolerance": self.tolerance}
        if self.tolerance is not None and len(self.tolerance) == 1:
            given["tolerance"] = self.tolerance[0]
        given = {name: value for name, value in given.items() if value is not None}
        unused = {"eps": None} if self.eps is None else {}
        for name, own in (("region", self.region), ("property", self.property)):
            given |= {} if own is None else {name: type(own).__name__}
        return unused | {"norm": self.norm, **given, **self.named(), "method": self.method}

    def _bad_value(self) -> str | None:
        for name, base in (("region", spec_jax.Region), ("property", spec_jax.Property)):
            if not isinstance(own := getattr(self, name), base | None):
                return f"{name}= takes an instance of a spec_jax.{base.__name__}, not {own!r}"
        if self.method not in _METHODS:
            return f"--method is one of {', '.join(_METHODS)}, not {self.method}"
        if self.norm not in _NORMS:
            return f"--norm is one of {', '.join(_NORMS)}, not {self.norm}"
        if self.timeout is not None and not self.timeout > 0:
            return f"--timeout must be above 0, but is {self.timeout:g}"
        if self.eps is not None and min(self.eps) < 0:
            return f"--eps must not be negative, but is {min(self.eps):g}"
        if self.max_queries == 1:
            return "--max-queries counts the input itself, so 1 tests nothing"
        if self.is_search and not self.named() and not max(self.eps or [0]) > 0:
            return "--max-distance must be positive"
        for tolerance in self.tolerance or ():
            if not _TOLERANCES[0] <= tolerance <= _TOLERANCES[1]:
                return f"--tolerance must be a float32 above 0, but is {tolerance:g}"
        for kind, size in (self.change or {}).items():
            if kind not in CHANGES:
                return f"--change proves {' and '.join(CHANGES)}, not {kind}; brink fuzz has more"
            if not 0 < size <= 1:
                return f"--change {kind}:{size:g}: the size is above 0 and up to 1; 20% is 0.2"
        return None

    def _bad_columns(self) -> str | None:
        if not self.named():
            needs = "--everywhere needs --ignores, --increasing or --decreasing"
            return needs if self.everywhere else None
        flag = f"--{min(self.named())}"
        if self.ignores and len(self.named()) > 1:
            return f"--ignores and {flag} are two questions; ask one at a time"
        if both := set(self.increasing or ()) & set(self.decreasing or ()):
            return f"{min(both)} is given to both --increasing and --decreasing"
        others: dict[str, Any] = {
            "--change": self.change,
            "--clip": self.clip,
            "region=": self.region,
        }
        others |= {"--eps": max(self.eps or [0]) or None, "--norm": self.norm != "linf" or None}
        others |= (
            {} if self.ignores else {"--tolerance": self.tolerance, "property=": self.property}
        )
        if given := [other for other, value in others.items() if value is not None]:
            return f"{flag} moves its columns alone, across their ranges, so leave out {given[0]}"
        return None

    def _bad_combination(self) -> str | None:
        given = {"--features": self.features, "--change": self.change, "region=": self.region}
        regions = [flag for flag, value in given.items() if value is not None]
        norm = self.norm if self.region is None else self.region.norm
        needs_eps = not regions or norm != "linf" if self.region is None else self.region.uses_eps
        if self.eps is None and needs_eps and not self.named():
            others = "" if regions else ", or --features or --change"
            return f"--eps is needed, such as --eps 0.1 or --eps 2/255{others}"
        if self.timeout is not None and self.method != "complete" and not self.everywhere:
            return "--timeout applies to --method complete only, or to --everywhere"
        if self.max_queries is not None and self.method != "fuzz":
            return "--max-queries applies to --method fuzz only"
        if len(regions) > 1:
            return f"{' and '.join(regions)} each make the region; give one"
        if self.region is not None and (self.norm != "linf" or self.clip is not None):
            return "a region of your own has its own norm and limits, so leave those options out"
        if self.property is not None and self.tolerance is not None:
            return "--tolerance is a property, so it does not go with one of your own"
        if norm != "linf" and self.method == "complete":
            return f"--method complete splits boxes; for --norm {norm}, the strongest is tight"
        return None
