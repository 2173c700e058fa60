"""Loads a classifier of transformers or timm, from JSON and safetensors alone.

Left to itself, transformers would follow a configuration to pickles, adapters and compiled kernels.
So the weights are read here, and the settings that lead to code are overridden or refused.
"""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from ..._base.errors import InputError
from . import HUB, folder_of
from .libraries import quiet_transformers, require

_SMALL_FILES = ("*.json", "*.txt", "*.model", "*.codes")
_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_LOCAL = {"local_files_only": True, "trust_remote_code": False}
#: The first fetches kernels from the hub, and timm unpickles the second.
_REFUSED = ("quantization_config", "checkpoint_path")


class Pretrained(NamedTuple):
    """A model in eval mode, with either its image processor or its tokenizer.

    Attributes:
        origin: For people: its class, and the commit that it is from.
    """

    module: Any
    processor: Any
    tokenizer: Any
    origin: str


def load_pretrained(source: str) -> Pretrained:
    """From `hf://OWNER/NAME` or a folder."""
    require("torch", "transformers")
    settings = _settings(folder := folder_of(source, _SMALL_FILES, show=False))
    is_text = _is_for_text(settings)
    if not (folder / _WEIGHTS).is_file():
        folder = folder_of(source, [_WEIGHTS, "model-*.safetensors"])
    with quiet_transformers() as transformers:
        weights = _weights(folder)
        if settings.get("model_type", "timm_wrapper") not in transformers.CONFIG_MAPPING:
            raise InputError(
                f"transformers has no {settings['model_type']!r}, and Brink runs no code from the "
                "hub. Upgrade transformers, or load it yourself and wrap it in brink_jax.black_box."
            )
        config = transformers.AutoConfig.from_pretrained(folder, **_LOCAL)
        # timm may save this, and transformers would then pass it twice.
        (getattr(config, "model_args", None) or {}).pop("num_classes", None)
        task = "SEQUENCE" if is_text else "IMAGE"
        kinds = getattr(transformers, f"MODEL_FOR_{task}_CLASSIFICATION_MAPPING")[type(config)]
        kinds = kinds if isinstance(kinds, tuple) else (kinds,)
        kind = next((k for k in kinds if k.__name__ in (config.architectures or ())), kinds[0])
        module, report = kind.from_pretrained(
            None,
            config=config,
            state_dict=weights,
            attn_implementation="eager",
            experts_implementation="eager",
            output_loading_info=True,
        )
        if missing := sorted(report["missing_keys"]):
            raise InputError(f"its weights lack {missing[0]}, which would be random.")
        reader = transformers.AutoTokenizer if is_text else transformers.AutoImageProcessor
        prepare = reader.from_pretrained(folder, **_LOCAL)
    if is_text and len(prepare) <= len(prepare.all_special_tokens):
        raise InputError("it has no tokenizer. Save that in the same folder.")
    origin = kind.__name__ + (f", at commit {folder.name}" if source.startswith(HUB) else "")
    processor, tokenizer = (None, prepare) if is_text else (prepare, None)
    return Pretrained(module.eval().requires_grad_(False), processor, tokenizer, origin)


def _settings(folder: Path) -> dict[str, Any]:
    def checked(entries: dict[str, Any]) -> dict[str, Any]:
        for name in _REFUSED:
            if entries.get(name):
                raise InputError(f"its config.json has a {name}, which could run code.")
        return entries

    try:
        settings = json.loads((folder / "config.json").read_bytes(), object_hook=checked)
    except FileNotFoundError:
        raise InputError("it has no config.json, so it is not of transformers or timm.") from None
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError):
        settings = None
    if not isinstance(settings, dict):
        raise InputError("its config.json is damaged.")
    return settings


def _is_for_text(settings: dict[str, Any]) -> bool:
    """Any other model than a classifier is refused, since it would be given a random head."""
    if "pretrained_cfg" in settings:
        require("timm", "torchvision")
        # With a prefix or a path, timm would open another model.
        if not re.fullmatch(r"[\w.]+", str(settings.get("architecture"))):
            raise InputError("its config.json names no architecture of timm's.")
        if settings.get("num_classes") == 0:
            raise InputError("it gives features, and has no classes.")
        return False
    kind = str(settings.get("architectures") or "model of no named architecture").strip("[']")
    if not re.search("For(Image|Sequence)Classification", kind):
        raise InputError(f"it is a {kind}, and not a classifier of images or texts.")
    return "ForSequence" in kind


def _weights(folder: Path) -> dict[str, Any]:
    import safetensors.torch

    names = {_WEIGHTS}
    if not (folder / _WEIGHTS).is_file():
        if not (folder / _INDEX).is_file():
            raise InputError(
                f"it has no {_WEIGHTS}, and a pickle such as pytorch_model.bin could run code. If "
                "you trust it, load it with transformers, and give the folder of save_pretrained."
            )
        shards = json.loads((folder / _INDEX).read_bytes())["weight_map"].values()
        names = {Path(shard).name for shard in shards}
    parts = (safetensors.torch.load_file(folder / name) for name in sorted(names))
    return {key: tensor for part in parts for key, tensor in part.items()}
