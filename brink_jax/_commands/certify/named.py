"""The columns that --ignores, --increasing and --decreasing name, as a region and a property."""

import dataclasses

import numpy as np

import spec_jax

from ..._base.blame import listed
from ..._base.errors import InputError
from ..._formats.data import Dataset
from ..._formats.data.dataset import Schema
from ..._formats.data.feature_file import GivenFeatures, feature_names, read_feature_file
from ..._models.classifier import Classifier
from ..columns import Columns, read_columns, some
from .request import Request

#: So few whole numbers, with gaps between them, are taken as the codes of a category.
_FEW_VALUES = 12


@dataclasses.dataclass(frozen=True, eq=False)
class Named:
    """Each array has an entry for each feature.

    Attributes:
        is_named: Which may change.
        directions: 1 where a feature may only rise, -1 where it may only fall, and otherwise 0.
        monotone: The property, unless it is that the label stays.
        columns: The ranges and kinds of those that are named.
        domain: For --everywhere.
        claim: What is asked, in words.
    """

    is_named: np.ndarray
    directions: np.ndarray
    monotone: spec_jax.Monotone | None
    columns: Columns
    domain: spec_jax.Domain | None
    claim: str
    rules: dict[str, str]

    @property
    def region(self) -> spec_jax.Rows:
        rows = self.columns.region("linf")
        if self.monotone is None:
            return rows
        return spec_jax.Onward(**vars(rows), directions=self.directions[rows.moving])


def read_named(request: Request, model: Classifier, data: Dataset, source: object) -> Named:
    """`data` is all of it, with its columns in the model's order."""
    if data.x.ndim != 2 or data.is_image:
        raise InputError(f"{source}: it is no table, so it has no columns to ask about")
    names = np.array([name.strip() for name in feature_names(data)])
    asked = {flag: np.isin(names, given) for flag, given in request.named().items()}
    for flag, given in request.named().items():
        if unknown := [name for name in given if np.sum(names == name) != 1]:
            raise InputError(
                f"--{flag} {unknown[0]}: that is not one feature of {source} ({listed(names)})"
            )
    is_named = np.any(list(asked.values()), axis=0)
    up, down = (asked.get(flag, np.zeros_like(is_named)) for flag in ("increasing", "decreasing"))
    monotone, claim = None, f"the decision ignores {some(names[is_named])}"
    if not request.ignores:
        monotone = spec_jax.Monotone(1 if up.any() else -1)
        score = "the output" if model.outputs == "values" else "the score of class 1"
        ways = {"falls": up, "rises": down}
        parts = (f"never {way} with more {some(names[of])}" for way, of in ways.items() if of.any())
        claim = f"{score} {' and '.join(parts)}"
    _check_model(model, request)

    schema = model.notes.schema
    table = _completed(request, data, schema, names, is_named)
    wanted = {name: table[name] for name in names[is_named].tolist()}
    columns = read_columns(GivenFeatures(wanted, f"--{min(asked)}"), data, None, schema=schema)
    rules, domain = {"features": f"{columns.rule}; {_ranges(wanted)}".removesuffix("; ")}, None
    if request.everywhere:
        every = read_columns(GivenFeatures(table, "--everywhere"), data, None, schema=schema)
        # A category with one value is among no categories, and has no range.
        first = spec_jax.without_missing(data.x)[0]
        low, high = (np.where(np.isinf(end), first, end) for end in (every.low, every.high))
        domain = spec_jax.Domain.of(low, high, every.kinds == "whole", every.categories)
        rules["domain"] = f"{every.rule}; {_ranges(table)}".removesuffix("; ")
    # With both flags, a move toward a higher score raises the ones and lowers the others.
    directions = up.astype(int) + down * (-1 if up.any() else 1)
    return Named(is_named, directions, monotone, columns, domain, claim, rules)


def _check_model(model: Classifier, request: Request) -> None:
    source, count = model.notes.source, model.n_classes
    if not request.ignores and (
        model.outputs == "tags" or count != 2 - (model.outputs == "values")
    ):
        raise InputError(
            f"{source}: it has {count} outputs, and --increasing and --decreasing need one score: "
            "that of a classifier of two classes, or a regressor's one output"
        )
    if request.everywhere and model.is_black_box:
        raise InputError(f"{source}: it is a black box, so --everywhere can prove nothing about it")
    if request.everywhere and request.ignores and model.outputs in ("tags", "values"):
        raise InputError(
            f"{source}: --ignores with --everywhere needs a model that gives one label"
        )


def _completed(
    request: Request, data: Dataset, schema: Schema | None, names: np.ndarray, is_named: np.ndarray
) -> dict[str, dict[str, object]]:
    """Each feature's kind and range: those of --features, or else what the data shows."""
    low, high = np.full((2, len(names)), np.nan)
    kinds: list[str | None] = [None] * len(names)
    if request.features is not None:
        given = read_feature_file(request.features, data)
        low, high, kinds = given.low, given.high, given.kinds
    for i in {*data.texts, *(np.flatnonzero(schema.is_category) if schema else ())}:
        kinds[i] = kinds[i] or "category"
    rows = spec_jax.without_missing(data.x)
    may_be_one_hot = np.array([kind in (None, "category") for kind in kinds])
    may_be_one_hot[list(data.texts)] = False
    for group in spec_jax.one_hot_groups(rows, may_be_one_hot):
        if is_named[group].any() and not (is_named[group].all() and request.ignores):
            raise InputError(
                f"{some(names[group])} are one one-hot group, which only --ignores can change, and "
                "only as a whole. If they are not, give them the kind whole in --features."
            )
    table: dict[str, dict[str, object]] = {}
    for i, name in enumerate(names.tolist()):
        values, is_ordered = np.unique(rows[:, i]), is_named[i] and not request.ignores
        has_range = not np.isnan(low[i] + high[i])
        kind = kinds[i] or _kind_of(values, may_be_category=not (is_ordered or has_range))
        if kind == "category" and is_ordered:
            raise InputError(f"{name} is a category, so it has no order in which to rise")
        ends = low[i], high[i]
        if kind != "category":
            ends = np.where(np.isnan(ends), values[[0, -1]], ends)  # type: ignore[assignment]
        is_lone = len(data.texts.get(i, values)) == 1 and np.isnan(ends).any()
        if is_named[i] and (ends[0] == ends[1] or is_lone):
            raise InputError(f"{name} has only one value; give its low and high in --features")
        table[name] = {"kind": kind, "low": ends[0], "high": ends[1]}
    return table


def _kind_of(values: np.ndarray, *, may_be_category: bool) -> str:
    if (values % 1 > 0).any():
        return "real"
    has_codes = len(values) <= _FEW_VALUES and (np.diff(values) > 1).any()
    return "category" if may_be_category and (has_codes or values.tolist() == [0, 1]) else "whole"


def _ranges(table: dict[str, dict[str, object]]) -> str:
    plain = ((name, row) for name, row in table.items() if row["kind"] != "category")
    return ", ".join(f"{name} from {row['low']:.9g} to {row['high']:.9g}" for name, row in plain)
