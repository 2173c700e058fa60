"""Well-known data sets by name, kept in a cache folder and downloaded once."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._base.errors import InputError
from ..._base.limits import open_plain


@dataclass(frozen=True)
class Published:
    """Where a data set lives. Each split maps its files, the inputs first, to their MD5 sums."""

    urls: tuple[str, ...]
    splits: dict[str, dict[str, str]]


_CIFAR10 = {"cifar-10-binary.tar.gz": "c32a1d4ab5d03f1284b67883e8d87530"}
PUBLISHED = {
    "mnist": Published(
        (
            "https://storage.googleapis.com/cvdf-datasets/mnist/",
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
        ),
        {
            "train": {
                "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
                "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
            },
            "test": {
                "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
                "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
            },
        },
    ),
    "fashion-mnist": Published(
        (
            "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        ),
        {
            "train": {
                "train-images-idx3-ubyte.gz": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
                "train-labels-idx1-ubyte.gz": "25c81989df183df01b3e8a0aad5dffbe",
            },
            "test": {
                "t10k-images-idx3-ubyte.gz": "bef4ecab320f06d8554ea6380940ec79",
                "t10k-labels-idx1-ubyte.gz": "bb300cfdad3c16e7a12a480ee83cd310",
            },
        },
    ),
    "cifar10": Published(
        ("https://www.cs.toronto.edu/~kriz/",), {"train": _CIFAR10, "test": _CIFAR10}
    ),
    "svhn": Published(
        ("http://ufldl.stanford.edu/housenumbers/",),
        {
            "train": {"train_32x32.mat": "e26dedcc434d2e4c54c9b2d4a06d8373"},
            "test": {"test_32x32.mat": "eb5a983be6a315427106f1b164d9cef3"},
        },
    ),
}
#: The sums of the IDX files' contents, which admit a recompressed copy such as Debian's.
_CONTENTS = {
    "mnist": {
        "t10k-images-idx3-ubyte.gz": "2646ac647ad5339dbf082846283269ea",
        "t10k-labels-idx1-ubyte.gz": "27ae3e4e09519cfbb04c329615203637",
        "train-images-idx3-ubyte.gz": "6bbc9ace898e44ae57da46a324031adb",
        "train-labels-idx1-ubyte.gz": "a25bea736e30d166cdddb491f175f624",
    },
    "fashion-mnist": {
        "t10k-images-idx3-ubyte.gz": "8181f5470baa50b63fa0f6fddb340f0a",
        "t10k-labels-idx1-ubyte.gz": "15d484375f8d13e6eb1aabb0c3f46965",
        "train-images-idx3-ubyte.gz": "f4a8712d7a061bf5bd6d2ca38dc4d50a",
        "train-labels-idx1-ubyte.gz": "9018921c3c673c538a1fc5bad174d6f9",
    },
}


def fetch(name: str, split: str | None) -> Path:
    """The file that holds a split's inputs, with all of the split's files checked."""
    from platformdirs import user_cache_dir

    published = PUBLISHED[name]
    if split is None or split not in published.splits:
        raise InputError(f"say which part: {name}:train or {name}:test.")
    folder = Path(os.environ.get("BRINK_DATA") or user_cache_dir("brink")).expanduser() / name
    mirror = os.environ.get("BRINK_MIRROR")
    bases = [f"{mirror.rstrip('/')}/{name}/"] if mirror else published.urls
    for file, md5 in published.splits[split].items():
        path = folder / file
        if not path.exists():
            from .download import download

            download([base + file for base in bases], path, md5)
        # A file that differs stays, since the user may have put it there.
        elif _md5(path.open("rb")) != md5 and not _same_contents(name, path):
            raise InputError(
                f"{path} is not the published file: its MD5 sum is not {md5}. Remove it to "
                "download it again, or give its path to read it as it is."
            )
    return folder / next(iter(published.splits[split]))


def _same_contents(name: str, path: Path) -> bool:
    return name in _CONTENTS and _md5(open_plain(path)) == _CONTENTS[name][path.name]


def _md5(file: Any) -> str:
    with file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
