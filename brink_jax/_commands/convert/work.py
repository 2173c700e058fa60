"""`brink convert`: a model that was trained elsewhere, stored as a file of ours."""

import dataclasses
import zipfile
from pathlib import Path

import jax
from flax import nnx

import mimicry_jax

from ..._base.blame import blame
from ..._base.errors import InputError
from ..._formats.nvidia import load_checkpoint
from ..._formats.store import is_stored, save_model
from ..._results import Outcome
from . import hdc as convert_hdc


def run(checkpoint: Path, out: Path, *, clamp: float | None, mapping_rate: float | None) -> Outcome:
    """Converts `checkpoint`, and stores it at `out`."""
    if out.exists() and checkpoint.exists() and out.samefile(checkpoint):
        raise InputError(f"{out}: is the checkpoint itself, which converting would destroy")
    if is_stored(checkpoint):
        raise InputError(f"{checkpoint}: is a file of Brink's already")
    if _holds_arrays(checkpoint):
        if clamp is not None or mapping_rate is not None:
            raise InputError(f"{checkpoint}: --clamp and --mapping-rate are for a StyleGAN2")
        return _hdc(checkpoint, out)
    generator, notes = load_checkpoint(checkpoint, clamp=clamp, mapping_rate=mapping_rate)
    save_model(out, generator)
    parameters = sum(leaf.size for leaf in jax.tree.leaves(nnx.state(generator, nnx.Param)))
    config = generator.config
    classes = f"{config.n_classes} classes" if config.n_classes else "no classes"
    kind, family = "generator", "StyleGAN2"
    if isinstance(config, mimicry_jax.StyleGAN3Config):
        kind, family = "stylegan3", "StyleGAN-XL" if config.table_dim else "StyleGAN3"
    return Outcome(
        f"Converted a {family} of {'×'.join(map(str, config.shape))} images with {classes}.",
        {"kind": kind, "parameters": parameters, "shape": config.shape}
        | dataclasses.asdict(config),
        warnings=notes,
    )


def _holds_arrays(path: Path) -> bool:
    """Whether it is an .npz. PyTorch's files are zip files too."""
    with blame(path, zipfile.BadZipFile, NotImplementedError, UnicodeError):
        if not zipfile.is_zipfile(path):
            return False
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith(".npy") for name in archive.namelist())


def _hdc(arrays: Path, out: Path) -> Outcome:
    model = convert_hdc.convert(arrays)
    save_model(out, model)
    facts = {
        key: getattr(model, key) for key in ("shape", "n_classes", "dim", "levels", "fidelity")
    }
    return Outcome(
        f"Converted an HDC model of {model.dim:,} dimensions with {model.n_classes} classes.",
        {"kind": "hdc", **facts},
    )
