"""Readers of what earlier releases stored, each into today's form."""

from collections.abc import Mapping
from typing import Any


def settings_of_run(record: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Of an unfinished run. Release 0.1.0 has each flag as it was typed, or its default then."""
    if "arguments" not in record:
        return record["settings"]
    typed = {word.partition("=")[0] for word in record["arguments"]}
    return {
        name: option.value_of(record["settings"][name])
        if typed & set(option.spelling.split("/"))
        else option.default
        for name, option in options.items()
        if name in record["settings"]
    }
