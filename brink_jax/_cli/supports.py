"""`brink supports`, by which VNN-LIB 2.0 asks a solver what it can do."""

from collections.abc import Iterable

import click

from .._base.errors import InputError
from .flags import switch

#: The answers that no table of the importer or the parser holds.
_FIXED = {
    "onnx-element-types": "float32 real",
    "hidden-node-theories": "NH",
    # The standard spells it both ways.
    "multiple-input-output-theories": "SIO MIO",
    "multiple-inputs-output-theories": "SIO MIO",
    "multiple-network-theories": "SNET MENET MINET MNET",
    "multiple-node-comparison-theories": "SNC MNC",
    "arithmetic-complexity-theories": "BND OUTC LIN POLY",
    "optimised-disjunctive-reasoning": "false",
    "serialise-assignments": "true",
}
_FLAGS = ("onnx-opset-versions", "onnx-operators", "vnnlib-versions", *_FIXED)


@click.command("supports", params=list(map(switch, _FLAGS)))
def command(**given: bool) -> None:
    """Print one capability of `brink verify`, as the VNN-LIB 2.0 standard asks."""
    import onnx

    from .._formats.onnx.nodes import NEWEST_OPSET, OLDEST_OPSET
    from .._formats.onnx.operators import OPERATORS
    from .._formats.vnnlib.query import VERSIONS

    answers: dict[str, Iterable[object]] = {
        "onnx-opset-versions": (OLDEST_OPSET, min(NEWEST_OPSET, onnx.defs.onnx_opset_version())),
        "onnx-operators": sorted([*OPERATORS, "If"]),
        "vnnlib-versions": VERSIONS,
        **{flag: words.split() for flag, words in _FIXED.items()},
    }
    asked = [name.replace("_", "-") for name in given if given[name]]
    if len(asked) != 1:
        raise InputError("supports takes one capability; brink supports --help lists them")
    print(*answers[asked[0]], sep="\n")
