"""An answer in the form of the query's version."""

from collections.abc import Iterator
from typing import Any

from spec_jax.formulas import Query, Tensor, Witness


def format_answer(query: Query, verdict: str, witness: Witness | None) -> str:
    """The verdict and the witness, in VNN-COMP's form for 1.0 and in the standard's for 2.0."""
    lines = ["timed-out" if verdict == "timeout" and query.versioned else verdict]
    if witness is not None and not query.versioned:
        pairs = [
            f"({letter}_{i} {value})"
            for letter, values in zip("XY", witness, strict=True)
            for i, value in enumerate(values)
        ]
        lines.append("(" + "\n ".join(pairs) + ")")
    elif witness is not None:
        for (name, kind, shape), values in _by_tensor(query, *witness):
            lines += [f"{name} {kind} [{','.join(map(str, shape))}]", *values]
    return "\n".join(lines)


def serialise(query: Query, witness: Witness) -> dict[str, bytes]:
    """Each variable's name, and its values as an ONNX TensorProto."""
    from onnx.numpy_helper import from_array

    return {
        name: from_array(array.reshape(shape), name).SerializeToString()
        for (name, _, shape), array in _by_tensor(query, *witness.arrays())
    }


def _by_tensor(query: Query, x: Any, y: Any) -> Iterator[tuple[Tensor, Any]]:
    """Each tensor with its values, in the order of their declarations."""
    for network in query.networks:
        for tensor in network.inputs:
            yield tensor, x[: tensor.size]
            x = x[tensor.size :]
        for tensor in network.outputs:
            yield tensor, y[: tensor.size]
            y = y[tensor.size :]
