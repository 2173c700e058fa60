"""One file from the first of its addresses that works."""

import hashlib
import sys
from collections.abc import Sequence
from pathlib import Path

import filelock
import requests
import tqdm
from urllib3.util import Retry

from ..._base.blame import one_line
from ..._base.errors import InputError

_TRIES, _SECONDS = 4, 30
_BUSY = (429, 500, 502, 503, 504)


def download(urls: Sequence[str], path: Path, md5: str) -> None:
    """What has arrived stays beside `path`, and a later call goes on from there."""
    part, causes = path.with_name(f"{path.name}.part"), []
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path.parent.with_suffix(".lock")):
            for url in urls:
                try:
                    return None if path.exists() else _complete(url, part, path, md5)
                except (requests.RequestException, ValueError) as error:
                    causes.append(f"{url} ({one_line(error)})")
    except OSError as error:
        causes.append(f"{path.name} ({one_line(error)})")
    raise InputError(
        f"could not download {' or '.join(causes)}.\n"
        f"Put the file in {path.parent}, or set BRINK_DATA."
    )


def _complete(url: str, part: Path, path: Path, md5: str) -> None:
    retry = Retry(_TRIES, status_forcelist=_BUSY, backoff_factor=0.5)
    with requests.Session() as session:
        session.mount(url, requests.adapters.HTTPAdapter(max_retries=retry))
        while not _extended(session, url, part):
            pass
    with part.open("rb") as file:
        found = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    if found != md5:
        part.unlink()
        raise ValueError("its checksum is wrong")
    part.replace(path)


def _extended(session: requests.Session, url: str, part: Path) -> bool:
    """Whether the file is whole. A cut is an error only if the file got no longer."""
    had = part.stat().st_size if part.exists() else 0
    headers = {"Range": f"bytes={had}-", "Accept-Encoding": "identity"}
    with session.get(url, headers=headers, stream=True, timeout=_SECONDS) as response:
        if response.status_code == requests.codes.range_not_satisfiable:
            return True
        response.raise_for_status()
        start = had if response.status_code == requests.codes.partial_content else 0
        size = start + int(response.headers.get("Content-Length", 0))
        shown = {"desc": part.stem, "initial": start, "disable": not sys.stderr.isatty()}
        try:
            with (
                part.open("ab" if start else "wb") as file,
                tqdm.tqdm.wrapattr(file, "write", size, **shown) as counted,
            ):
                for block in response.iter_content(1 << 16):
                    counted.write(block)
        except requests.RequestException:
            if part.stat().st_size <= had:
                raise
            return False
    return True
