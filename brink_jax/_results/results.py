"""What a command returns to Python."""

import contextlib
import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.escapes import printable
from .destination import Destination
from .folder import summary_of, write_folder
from .outcome import Outcome, plain
from .report import render

if TYPE_CHECKING:
    import pandas

    from .provenance import Provenance

_FAULTS_SHOWN = 5


class Results:
    """What `certify`, `verify`, `fuzz`, `boundary`, `compare` and `replay` return.

    A notebook shows it as its report, and `repr` gives the answer and what failed.

    Attributes:
        headline: The answer, in a sentence or a few.
        summary: A dictionary, as in summary.json.
        arrays: NumPy arrays by name, as in arrays.npz.
        folder: Where the call wrote them, or None.

    Example:
        >>> results = brink_jax.certify("model.onnx", "test.npz", eps=0.01, fail_under=0.9)
        >>> results.table.verdict.value_counts()
        >>> results.save("proofs")
        >>> assert results.passed, results
    """

    def __init__(self, outcome: Outcome, run: "Provenance", folder: Path | None) -> None:
        self._outcome, self._run, self.folder = outcome, run, folder
        self.headline = printable(outcome.headline)
        self.summary: dict[str, Any] = summary_of(outcome, run.name, run.record)
        self.arrays: Mapping[str, np.ndarray] = {
            name: np.asarray(array) for name, array in outcome.arrays.items()
        }

    @functools.cached_property
    def table(self) -> "pandas.DataFrame":
        """A row for each input, as in results.csv."""
        import pandas

        return pandas.DataFrame(plain(self._outcome.columns))

    @property
    def passed(self) -> bool:
        """Whether the model did what was asked.

        With `fail_under`, that share of the inputs has to pass, and without it all of them. For
        `compare` there must be no regression, and for `verify` every verdict must be unsat.
        """
        return not (self._outcome.gate.missed or self._faults)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Writes the result folder that the command would, and returns its path.

        Args:
            folder: A new or empty folder.
            overwrite: Whether to replace the results in any other.
        """
        folder = Path(folder)
        with contextlib.closing(Destination(folder, self._run, overwrite=overwrite)) as place:
            write_folder(folder, self._outcome, self._run.name, self._run.record)
            place.finish()
        return folder

    def __repr__(self) -> str:
        lines = [self.headline, *(f"warning: {text}" for text in self._outcome.warnings)]
        lines += [f"failed: {fault}" for fault in self._faults[:_FAULTS_SHOWN]]
        if (more := len(self._faults) - _FAULTS_SHOWN) > 0:
            lines.append(f"and {more:,} more")
        return printable("\n".join(lines))

    def _repr_html_(self) -> str:
        return render(self._outcome, self._run.name, self._run.record, is_page=False)

    @property
    def _faults(self) -> list[str]:
        cases = self._outcome.gate.cases
        return [
            f"{case.name}: {case.fault}" for case in cases if case.fault and not case.is_tolerated
        ]
