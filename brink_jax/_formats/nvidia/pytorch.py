"""Generators as the PyTorch repositories store them: modules in a pickle, or state dicts."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..._base.errors import InputError
from .tensors import Storages, is_call, to_array, to_plain
from .unpickle import refuse_foreign
from .weights import Weights, positive, refuse_relatives

#: The largest StyleGAN has about 90 modules, 4 deep, and 300 arrays.
MAX_MODULES, MAX_DEPTH, MAX_ARRAYS = 1_000, 8, 4_000

_MODULE = "_reconstruct_persistent_obj"
_NOT_AVERAGED = "it has no G_ema, so G was read, whose weights are not averaged"
_KEYS = ("G_ema", "g_ema", "state_dict", "G")


def from_snapshot(content: Any, storages: Storages) -> Weights:
    """A generator or its state dict, alone or under its key in a snapshot."""
    key = (
        next((key for key in _KEYS if key in content), None) if isinstance(content, dict) else None
    )
    chosen = content if key is None else content[key]
    refuse_foreign(chosen)
    if is_call(chosen, _MODULE):
        weights = _from_module(chosen, storages)
    elif isinstance(chosen, dict):
        tensors = ("_rebuild_parameter", "_rebuild_tensor_v2")
        weights = from_state_dict(
            {str(name): value for name, value in chosen.items() if is_call(value, *tensors)},
            storages,
        )
    else:
        raise InputError("it is a pickle that holds no model that we read.")
    if key == "G":
        weights.notes.append(_NOT_AVERAGED)
    return weights


def from_state_dict(tensors: Mapping[str, Any], storages: Storages | None = None) -> Weights:
    """Without `storages`, the tensors are arrays already."""
    refuse_relatives(tensors)
    if any(name.endswith("synthesis.input.freqs") for name in tensors):
        raise InputError(
            "it is a state dict of StyleGAN3 or StyleGAN-XL, which lacks each layer's padding and "
            "resampling. Give the snapshot's pickle."
        )
    first = "synthesis.b4.const"
    prefixes = [name.removesuffix(first) for name in tensors if name.endswith(first)]
    prefixes = [prefix for prefix in prefixes if "ema" in prefix.lower()] or prefixes
    if len(prefixes) > 1:
        raise InputError(f"it holds several generators, under {prefixes[0]} and {prefixes[1]}")
    if not prefixes:
        raise InputError(
            "it holds no StyleGAN2 generator. A PyTorch classifier has to be exported to ONNX."
        )
    (prefix,) = prefixes
    chosen = {n.removeprefix(prefix): t for n, t in tensors.items() if n.startswith(prefix)}
    return Weights(_arrays(chosen, storages), notes=[_NOT_AVERAGED] if prefix == "G." else [])


def _arrays(tensors: dict[str, Any], storages: Storages | None) -> dict[str, np.ndarray]:
    if len(tensors) > MAX_ARRAYS:
        raise InputError(f"its generator has more than the limit of {MAX_ARRAYS:,} arrays.")
    if storages is None:
        return tensors
    return {name: to_array(tensor, storages) for name, tensor in tensors.items()}


def _walk(module: Any, prefix: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """The state of a module and of those in it, each with the prefix of its arrays' names."""
    if not is_call(module, _MODULE, "Embedding") or prefix.count(".") > MAX_DEPTH:
        raise InputError(f"its generator has {prefix[:80]!r}, which no StyleGAN does.")
    state = module.args[0]["state"] if module.name == _MODULE else module.state
    yield prefix, state
    for name, child in state["_modules"].items():
        if child is not None:
            yield from _walk(child, f"{prefix}{name}.")


def _from_module(generator: Any, storages: Storages) -> Weights:
    states: dict[str, dict[str, Any]] = {}
    tensors: dict[str, Any] = {}
    for count, (prefix, state) in enumerate(_walk(generator)):
        if count > MAX_MODULES or len(tensors) > MAX_ARRAYS:
            raise InputError(f"its generator is over the limit of {MAX_MODULES:,} modules.")
        states[prefix] = state
        own = state["_parameters"] | state["_buffers"]
        tensors |= {f"{prefix}{name}": t for name, t in own.items() if t is not None}
    refuse_relatives(tensors)
    if "synthesis.input." in states:
        return Weights(_arrays(tensors, storages), modules=states)

    clamps: set[float] = set()
    rates: set[float] = set()
    for prefix, state in states.items():
        is_dense = re.fullmatch(r"mapping\.fc\d+\.", prefix)
        is_conv = prefix.endswith((".conv0.", ".conv1."))
        if (is_dense or is_conv) and state["activation"] != "lrelu":
            raise InputError(f"its layer {prefix[:-1]} has an activation other than lrelu.")
        if is_dense:
            rates.add(positive(to_plain(state["bias_gain"]), "mapping_rate"))
        elif is_conv or prefix.endswith(".torgb."):
            clamps.add(positive(to_plain(state["conv_clamp"]), "clamp"))
    if len(clamps) != 1 or len(rates) > 1:
        raise InputError("it is no StyleGAN2 generator with one clamp and one mapping rate.")
    return Weights(
        _arrays(tensors, storages), {"clamp": clamps.pop(), "mapping_rate": max(rates, default=1)}
    )
