"""Models of the Hugging Face Hub, and the folders that hold them. This file needs no PyTorch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..._base.blame import one_line
from ..._base.errors import InputError

HUB = "hf://"


def names_pretrained(source: str) -> bool:
    """Whether it is `hf://OWNER/NAME`, or a folder as transformers and timm save one."""
    return source.startswith(HUB) or (Path(source) / "config.json").is_file()


def folder_of(source: str, patterns: Sequence[str], *, show: bool = True) -> Path:
    """A folder as it is, or the files of `hf://OWNER/NAME[@REVISION]` that match the patterns."""
    if not source.startswith(HUB):
        return Path(source)
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import tqdm

    class Silent(tqdm):
        def __init__(self, *args: Any, **keywords: Any) -> None:
            super().__init__(*args, **keywords | {"disable": True})

    name, _, revision = source.removeprefix(HUB).partition("@")
    # A star in a pattern would also match the copies for other runtimes, in subfolders.
    ignored = None if any("/" in pattern for pattern in patterns) else ["*/*"]
    try:
        return Path(
            snapshot_download(
                name,
                revision=revision or None,
                allow_patterns=list(patterns),
                ignore_patterns=ignored,
                tqdm_class=None if show else Silent,
            )
        )
    except Exception as error:  # Its errors, and those of its HTTP client, share no other base.
        raise InputError(f"cannot download it ({one_line(error)}).") from error
