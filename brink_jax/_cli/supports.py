"""`brink supports`, by which VNN-LIB 2.0 asks a solver what it can do."""

from typing import Annotated, Any

import typer

from .._base.errors import InputError


def _flag(text: str, *names: str) -> Any:
    return typer.Option(*(f"--{name}" for name in names), help=text)


def command(
    opsets: Annotated[bool, _flag("The oldest and newest opset.", "onnx-opset-versions")] = False,
    types: Annotated[bool, _flag("The types of tensors.", "onnx-element-types")] = False,
    operators: Annotated[bool, _flag("The operators that are bounded.", "onnx-operators")] = False,
    versions: Annotated[bool, _flag("The oldest and newest version.", "vnnlib-versions")] = False,
    hidden: Annotated[bool, _flag("On hidden nodes.", "hidden-node-theories")] = False,
    ends: Annotated[
        bool,
        # The standard spells it both ways.
        _flag(
            "On several inputs or outputs.",
            "multiple-input-output-theories",
            "multiple-inputs-output-theories",
        ),
    ] = False,
    networks: Annotated[bool, _flag("On several networks.", "multiple-network-theories")] = False,
    comparisons: Annotated[
        bool, _flag("On comparing inputs with outputs.", "multiple-node-comparison-theories")
    ] = False,
    arithmetic: Annotated[bool, _flag("On arithmetic.", "arithmetic-complexity-theories")] = False,
    disjunctions: Annotated[
        bool, _flag("Whether an or is not just multiplied out.", "optimised-disjunctive-reasoning")
    ] = False,
    serialise: Annotated[
        bool, _flag("Whether witnesses can be saved as tensors.", "serialise-assignments")
    ] = False,
) -> None:
    """Print one capability of `brink verify`, as the VNN-LIB 2.0 standard asks."""
    from .._formats.onnx.nodes import NEWEST_OPSET, OLDEST_OPSET
    from .._formats.onnx.operators import OPERATORS
    from .._formats.vnnlib.query import VERSIONS

    answers = [
        answer
        for asked, answer in (
            (opsets, (str(OLDEST_OPSET), str(_newest_opset(NEWEST_OPSET)))),
            (types, ("float32", "real")),
            (operators, sorted([*OPERATORS, "If"])),
            (versions, VERSIONS),
            (hidden, ("NH",)),
            (ends, ("SIO", "MIO")),
            (networks, ("SNET", "MENET", "MINET", "MNET")),
            (comparisons, ("SNC", "MNC")),
            (arithmetic, ("BND", "OUTC", "LIN")),
            (disjunctions, ("false",)),
            (serialise, ("true",)),
        )
        if asked
    ]
    if len(answers) != 1:
        raise InputError("supports takes one capability; brink supports --help lists them")
    print(*answers[0], sep="\n")


def _newest_opset(imported: int) -> int:
    import onnx

    return min(imported, onnx.defs.onnx_opset_version())
