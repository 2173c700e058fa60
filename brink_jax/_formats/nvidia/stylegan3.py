"""From the modules of a pickled StyleGAN3 or StyleGAN-XL to our generator.

Each layer's own attributes are read, since the constructors' arguments go stale as an XL grows.
"""

import math
from typing import Any

import numpy as np

import mimicry_jax

from ..._base.blame import refusals
from ..._base.errors import InputError
from .tensors import to_plain
from .weights import MAX_SIDE, Weights, positive, take

#: The published generators resample by 4 at most.
_MAX_FACTOR = 64


def build(weights: Weights) -> mimicry_jax.StyleGAN3:
    """The generator, with every array either used or known to be idle."""
    left, ours = dict(weights.arrays), {}

    def attribute(module: str, name: str) -> Any:
        if name not in weights.modules.get(f"{module}.", {}):
            raise InputError(f"its generator lacks {module}.{name}.")
        return to_plain(weights.modules[f"{module}."][name])

    def dense(theirs: str, name: str, activation: str) -> tuple[int, int]:
        if attribute(theirs, "activation") != activation:
            raise InputError(f"its layer {theirs} has an activation other than {activation}.")
        inputs = left[f"{theirs}.weight"].shape[1] if f"{theirs}.weight" in left else 0
        gain = attribute(theirs, "weight_gain") * math.sqrt(inputs)
        ours[f"{name}.weight"] = take(left, f"{theirs}.weight", gain).T
        ours[f"{name}.bias"] = take(left, f"{theirs}.bias", attribute(theirs, "bias_gain"))
        return ours[f"{name}.weight"].shape

    def layer(theirs: str, name: str) -> dict[str, Any]:
        dense(f"{theirs}.affine", f"{name}.affine", "linear")
        kernel = ours[f"{name}.weight"] = take(left, f"{theirs}.weight").transpose(2, 3, 1, 0)
        for part in ("up_filter", "down_filter"):
            left.setdefault(f"{theirs}.{part}", np.ones(1, np.float32))
        for part in ("bias", "magnitude_ema", "up_filter", "down_filter"):
            ours[f"{name}.{part}"] = take(left, f"{theirs}.{part}")
        positive(ours[f"{name}.magnitude_ema"].item(), f"{theirs}.magnitude_ema")
        limit = positive(attribute(theirs, "conv_clamp"), "clamp")
        return {
            "channels": kernel.shape[3],
            "kernel": kernel.shape[0],
            "up": attribute(theirs, "up_factor"),
            "down": attribute(theirs, "down_factor"),
            "up_taps": len(ours[f"{name}.up_filter"]),
            "down_taps": len(ours[f"{name}.down_filter"]),
            "radial": ours[f"{name}.down_filter"].ndim == 2,
            "padding": attribute(theirs, "padding"),
            "clamp": None if limit == math.inf else limit,
        }

    n_classes, embed_dim, table_dim = attribute("mapping", "c_dim"), 0, 0
    if n_classes and "mapping.embed_proj." in weights.modules:
        table_dim, embed_dim = dense("mapping.embed_proj", "embed", "lrelu")
        ours["table"] = take(left, "mapping.embed.weight")[:n_classes]
    elif n_classes:
        _, embed_dim = dense("mapping.embed", "embed", "linear")
    else:  # An unconditional XL keeps its table.
        left = {name: array for name, array in left.items() if not name.startswith("mapping.embed")}
    depth = attribute("mapping", "num_layers")
    mapping = [dense(f"mapping.fc{i}", f"mapping.{i}", "lrelu") for i in range(depth)]
    ours["w_avg"] = take(left, "mapping.w_avg")

    dense("synthesis.input.affine", "input.affine", "linear")
    ours["input.weight"] = take(left, "synthesis.input.weight").T
    for part in ("freqs", "phases", "transform"):
        ours[f"input.{part}"] = take(left, f"synthesis.input.{part}")
    names = [f"synthesis.{name}" for name in attribute("synthesis", "layer_names")]
    layers = [layer(theirs, f"layers.{i}") for i, theirs in enumerate(names)]
    if [theirs for theirs in names if attribute(theirs, "is_torgb")] != names[-1:]:
        raise InputError("its generator does not draw the image in its last layer alone.")
    if left:
        raise InputError(f"its generator has {min(left)[:80]!r}, which StyleGAN3 does not.")

    width, height = attribute("synthesis.input", "size")
    facts = {name: attribute("synthesis.input", name) for name in ("sampling_rate", "bandwidth")}
    facts["output_scale"] = attribute("synthesis", "output_scale")
    stated = attribute(names[-1], "out_size")
    with refusals("its layers do not fit StyleGAN3's: "):
        config = mimicry_jax.StyleGAN3Config(
            z_dim=mapping[0][0] - embed_dim,
            mapping_dims=tuple(outputs for _, outputs in mapping),
            n_classes=n_classes,
            embed_dim=embed_dim,
            table_dim=table_dim,
            input_shape=(height, width, len(ours["input.weight"])),
            layers=layers,
            **facts,
        )
        factor = max(max(layer.up, layer.down) for layer in config.layers)
        if max(map(max, config.sizes)) > 4 * MAX_SIDE or factor > _MAX_FACTOR:
            raise ValueError(f"they go over the limit of {MAX_SIDE} on the resolution")
        if list(config.shape[1::-1]) != stated:
            raise ValueError(f"they give an image of {config.shape[1::-1]}, and state {stated}")
        return mimicry_jax.StyleGAN3.from_arrays(config, ours)
