"""What `brink certify` is asked about a network, and which of its flags go together."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import spec_jax

from ..._base.errors import InputError

CHANGES = ("brightness", "contrast")
#: The most samples for an input: to settle a question, and for a radius when none is asked about.
_SAMPLES, _SAMPLES_FOR_A_RADIUS = 100_000, 10_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    """Each field is the flag of its name. Without `clip`, the kind of data decides it."""

    eps: Sequence[float] | None = None
    norm: str = "linf"
    features: Path | None = None
    change: Mapping[str, float | None] | None = None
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
    confidence: float | None = None
    share: float | None = None
    sigma: float | None = None
    #: A `mimicry_jax.Diffusion`.
    denoiser: Any = None
    accept_likely: bool = False
    #: The model has a label for each pixel: "given" by --outputs, or "found" from its shapes.
    mask: str | None = None
    first: int | None = None
    seed: int = 0
    batch_size: int | None = None
    fail_under: float | None = None
    #: The question is the fuzzer's, so an input passes if nothing is found.
    is_search: bool = False

    def __post_init__(self) -> None:
        fault = self._bad_value() or self._bad_columns() or self._bad_sampling()
        if fault := fault or self._bad_combination():
            raise InputError(fault)

    @functools.cached_property
    def samples(self) -> bool:
        """Whether the method samples, and so proves nothing."""
        return self.method in ("sample", "smooth")

    @functools.cached_property
    def sureness(self) -> float:
        """The confidence, or its default."""
        return self.confidence or 0.999

    @functools.cached_property
    def lost_share(self) -> float:
        """The share, or its default."""
        return self.share or 0.01

    @functools.cached_property
    def most_samples(self) -> int:
        """For one input."""
        is_open = self.method == "smooth" and self.eps is None
        return self.max_queries or (_SAMPLES_FOR_A_RADIUS if is_open else _SAMPLES)

    @functools.cached_property
    def light(self) -> dict[str, float]:
        """Those of the changes that bounds cover, with their sizes."""
        return {
            kind: size for kind, size in (self.change or {}).items() if kind in CHANGES and size
        }

    def natural_changes(self) -> str | None:
        """The fuzzer's strategy, if those are sampled. They are when no other region is given."""
        if self.method != "sample" or (self.change and self.change == self.light):
            return None
        if self.change:
            return ",".join(
                f"{kind}:{size or ''}".rstrip(":") for kind, size in self.change.items()
            )
        has_region = self.eps or self.features or self.region or self.named()
        return None if has_region else "natural"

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
        given |= {"confidence": self.sureness} if self.samples else {}
        return unused | {"norm": self.norm, **given, **self.named(), "method": self.method}

    def _bad_value(self) -> str | None:
        for name, base in (("region", spec_jax.Region), ("property", spec_jax.Property)):
            if not isinstance(own := getattr(self, name), base | None):
                return f"{name}= takes an instance of a spec_jax.{base.__name__}, not {own!r}"
        if self.max_queries == 1:
            return "--max-queries counts the input itself, so 1 tests nothing"
        if self.is_search and not self.named() and not max(self.eps or [0]) > 0:
            return "--max-distance must be positive"
        for kind, size in (self.change or {}).items():
            if self.method == "sample" and (kind not in CHANGES or size is None):
                if size is not None and size <= 0:
                    return f"--change {kind}:{size:g}: the size is above 0"
            elif kind not in CHANGES:
                return (
                    f"--change proves {' and '.join(CHANGES)}, not {kind}; --method sample has more"
                )
            elif size is None:
                return f"--change proves {kind} with a size, as in {kind}:0.2"
            elif not 0 < size <= 1:
                return f"--change {kind}:{size:g}: the size is above 0 and up to 1; 20% is 0.2"
        return None

    def _bad_columns(self) -> str | None:
        if not self.named():
            needs = "--everywhere needs --ignores, --increasing or --decreasing"
            return needs if self.everywhere else None
        flag = f"--{min(self.named())}"
        if self.method == "smooth":
            return f"{flag} does not go with --method smooth"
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

    def _bad_sampling(self) -> str | None:
        for flag, value, methods in (
            ("--confidence", self.confidence, ("sample", "smooth")),
            ("--accept-likely", self.accept_likely or None, ("sample", "smooth")),
            ("--share", self.share, ("sample",)),
            ("--sigma", self.sigma, ("smooth",)),
            ("--denoiser", self.denoiser, ("smooth",)),
            ("--max-queries", self.max_queries, ("fuzz", "sample", "smooth")),
        ):
            if value is not None and self.method not in methods:
                return f"{flag} applies to --method {' or '.join(methods)} only"
        if self.confidence is not None and not 0.5 <= self.confidence < 1:
            return f"--confidence is from 0.5 to below 1, such as 0.999, not {self.confidence:g}"
        if self.share is not None and not 0 < self.share < 1:
            return f"--share is above 0 and below 1, and 1% is 0.01, not {self.share:g}"
        others: dict[str, Any] = {"--everywhere": self.everywhere} if self.samples else {}
        if self.method == "smooth":
            others |= {"--change": self.change, "--clip": self.clip, "region=": self.region}
            others |= {f"--norm {self.norm}": self.norm != "l2"}
        if self.natural_changes():
            others |= {"--eps": self.eps, "--clip": self.clip, "--norm": self.norm != "linf"}
        if given := [flag for flag, value in others.items() if value]:
            what = "natural changes" if self.natural_changes() else f"--method {self.method}"
            return f"{given[0]} does not go with {what}"
        return None

    def _bad_combination(self) -> str | None:
        given = {"--features": self.features, "--change": self.change, "region=": self.region}
        regions = [flag for flag, value in given.items() if value is not None]
        norm = self.norm if self.region is None else self.region.norm
        needs_eps = not regions or norm != "linf" if self.region is None else self.region.uses_eps
        needs_eps &= self.method != "smooth" and not self.natural_changes()
        if self.eps is None and needs_eps and not self.named():
            others = "" if regions else ", or --features or --change"
            return f"--eps is needed, such as --eps 0.1 or --eps 2/255{others}"
        if self.timeout is not None and self.method != "complete" and not self.everywhere:
            return "--timeout applies to --method complete only, or to --everywhere"
        if len(regions) > 1:
            return f"{' and '.join(regions)} each make the region; give one"
        if self.region is not None and (self.norm != "linf" or self.clip is not None):
            return "a region of your own has its own norm and limits, so leave those options out"
        if self.mask and (self.asked() is not None or self.increasing or self.decreasing):
            return (
                "--outputs mask asks that each pixel keeps its label, so it takes no other property"
            )
        if self.property is not None and self.tolerance is not None:
            return "--tolerance is a property, so it does not go with one of your own"
        if norm != "linf" and self.method == "complete":
            return f"--method complete splits boxes; for --norm {norm}, the strongest is tight"
        return None
