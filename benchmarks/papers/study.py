"""What the three benchmarks share: their command line, their folder and their tables."""

import argparse
import dataclasses
import textwrap
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from PIL import Image

SHARED = Path(__file__).resolve().parents[3] / "shared"
NETS = SHARED / "verification" / "nets"

Arrays = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Study:
    """A run's folder, and whether it has the paper's sizes."""

    folder: Path
    is_full: bool

    def size(self, quick: int, full: int) -> int:
        """How many images, candidates or queries to take."""
        return full if self.is_full else quick

    def kept(self, name: str, measure: Callable[[], Mapping[str, Any]]) -> Arrays:
        """The arrays of a measurement, with its `cpu_seconds`. It runs unless they are stored."""
        path = self.folder / f"{name}.npz"
        if not path.exists():
            start = time.process_time()
            arrays = {key: np.asarray(x) for key, x in measure().items() if x is not None}
            np.savez(path, **{"cpu_seconds": time.process_time() - start} | arrays)
        return dict(np.load(path))

    def save_sheet(self, name: str, rows: np.ndarray, *, group: int = 1) -> None:
        """A PNG of images in [0, 1], `[rows, columns, H, W, C]`, with a gap after each `group`."""
        strips = np.pad(rows, ((0, 0), (0, 0), (0, 0), (0, 1), (0, 0)), constant_values=1)
        blocks = [np.vstack([*map(np.hstack, block)]) for block in _chunks(strips, group)]
        gap = ((0, 1 if group == 1 else 4), (0, 0), (0, 0))
        sheet = np.vstack([np.pad(block, gap, constant_values=1) for block in blocks])
        pixels = np.rint(255 * sheet).astype(np.uint8).repeat(3, 0).repeat(3, 1)
        Image.fromarray(pixels.squeeze()).save(self.folder / f"{name}.png")


def _chunks(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def timed(function: Callable[..., Any], batches: Sequence[tuple[Any, ...]]) -> tuple[Any, float]:
    """A function's results on batches of one shape, joined, and its CPU seconds once compiled."""
    compiled = jax.jit(function).lower(*batches[0]).compile()
    start = time.process_time()
    results = [jax.device_get(compiled(*batch)) for batch in batches]
    seconds = time.process_time() - start
    return jax.tree.map(lambda *parts: np.concatenate(parts), *results), seconds


def table(title: str, header: Sequence[Any], rows: Iterable[Sequence[Any]], why: str = "") -> None:
    """Print a table in Markdown, and why it differs from the paper's."""
    print(f"\n## {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(_cell, row)), "|", flush=True)
    if why:
        print("\n" + textwrap.fill(" ".join(why.split()), 100), flush=True)


def _cell(value: Any) -> str:
    return f"{value:.2g}" if isinstance(value, float | np.floating) else str(value)


def run(description: str | None, parts: Mapping[str, Callable[[Study], None]]) -> None:
    """Run the parts that the command line names, or else all."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--full", action="store_true", help="the paper's sizes, which take hours")
    args = parser.parse_args()
    if unknown := set(args.parts) - parts.keys():
        parser.error(f"{min(unknown)} is none of {', '.join(parts)}")
    args.folder.mkdir(parents=True, exist_ok=True)
    for name in args.parts or parts:
        parts[name](Study(args.folder, args.full))
