"""`brink convert`: a model that was trained elsewhere, stored as a file of ours."""

import dataclasses
from pathlib import Path

import jax
from flax import nnx

from .._errors import InputError
from .._nvidia import load_checkpoint
from .._results import Outcome
from .._store import is_stored, save_model


def run(checkpoint: Path, out: Path, *, clamp: float | None, mapping_rate: float | None) -> Outcome:
    """Converts `checkpoint`, and stores it at `out`."""
    if out.exists() and checkpoint.exists() and out.samefile(checkpoint):
        raise InputError(f"{out}: is the checkpoint itself, which converting would destroy")
    if is_stored(checkpoint):
        raise InputError(f"{checkpoint}: is a file of Brink's already")
    generator, notes = load_checkpoint(checkpoint, clamp=clamp, mapping_rate=mapping_rate)
    save_model(out, generator)
    parameters = sum(leaf.size for leaf in jax.tree.leaves(nnx.state(generator, nnx.Param)))
    config = generator.config
    classes = f"{config.n_classes} classes" if config.n_classes else "no classes"
    return Outcome(
        f"Converted a StyleGAN2 of {'×'.join(map(str, config.shape))} images with {classes}.",
        {"kind": "generator", "parameters": parameters, **dataclasses.asdict(config)},
        warnings=notes,
    )
