"""What a command prints: the answer and a few figures, and with `--verbose` the rest."""

from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

if TYPE_CHECKING:
    from .._results import Outcome

#: The keys of each command's summary that follow its headline, where the summary has them.
_FIGURES = {
    "certify": ("correct", "verified", "falsified", "unknown", "furthest_move"),
    "fuzz": ("found", "passed", "median_queries", "median_l0", "mean_l2"),
    "harden": ("accuracy_before", "accuracy_after"),
    "boundary": ("escape_ratio", "label_coverage", "distinct_images"),
    "replay": ("reproduced", "passed", "regressed"),
    "convert": ("parameters", "fidelity"),
    "train classifier": ("loss",),
    "selfcheck": (
        *("float32_product_gflops", "int8_product_gops", "hdc_encodings_per_second"),
        *("fuzzed_inputs_per_second", "deepz_images_per_second", "generated_images_per_second"),
    ),
}
_TIMES = ("seconds", "compile_seconds")


def _note(context: typer.Context, given: bool) -> None:
    context.meta["verbose"] = given


def _flags(
    verbose: Annotated[
        bool,
        typer.Option(
            "--verbose",
            callback=_note,
            expose_value=False,
            help="Print every figure, and the rules by which the files were read.",
        ),
    ] = False,
) -> None:
    pass


class Command(TyperCommand):
    """A command that also takes `--verbose`, which is no setting of its run."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        shared = typer.Typer(add_completion=False)
        shared.command()(_flags)
        self.params += typer.main.get_command(shared).params


def answer(outcome: "Outcome", command: str, *, verbose: bool) -> str:
    """The headline, and the lines that follow it."""
    from .._results.outcome import plain, show

    figures = {k: v for k, v in plain(outcome.summary).items() if not isinstance(v, list | dict)}
    if verbose:
        figures |= {f"rule for {k}": rule for k, rule in outcome.summary.get("rules", {}).items()}
    else:
        # The demo's parts run side by side, so its times add up to more than it takes.
        keys = () if command == "demo" else (*_FIGURES.get(command, ()), *_TIMES)
        figures = {key: figures[key] for key in keys if figures.get(key) is not None}
    return "\n".join([outcome.headline, *(f"  {k}: {show(v)}" for k, v in figures.items())])
