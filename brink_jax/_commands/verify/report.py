"""What `brink verify` decided, as a summary, rows and report sections."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._results import COLOURS, Axis, Chart, Outcome, Section, Table
from ..._results.charts import decades, share_within
from .work import Answer

_VERDICTS = ("unsat", "sat", "unknown", "timeout", "error")
_MEANING = {
    "unsat": "The property holds: no input reaches the unsafe set (unsat).",
    "sat": "The property fails: a witness reaches the unsafe set (sat).",
    "unknown": "The property is neither proved nor refuted (unknown).",
    "timeout": "The time ran out before the property was decided (timeout).",
}


def describe(answers: Sequence[Answer]) -> Outcome:
    """The outcome of a list of instances, which are numbered from 0."""
    counts = {word: sum(a.verdict == word for a in answers) for word in _VERDICTS}
    listed = ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)
    headline = f"{counts['sat'] + counts['unsat']:,} of {len(answers):,} instances are decided: "
    columns: dict[str, Sequence[Any]] = {
        "index": range(len(answers)),
        "onnx": [a.task.files() for a in answers],
        "vnnlib": [str(a.task.query) for a in answers],
    }
    for name in ("verdict", "seconds", "compile_seconds", "subproblems", "error"):
        columns[name] = [getattr(a, name) for a in answers]
    summary = {"total": len(answers), **counts}
    summary |= {name: sum(columns[name]) for name in ("seconds", "compile_seconds")}
    arrays = {"verdict": np.array(columns["verdict"])}
    for i, answer in enumerate(answers):
        if answer.witness is not None:
            arrays[f"input_{i}"], arrays[f"output_{i}"] = answer.witness.arrays()
    rows = [
        (
            i,
            a.task.files(short=True),
            a.task.query.name,
            a.verdict,
            round(a.seconds, 2),
            a.subproblems,
        )
        for i, a in enumerate(answers)
    ]
    header = ("index", "network", "query", "verdict", "seconds", "subproblems")
    note = "unsat: the property holds. sat: it fails, and the witness is in the folder answers."
    sections: list[Section] = [Table("Instances", header, rows, note)]
    if counts["sat"] + counts["unsat"] > 1:
        sections.insert(0, _time_plot(answers))
    return Outcome(
        f"{headline}{listed}.",
        summary,
        {name: list(column) for name, column in columns.items()},
        arrays,
        sections,
        texts={f"answers/instance-{i:05}.txt": a.text + "\n" for i, a in enumerate(answers)},
        warnings=list(dict.fromkeys(filter(None, (a.error or a.warning for a in answers)))),
    )


def describe_one(answer: Answer) -> Outcome:
    """As for a list, with the verdict and the witness in the summary."""
    outcome = describe([answer])
    summary = {"verdict": answer.verdict, **outcome.summary, "subproblems": answer.subproblems}
    if answer.witness is not None:
        summary["witness"] = dict(zip(("input", "output"), answer.witness.arrays(), strict=True))
    return dataclasses.replace(outcome, headline=_MEANING[answer.verdict], summary=summary)


def _time_plot(answers: Sequence[Answer]) -> Chart:
    times = [a.seconds for a in answers if a.verdict in ("sat", "unsat")]
    seconds = decades("seconds for an instance", times, least=0.001)
    steps = share_within(times, len(answers), seconds, COLOURS["verified"])
    return Chart("Decided against time", seconds, Axis("% of instances decided", 0, 100), [steps])
