"""Generators as the TensorFlow repositories pickle them, renamed as PyTorch has them."""

import re
from typing import Any

import numpy as np

from ..._base.errors import InputError
from .pytorch import MAX_ARRAYS
from .tensors import Storages, is_call, to_array
from .unpickle import refuse_foreign
from .weights import LABEL_TABLE, Weights, positive, refuse_relatives

#: Options that change the function without showing in the weights, with the values that we compute.
_FIXED = {
    "nonlinearity": "lrelu",
    "mapping_nonlinearity": "lrelu",
    "normalize_latents": True,
    "resample_kernel": [1, 3, 3, 1],
    "use_wscale": True,
}
_LAYERS = {"Conv": "conv1", "Conv1": "conv1", "Conv0_up": "conv0", "ToRGB": "torgb", "Skip": "skip"}


def find_network(content: Any) -> Any:
    """`Gs`, which is the last of `(G, D, Gs)` or stands alone, or None."""
    last = content[-1] if isinstance(content, tuple | list) and content else content
    return last if is_call(last, "Network") else None


def from_network(network: Any, storages: Storages) -> Weights:
    refuse_foreign(network)
    components = network.state.get("components", {})
    states = [
        network.state,
        *(components[n].state for n in ("mapping", "synthesis") if n in components),
    ]
    variables = [(name, value) for state in states for name, value in state["variables"]]
    if len(variables) > MAX_ARRAYS or not all(isinstance(name, str) for name, _ in variables):
        raise InputError(f"its variables are unnamed, or more than the limit of {MAX_ARRAYS:,}.")
    refuse_relatives(name for name, _ in variables)
    if len(states) != 3:
        raise InputError("its last network has no mapping and synthesis, so it is no StyleGAN2.")

    # The whole network hands its options on to its components.
    options = {k: v for state in reversed(states) for k, v in state["static_kwargs"].items()}
    for name, expected in _FIXED.items():
        value = options.get(name, expected)
        if (list(value) if isinstance(value, tuple) else value) != expected:
            raise InputError(f"its {name} is not {expected}, which is all that we compute.")

    arrays = {}
    for name, value in variables:
        array = to_array(value, storages)
        if name != "lod" or array.any():
            renamed, array = _rename(name, array)
            arrays[renamed] = array
    # A pickle records only the options that were given, so an absent one has its default.
    settings = {
        "clamp": positive(options.get("conv_clamp"), "clamp"),
        "mapping_rate": positive(options.get("mapping_lrmul", 0.01), "mapping_rate"),
    }
    return Weights(arrays, settings)


def _rename(name: str, array: np.ndarray) -> tuple[str, np.ndarray]:
    """An unknown name stays as it is, to be refused with the other strays."""
    if name == "dlatent_avg":
        return "mapping.w_avg", array
    if name == "4x4/Const/const":
        return "synthesis.b4.const", array.squeeze(0)
    if name == "LabelConcat/weight":
        return LABEL_TABLE, array
    if found := re.fullmatch(r"noise(\d\d?)", name):
        index = int(found[1])
        layer = f"b{4 << (index + 1) // 2}.conv{1 - index % 2}"
        return f"synthesis.{layer}.noise_const", array.squeeze((0, 1))
    if found := re.fullmatch(r"(?:LabelEmbed|Dense(\d+))/(weight|bias)", name):
        return f"mapping.{'embed' if found[1] is None else 'fc' + found[1]}.{found[2]}", array.T
    if not (found := re.fullmatch(rf"(\d+)x\1/({'|'.join(_LAYERS)})/(\w+)", name)):
        return name, array
    layer = f"synthesis.b{found[1]}.{_LAYERS[found[2]]}"
    match found[3]:
        case "mod_weight":
            return f"{layer}.affine.weight", array.T
        case "mod_bias":
            return f"{layer}.affine.bias", array + 1
        case "weight":
            kernel = array[::-1, ::-1] if found[2] in ("Conv0_up", "Skip") else array
            return f"{layer}.weight", kernel.transpose(3, 2, 0, 1)
    return f"{layer}.{found[3]}", array
