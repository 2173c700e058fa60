"""A generator's weights under PyTorch's names, and the way from them to ours."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import mimicry_jax

from ..._base.blame import refusals
from ..._base.errors import InputError

MAX_SIDE = 4096
#: The label embedding from before ADA, which PyTorch has no name for: a row for each class.
LABEL_TABLE = "mapping.label_table"
_FILTER = np.outer([1, 3, 3, 1], [1, 3, 3, 1]) / 64
#: Other families, each by a pattern that only its names match. The first match counts.
_RELATIVES = {
    "StyleGAN1": r"StyleMod|style_mod|^g_synthesis\.|[Aa]da[Ii][Nn]",
    "a progressively grown GAN": r"ToRGB_lod",
    "the StyleGAN2 of another code base": r"^(style\.1|convs\.0\.conv)\.weight",
}


@dataclass
class Weights:
    """What a file says of its generator.

    For a StyleGAN2, `settings` holds `clamp` and `mapping_rate`, if it can. For a StyleGAN3,
    `modules` holds the attributes of each module, by the prefix of its arrays' names.
    """

    arrays: dict[str, np.ndarray]
    settings: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    modules: dict[str, dict[str, Any]] = field(default_factory=dict)


def refuse_relatives(names: Iterable[str]) -> None:
    names = list(names)
    for family, pattern in _RELATIVES.items():
        if any(re.search(pattern, name) for name in names):
            raise InputError(f"it holds {family}, and we read StyleGAN2, 3 and XL as published.")


def positive(value: Any, what: str) -> float:
    """A setting as a number. No clamp is an infinite one."""
    if value is None and what == "clamp":
        return math.inf
    if not isinstance(value, int | float) or not value > 0:
        raise InputError(f"its {what} is not a positive number.")
    return float(value)


def take(left: dict[str, np.ndarray], name: str, gain: float = 1.0) -> np.ndarray:
    """Removes an array from those that are `left`, and gives it in float32, times `gain`."""
    if name not in left:
        raise InputError(f"its generator lacks {name}.")
    with np.errstate(over="ignore", invalid="ignore"):
        array = left.pop(name).astype(np.float32)
        array *= float(gain)
    if not np.isfinite(array).all():
        raise InputError(f"its weights {name} hold NaN or infinity.")
    return array


def build(
    arrays: dict[str, np.ndarray], clamp: float, mapping_rate: float
) -> mimicry_jax.Generator:
    """The generator, with every array either used or checked."""
    config = _config(arrays, clamp, mapping_rate)
    left, ours = dict(arrays), {}

    def move(theirs: str, name: str, *axes: int) -> None:
        array = take(left, theirs)
        ours[name] = array.transpose(axes) if axes else array

    def layer(theirs: str, name: str, *axes: int) -> None:
        move(f"{theirs}.weight", f"{name}.weight", *axes)
        move(f"{theirs}.bias", f"{name}.bias")

    def modulated(theirs: str, name: str) -> None:
        layer(theirs, name, 2, 3, 1, 0)
        layer(f"{theirs}.affine", f"{name}.affine", 1, 0)

    def styled(theirs: str, name: str, level: int) -> None:
        modulated(theirs, name)
        if not {f"{theirs}.noise_const", f"{theirs}.noise_strength"} & left.keys():
            ours[f"{name}.noise"] = np.zeros(config.size_at(level), np.float32)
            ours[f"{name}.noise_strength"] = np.zeros((), np.float32)
        else:
            move(f"{theirs}.noise_const", f"{name}.noise")
            move(f"{theirs}.noise_strength", f"{name}.noise_strength")

    if config.label_concat:
        # Our layer divides its weights by the root of its inputs, and this table is unscaled.
        ours["embed.weight"] = take(left, LABEL_TABLE, math.sqrt(config.n_classes))
        ours["embed.bias"] = np.zeros_like(ours["embed.weight"][0])
    elif config.n_classes:
        layer("mapping.embed", "embed", 1, 0)
    for i in range(config.mapping_layers):
        layer(f"mapping.fc{i}", f"mapping.{i}", 1, 0)
    left.setdefault("mapping.w_avg", np.zeros(config.w_dim))
    move("mapping.w_avg", "w_avg")
    move("synthesis.b4.const", "const", 1, 2, 0)
    for level in range(len(config.channels)):
        theirs, name = f"synthesis.b{4 << level}", f"blocks.{level}"
        if level:
            styled(f"{theirs}.conv0", f"{name}.up", level)
        styled(f"{theirs}.conv1", f"{name}.conv", level)
        if level and config.architecture == "resnet":
            move(f"{theirs}.skip.weight", f"{name}.skip.weight", 2, 3, 1, 0)
        if config.architecture == "skip" or level == len(config.channels) - 1:
            modulated(f"{theirs}.torgb", f"{name}.to_image")

    for name, array in left.items():
        if not name.endswith(".resample_filter"):
            raise InputError(f"its generator has {name[:80]!r}, which StyleGAN2 does not.")
        if not np.array_equal(array, _FILTER):
            raise InputError("its generator resamples with a filter other than [1, 3, 3, 1].")
    with refusals("its layers do not fit StyleGAN2's: "):
        return mimicry_jax.Generator.from_arrays(config, ours)


def _config(
    arrays: dict[str, np.ndarray], clamp: float, mapping_rate: float
) -> mimicry_jax.GeneratorConfig:
    refuse_relatives(arrays)

    def shape(name: str) -> tuple[int, ...]:
        if name not in arrays:
            raise InputError(f"it holds no whole StyleGAN2 generator: it lacks {name}.")
        return arrays[name].shape

    channels = [shape("synthesis.b4.conv1.weight")[0]]
    while (name := f"synthesis.b{4 << len(channels)}.conv1.weight") in arrays:
        channels.append(shape(name)[0])
    side = 2 << len(channels)
    _, *base = shape("synthesis.b4.const")
    height, width = (n * side // 4 for n in base)
    if (longer := max(height, width, side)) > MAX_SIDE:
        raise InputError(f"its resolution of {longer} is over the limit of {MAX_SIDE}.")
    architecture = "skip" if "synthesis.b4.torgb.weight" in arrays else "orig"
    embedding, n_classes = 0, 0
    if LABEL_TABLE in arrays:
        n_classes, embedding = shape(LABEL_TABLE)
    elif "mapping.embed.weight" in arrays:
        embedding, n_classes = shape("mapping.embed.weight")
    depth = sum(bool(re.fullmatch(r"mapping\.fc\d+\.weight", name)) for name in arrays)
    w_dim = shape("synthesis.b4.conv1.affine.weight")[1]
    first, *hidden = [shape(f"mapping.fc{i}.weight")[1] for i in range(depth)] or [w_dim]
    return mimicry_jax.GeneratorConfig(
        shape=(height, width, shape(f"synthesis.b{side}.torgb.weight")[0]),
        channels=tuple(channels),
        n_classes=n_classes,
        z_dim=first - embedding,
        w_dim=w_dim,
        mapping_layers=depth,
        mapping_rate=mapping_rate,
        architecture="resnet" if "synthesis.b8.skip.weight" in arrays else architecture,
        clamp=None if clamp == math.inf else clamp,
        embed_dim=None if embedding in (0, w_dim) else embedding,
        hidden_dims=None if set(hidden) <= {w_dim} else tuple(hidden),
        label_concat=LABEL_TABLE in arrays,
        base=(base[0], base[1]),
    )
