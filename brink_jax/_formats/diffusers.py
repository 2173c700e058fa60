"""Reads a diffusion model as diffusers saves it, from a folder or the Hugging Face Hub."""

import json
import re
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors

import mimicry_jax

from .._base.blame import blame, refusals
from .._base.errors import InputError
from .hub import folder_of

_WEIGHTS = "diffusion_pytorch_model.safetensors"
#: Settings that we read at one value alone, which is diffusers' default.
_FIXED = {
    "act_fn": "silu",
    "attn_norm_num_groups": None,
    "center_input_sample": False,
    "class_embed_type": None,
    "downsample_type": "conv",
    "mid_block_scale_factor": 1,
    "mid_block_type": "UNetMidBlock2D",
    "num_class_embeds": None,
    "rescale_betas_zero_snr": False,
    "resnet_time_scale_shift": "default",
    "thresholding": False,
    "time_embedding_dim": None,
    "time_embedding_type": "positional",
    "upsample_type": "conv",
}
#: From their names to ours. Early releases had other names for attention's projections.
_RENAMED = {
    r"^time_embedding\.": "",
    r"\.(down|up)samplers\.0\.conv\.": ".resampler.",
    r"\.query\.": ".to_q.",
    r"\.key\.": ".to_k.",
    r"\.value\.": ".to_v.",
    r"\.(proj_attn|to_out\.0)\.": ".to_out.",
}
# JSON may hold anything anywhere.
_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, safetensors.SafetensorError)


def load_diffusion(source: str) -> mimicry_jax.Diffusion:
    """The `UNet2DModel` and noise schedule in a folder, or in `hf://OWNER/NAME`."""
    with blame(source, *_DAMAGE):
        # A pipeline with more parts is refused for its model_index.json, so their weights stay.
        folder = folder_of(source, ["*.json", _WEIGHTS, f"unet/{_WEIGHTS}"])
        _refuse_latent_models(folder)
        network, scheduler = _find(folder, "unet", "config.json"), _scheduler(folder)
        settings = json.loads(network.read_bytes())
        config = _config(settings, scheduler)
        arrays = _weights(_find(network.parent, "unet", _WEIGHTS))
        betas = _betas(scheduler, config.timesteps)
        if not ((betas > 0) & (betas < 1)).all():
            raise InputError("its scheduler's betas do not lie between 0 and 1.")
        arrays["alphas"] = np.cumprod(1 - betas)
        with refusals("its weights do not fit its config.json: "):
            generator = mimicry_jax.Diffusion.from_arrays(config, arrays)
    if jax.default_backend() == "cpu":
        generator.unet.transform_kernels()
    return generator


def _find(folder: Path, part: str, name: str) -> Path:
    """A pipeline has a subfolder for each part, unless it is from an early release."""
    for path in (folder / part / name, folder / name):
        if path.is_file():
            return path
    raise InputError(f"it has no {name}. Name the folder of a pipeline's save_pretrained.")


def _refuse_latent_models(folder: Path) -> None:
    if (index := folder / "model_index.json").is_file():
        parts = {name for name in json.loads(index.read_bytes()) if not name.startswith("_")}
        if others := sorted(parts - {"unet", "scheduler"}):
            raise InputError(f"it needs {others[0]!r}, and we read U-Nets that draw pixels alone.")


def _scheduler(folder: Path) -> dict[str, Any]:
    scheduler = json.loads(_find(folder, "scheduler", "scheduler_config.json").read_bytes())
    if not {"beta_schedule", "trained_betas"} & scheduler.keys():
        raise InputError("its scheduler has no betas, so DDIM cannot sample it.")
    # Early releases said so in another way.
    if scheduler.get("predict_epsilon") is False:
        scheduler["prediction_type"] = "sample"
    return scheduler


def _config(unet: dict[str, Any], scheduler: dict[str, Any]) -> mimicry_jax.DiffusionConfig:
    if (kind := unet.get("_class_name")) != "UNet2DModel":
        raise InputError(f"it holds a {kind!r}, and we read diffusers' UNet2DModel.")
    for name, expected in _FIXED.items():
        if (value := (unet | scheduler).get(name, expected)) != expected:
            raise InputError(f"its {name} is {value!r}, and we read only {expected!r}.")
    down, up = unet["down_block_types"], unet["up_block_types"][::-1]
    for block in (*down, *up):
        if not re.fullmatch(r"(Attn)?(Down|Up)Block2D", block):
            raise InputError(f"it has a {block!r}, and we read only plain and attention blocks.")
    if (size := unet.get("sample_size")) is None:
        raise InputError("its config.json gives no sample_size. Add the side of its images.")
    if unet["in_channels"] != unet["out_channels"]:
        raise InputError("it has other channels in its output than in its input.")
    height, width = (size, size) if isinstance(size, int) else size
    clips = scheduler.get("clip_sample", True)
    return mimicry_jax.DiffusionConfig(
        shape=(height, width, unet["in_channels"]),
        channels=unet["block_out_channels"],
        down_attention=tuple(i for i, block in enumerate(down) if block.startswith("Attn")),
        up_attention=tuple(i for i, block in enumerate(up) if block.startswith("Attn")),
        middle_attention=unet.get("add_attention", True),
        layers=unet.get("layers_per_block", 2),
        head_dim=unet.get("attention_head_dim", 8),
        groups=unet.get("norm_num_groups", 32),
        norm_eps=unet.get("norm_eps", 1e-5),
        pads_both_sides=unet.get("downsample_padding", 1) != 0,
        cosines_first=unet.get("flip_sin_to_cos", True),
        frequency_shift=unet.get("freq_shift", 0),
        timesteps=scheduler.get("num_train_timesteps", 1000),
        prediction=scheduler.get("prediction_type", "epsilon"),
        clip=scheduler.get("clip_sample_range", 1.0) if clips else None,
    )


def _betas(scheduler: dict[str, Any], count: int) -> np.ndarray:
    """The variance that each timestep adds."""
    if scheduler.get("trained_betas") is not None:
        return np.array(scheduler["trained_betas"], float)
    first, last = scheduler.get("beta_start", 1e-4), scheduler.get("beta_end", 0.02)
    match scheduler["beta_schedule"]:
        case "linear":
            return np.linspace(first, last, count)
        case "scaled_linear":
            return np.linspace(first**0.5, last**0.5, count) ** 2
        case "squaredcos_cap_v2":  # Eq. 17 of Nichol and Dhariwal (2021).
            alphas = np.cos((np.arange(count + 1) / count + 0.008) / 1.008 * np.pi / 2) ** 2
            return np.minimum(1 - alphas[1:] / alphas[:-1], 0.999)
    raise InputError(f"its beta_schedule {scheduler['beta_schedule']!r} is unknown.")


def _weights(path: Path) -> dict[str, np.ndarray]:
    arrays = {}
    with safetensors.safe_open(path, "np") as stored:
        for theirs in stored.keys():  # noqa: SIM118 (it is no dict)
            name, array = theirs, stored.get_tensor(theirs).astype(np.float32, copy=False)
            if not np.isfinite(array).all():
                raise InputError(f"its weights {theirs[:80]!r} hold NaN or infinity.")
            for pattern, replacement in _RENAMED.items():
                name = re.sub(pattern, replacement, name)
            # PyTorch has the outputs first, then the inputs, and then the kernel's axes.
            arrays[f"unet.{name}"] = array.transpose(2, 3, 1, 0) if array.ndim == 4 else array.T
    return arrays
