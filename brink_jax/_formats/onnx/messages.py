"""Searches the nested messages of an ONNX file."""

from collections.abc import Iterator
from typing import Any

import onnx
from google.protobuf.message import Message  # type: ignore[import-untyped]


def find_all(message: Message, kind: type[Message]) -> Iterator[Any]:
    """Every message of one kind, wherever it nests: in subgraphs, attributes and functions too."""
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if isinstance(value, Message) else value:
                if isinstance(child, kind):
                    yield child
                if not isinstance(child, onnx.TensorProto | onnx.ValueInfoProto):
                    yield from find_all(child, kind)
