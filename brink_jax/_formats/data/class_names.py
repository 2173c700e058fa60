"""A file of class names, in the order of a model's outputs."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..._base.blame import blame
from ..._base.errors import InputError
from ..._base.text import read_lines

#: ImageNet's lists put a WordNet identifier before the names, and its folders have it alone.
_SYNSET = re.compile(r"(n\d{8})[\s,:]+(.+)")


def read_class_names(path: Path) -> tuple[list[str], dict[str, str]]:
    """The names, and the name for each other way in which a label may spell it.

    Names that several classes share get the class's number, so that no label picks one by chance.
    """
    with blame(path, json.JSONDecodeError, RecursionError):
        text = "\n".join(read_lines(path)).strip()
        lines = _listed(json.loads(text)) if text.startswith(("[", "{")) else text.split("\n")
        if "" in (lines := [line.strip() for line in lines]):
            raise InputError(f"class {lines.index('')} has no name. Give one name on each line.")
    spellings = [_spellings(line) for line in lines]
    counts = Counter(spelling for each in spellings for spelling in set(each))
    names = [
        f"{each[0]} ({i})" if counts[each[0]] > 1 else each[0] for i, each in enumerate(spellings)
    ]
    pairs = zip(names, spellings, strict=True)
    return names, {other: name for name, each in pairs for other in each if counts[other] == 1}


def places_of(names: Sequence[str]) -> dict[str, int]:
    """The place of each name, and of each casefolded spelling, that only one class has."""
    loose = [{s.casefold() for t in _spellings(name) for s in _spellings(t)} for name in names]
    places: dict[str, int] = {}
    for spellings in (loose, [{name} for name in names]):
        counts = Counter(spelling for each in spellings for spelling in each)
        places |= {s: i for i, each in enumerate(spellings) for s in each if counts[s] == 1}
    return places


def _spellings(line: str) -> list[str]:
    """The name to show, and the others."""
    if synset := _SYNSET.fullmatch(line):
        first = synset[2].split(",")[0].strip()
        return [first, first.replace(" ", "_"), synset[1], synset[2], line]
    return [line, line.replace(" ", "_"), line.split(",")[0].strip()]


def _listed(entries: Any) -> list[str]:
    """The names in a JSON list, or in an object by number, as Keras and Hugging Face have them."""
    if isinstance(entries, dict):
        entries = entries.get("id2label", entries)
        is_numbered = isinstance(entries, dict) and set(entries) == set(
            map(str, range(len(entries)))
        )
        if not is_numbered:
            raise InputError('its keys must be the classes\' numbers, from "0".')
        entries = [entries[str(i)] for i in range(len(entries))]
    return [" ".join(map(str, e)) if isinstance(e, list) else str(e) for e in entries or [""]]
