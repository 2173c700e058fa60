"""One file from the first of its addresses that works."""

import sys
from collections.abc import Sequence
from pathlib import Path

import pooch

from ..._base.blame import one_line
from ..._base.errors import InputError

_RETRIES = 2


def download(urls: Sequence[str], path: Path, md5: str) -> None:
    """`path` appears only once the whole file has come, with the right sum."""
    downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), chunk_size=1 << 16)
    causes = []
    for url in urls:
        source = pooch.Pooch(
            path.parent,
            base_url="",
            registry={path.name: f"md5:{md5}"},
            urls={path.name: url},
            retry_if_failed=_RETRIES,
        )
        try:
            source.fetch(path.name, downloader=downloader)
        except (OSError, ValueError) as error:
            causes.append(f"{url} ({one_line(error)})")
        else:
            return
    raise InputError(
        f"could not download {' or '.join(causes)}.\n"
        f"Put the file in {path.parent}, or set BRINK_DATA."
    )
