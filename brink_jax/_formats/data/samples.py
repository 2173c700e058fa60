"""A table's rows as inputs and labels: rows of numbers, or texts."""

import unicodedata

import numpy as np

from ..._base.blame import listed
from ..._base.errors import InputError
from ..._base.limits import MAX_BYTES
from .cells import key_of
from .column_kinds import Column, named_as
from .columns import Roles, number_roles, text_roles
from .dataset import Options, Stored
from .for_model import coded
from .labels import check_spelling
from .table import Table

_TOTALS = {"total", "totals", "grandtotal", "sum"}


def read_samples(table: Table, picked: str | None, options: Options) -> Stored:
    """`picked` names the input columns, between commas."""
    header = table.header or [""] * len(table.sample[0])
    samples = zip(*table.sample, strict=False)
    columns = [Column(i, header[i], cells) for i, cells in enumerate(samples)]
    if roles := text_roles(columns, picked, options):
        cells = dict(enumerate(table.texts()))
        texts = cells[roles.inputs[0].place]
        if empty := [row for row, text in enumerate(texts) if not text.strip()]:
            raise InputError(f"{table.place(empty[0])} has no text.")
        stored = Stored(text_array(texts), settled=True)
    else:
        roles = number_roles(columns, picked, options)
        stored, cells = _read_numbers(table, roles, options)

    stored.rules["table"] = f"{table.form}, inputs in the order ({listed(roles.inputs)})"
    if roles.left_out:
        stored.rules["left_out"] = ", ".join(roles.left_out)
    if roles.file_name is not None and roles.file_name.place in cells:
        stored.names = tuple(cell.strip() for cell in cells[roles.file_name.place])
    if roles.label is not None:
        labels = [cell.strip() for cell in cells[roles.label.place]]
        if options.classes is None and not options.regression:
            check_spelling(labels, table.place)
        stored.y, stored.rules["labels"] = np.array(labels, object), f"from {roles.label}"
    return stored


def text_array(texts: list[str]) -> np.ndarray:
    """The texts with their accents composed. Each takes the room of the longest."""
    if 4 * len(texts) * (longest := max(map(len, texts), default=0)) > MAX_BYTES:
        raise InputError(f"its texts, of up to {longest:,} characters, would take too much memory.")
    return np.array([unicodedata.normalize("NFC", text) for text in texts])


def _read_numbers(
    table: Table, roles: Roles, options: Options
) -> tuple[Stored, dict[int, list[str]]]:
    """The inputs, and the cells of each other column."""
    features = tuple(column.heading for column in roles.inputs) if table.header else None
    hint = "To leave a column out, name the others, as FILE:A,B,C." if features else ""
    places, schema = [column.place for column in roles.inputs], options.schema
    known = schema.texts if schema else {}
    if schema and known and len(places) != len(schema.is_whole):
        raise InputError(
            f"it has {len(places)} columns of inputs ({listed(roles.inputs)}), but the model takes "
            f"{len(schema.is_whole)}. {hint}".strip()
        )
    numeric = [place for i, place in enumerate(places) if i not in known]
    x, cells = table.read(numeric, hint, options.takes_missing)
    texts = {}
    for i in sorted(known):
        codes, texts[i] = coded(cells[places[i]], known[i])
        x = np.insert(x, i, codes, axis=1)
    for cell in set(cells.get(0, ())).difference(options.classes or (), *known.values()):
        if key_of(cell) in _TOTALS and cells[0].count(cell) == 1:
            place = table.place(cells[0].index(cell))
            raise InputError(f"{place} is a row of totals, and not a sample. Remove it.")
    kind = named_as(features) if features else None
    return Stored(x, features=features, named_as=kind, texts=texts), cells
