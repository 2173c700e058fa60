"""What `brink certify` is asked about a network, and which of its flags go together."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..._base.errors import InputError

CHANGES = ("brightness", "contrast")
_METHODS = ("interval", "deepz", "tight", "complete", "attack")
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

    def __post_init__(self) -> None:
        if fault := self._bad_value() or self._bad_combination():
            raise InputError(fault)

    @property
    def summary(self) -> dict[str, Any]:
        """What a summary says of it."""
        given: dict[str, Any] = {"change": self.change, "tolerance": self.tolerance}
        if self.tolerance is not None and len(self.tolerance) == 1:
            given["tolerance"] = self.tolerance[0]
        given = {name: value for name, value in given.items() if value is not None}
        unused = {"eps": None} if self.eps is None else {}
        return unused | {"norm": self.norm, **given, "method": self.method}

    def _bad_value(self) -> str | None:
        if self.method not in _METHODS:
            return f"--method is one of {', '.join(_METHODS)}, not {self.method}"
        if self.norm not in _NORMS:
            return f"--norm is one of {', '.join(_NORMS)}, not {self.norm}"
        if self.timeout is not None and not self.timeout > 0:
            return f"--timeout must be above 0, but is {self.timeout:g}"
        if self.eps is not None and min(self.eps) < 0:
            return f"--eps must not be negative, but is {min(self.eps):g}"
        for tolerance in self.tolerance or ():
            if not _TOLERANCES[0] <= tolerance <= _TOLERANCES[1]:
                return f"--tolerance must be a float32 above 0, but is {tolerance:g}"
        for kind, size in (self.change or {}).items():
            if kind not in CHANGES:
                return f"--change proves {' and '.join(CHANGES)}, not {kind}; brink fuzz has more"
            if not 0 < size <= 1:
                return f"--change {kind}:{size:g}: the size is above 0 and up to 1; 20% is 0.2"
        return None

    def _bad_combination(self) -> str | None:
        given = {"--features": self.features, "--change": self.change}
        boxes = [flag for flag, value in given.items() if value is not None]
        if self.eps is None and not boxes:
            return "--eps is needed, such as --eps 0.1 or --eps 2/255, or --features or --change"
        if self.timeout is not None and self.method != "complete":
            return "--timeout applies to --method complete only"
        if len(boxes) > 1:
            return "--features is for tables and signals, and --change for images; give one"
        if self.norm != "linf" and boxes:
            return f"{boxes[0]} makes a box, so it does not go with --norm {self.norm}"
        if self.norm != "linf" and self.method == "complete":
            return f"--method complete splits boxes; for --norm {self.norm}, the strongest is tight"
        if self.change is not None and self.clip is not None:
            return "--change keeps pixels between black and white, so leave out --clip"
        return None
