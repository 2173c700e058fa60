"""What `brink certify` found, as a summary, rows and report sections."""

import dataclasses

import numpy as np

from .._data import Dataset
from .._results import COLOURS, Gallery, Histogram, Outcome, Section, Table, Tile, sweep_plot

_TILES = 24


@dataclasses.dataclass(frozen=True)
class Verdicts:
    """The state of each input at each eps. Two-dimensional arrays are `[inputs, len(eps)]`.

    Attributes:
        eps: In rising order.
        labels: The label that each input should keep.
        predicted: The model's.
        margin: The proved lower bound; -inf where there is none.
        overflow: Where the model may overflow.
        broken: The inputs that have a counterexample. The rest have a row for each of these.
        broken_level: The index of the smallest eps at which it was found.
        counterexamples: As the model takes them.
        labels_after: The model's label for each.
    """

    eps: np.ndarray
    labels: np.ndarray
    predicted: np.ndarray
    margin: np.ndarray
    overflow: np.ndarray
    broken: np.ndarray
    broken_level: np.ndarray
    counterexamples: np.ndarray
    labels_after: np.ndarray

    @classmethod
    def untried(cls, eps: np.ndarray, labels: np.ndarray, predicted: np.ndarray) -> "Verdicts":
        """Before any proof or attack."""
        shape, none = (len(labels), len(eps)), np.zeros(0, np.int32)
        margin = np.full(shape, -np.inf, np.float32)
        nothing = np.zeros(0, np.float32)
        return cls(eps, labels, predicted, margin, np.zeros(shape, bool), none, none, nothing, none)

    @property
    def correct(self) -> np.ndarray:
        """Which inputs the model gives their label."""
        return (self.predicted == self.labels) & (self.predicted >= 0)

    @property
    def verified(self) -> np.ndarray:
        """Where the label is proved to stay."""
        return self.margin > 0

    @property
    def falsified(self) -> np.ndarray:
        """Where a counterexample lies within eps."""
        falsified = np.zeros(self.margin.shape, bool)
        falsified[self.broken] = np.arange(len(self.eps)) >= self.broken_level[:, None]
        if (falsified & self.verified).any():
            raise AssertionError("an input is both verified and falsified")
        return falsified

    @property
    def unknown(self) -> np.ndarray:
        """Where an input that the model gets right is neither."""
        return self.correct[:, None] & ~self.verified & ~self.falsified

    def with_margins(self, margin: np.ndarray) -> "Verdicts":
        """The better of these and the known ones. A region's bound holds in each smaller one."""
        margin = np.maximum(self.margin, margin)[:, ::-1]
        return dataclasses.replace(self, margin=np.maximum.accumulate(margin, axis=1)[:, ::-1])

    def with_counterexamples(
        self, index: np.ndarray, level: np.ndarray, points: np.ndarray, labels: np.ndarray
    ) -> "Verdicts":
        """Keeps each input's counterexample at its smallest eps, which serves the larger too."""
        known = self.counterexamples.reshape(len(self.broken), *points.shape[1:])
        index, level, points, labels = map(
            np.concatenate,
            [
                (self.broken, index),
                (self.broken_level, level),
                (known, points),
                (self.labels_after, labels),
            ],
        )
        order = np.lexsort((level, index))
        rows = order[np.unique(index[order], return_index=True)[1]]
        return dataclasses.replace(
            self,
            broken=index[rows],
            broken_level=level[rows],
            counterexamples=points[rows],
            labels_after=labels[rows],
        )


def describe(verdicts: Verdicts, data: Dataset) -> Outcome:
    """The figures at the top are for the largest eps, and a sweep has them for each."""
    verified, falsified, correct = verdicts.verified, verdicts.falsified, verdicts.correct
    states = {"verified": verified, "falsified": falsified, "unknown": verdicts.unknown}
    sweep = [
        {"eps": float(eps)} | {name: int(state[:, level].sum()) for name, state in states.items()}
        for level, eps in enumerate(verdicts.eps)
    ]
    last, total = sweep[-1], len(data)
    headline = (
        f"At eps {last['eps']:.4g}, {last['verified']:,} of {total:,} inputs are verified, "
        f"{last['falsified']:,} falsified and {last['unknown']:,} unknown; "
        f"the model misclassifies {total - correct.sum():,}."
    )
    words = np.select(list(states.values()), list(states), "misclassified")
    columns = {"index": np.arange(total)} | ({} if data.names is None else {"name": data.names})
    columns |= {"label": verdicts.labels, "predicted": verdicts.predicted}
    columns |= {"verdict": words[:, -1], "margin": verdicts.margin[:, -1]}
    arrays = {
        "verified": verified[:, -1],
        "margin": verdicts.margin[:, -1],
        "falsified": falsified[:, -1],
        "eps": verdicts.eps,
        "sweep_verified": verified,
        "sweep_margin": verdicts.margin,
        "sweep_falsified": falsified,
        "counterexample": verdicts.counterexamples.reshape(len(verdicts.broken), *data.x.shape[1:]),
        "counterexample_index": verdicts.broken,
        "counterexample_eps": verdicts.eps[verdicts.broken_level],
        "counterexample_label": verdicts.labels_after,
    }
    sections: list[Section] = []
    if len(sweep) > 1:
        columns |= {
            f"verdict_at_{eps!r}": words[:, i] for i, eps in enumerate(verdicts.eps.tolist())
        }
        table = Table("Each eps", list(last), [list(row.values()) for row in sweep])
        counts = {name: state.sum(0) for name, state in states.items()}
        sections += [sweep_plot(verdicts.eps, **counts, total=total), table]
    if np.isfinite(verdicts.margin[:, -1]).any():
        sections.append(_margin_plot(verdicts.margin[:, -1], states))
    if data.x.ndim == 4:
        sections += [gallery for gallery in _galleries(verdicts, data) if gallery.tiles]
    summary = {"total": total, "correct": int(correct.sum()), **last, "sweep": sweep}
    return Outcome(headline, summary, columns, arrays, sections)


def _margin_plot(margin: np.ndarray, states: dict[str, np.ndarray]) -> Histogram:
    finite = np.isfinite(margin)
    # Loose bounds have a long tail, which would squeeze all the others into one bar.
    spread = max(float(margin[finite].max()), float(np.median(np.abs(margin[finite]))), 1e-6)
    shown = np.maximum(margin, -3 * spread)
    width = (max(shown[finite].max(), 0) - min(shown[finite].min(), 0)) / 30 or 1
    ends = np.floor(shown[finite].min() / width), np.floor(shown[finite].max() / width) + 2
    edges = np.arange(*ends) * width
    counts = {
        name: np.histogram(shown[state[:, -1] & finite].clip(edges[0], edges[-1]), edges)[
            0
        ].tolist()
        for name, state in states.items()
    }
    note = "A lower bound on the label's logit less any other, anywhere in the region."
    if (shown > margin)[finite].any():
        note += " The first bar also holds those further left."
    return Histogram("Margins", edges.tolist(), counts, COLOURS, "proved margin", "inputs", note)


def _galleries(verdicts: Verdicts, data: Dataset) -> list[Gallery]:
    def name(label: int) -> str:
        return str(label) if data.classes is None else data.classes[label]

    def which(index: int) -> str:
        return f"#{index}" if data.names is None else data.names[index]

    broken = [
        Tile(
            (data.x[index], verdicts.counterexamples[row]),
            f"{which(index)}: {name(verdicts.labels[index])} → {name(verdicts.labels_after[row])}"
            f" at eps {verdicts.eps[verdicts.broken_level[row]]:.4g}",
        )
        for row, index in enumerate(verdicts.broken[:_TILES])
    ]
    margin = verdicts.margin[:, -1]
    proved = [
        Tile((data.x[i],), f"{which(i)}: {name(verdicts.labels[i])}, margin {margin[i]:.3g}")
        for i in np.argsort(margin)[np.sort(margin) > 0][:_TILES]
    ]
    return [
        Gallery("Counterexamples", broken, "An input, and one within eps that gets another label."),
        Gallery("Verified", proved, "The inputs with the smallest proved margins."),
    ]
