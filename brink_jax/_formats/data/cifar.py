"""CIFAR-10's binary batches: one, a folder of them, or their archive."""

import re
import tarfile
from pathlib import Path

import numpy as np

from ..._base.blame import blame
from ..._base.errors import InputError
from ..._base.limits import allowance, check_size, open_plain, read_up_to, read_whole
from .dataset import Stored

RECORD = 1 + 3 * 32 * 32
_BATCHES = {
    "train": [f"data_batch_{i}.bin" for i in range(1, 6)],
    "test": ["test_batch.bin"],
}
_CIFAR10_CLASSES = (
    *("airplane", "automobile", "bird", "cat", "deer"),
    *("dog", "frog", "horse", "ship", "truck"),
)


def is_cifar_folder(path: Path) -> bool:
    return any((path / names[0]).is_file() for names in _BATCHES.values())


def read_cifar_batch(path: Path) -> Stored:
    return _cifar({"it": bytes(read_whole(path))})


def read_cifar_folder(path: Path, split: str | None) -> Stored:
    batches = {}
    for name in _batch_names(split):
        with blame(name):
            batches[name] = bytes(read_whole(path / name))
    return _cifar(batches)


def read_cifar_archive(path: Path, split: str | None) -> Stored:
    """Reads the batches as a stream, so that nothing is unpacked to disk."""
    names, found, stored = _batch_names(split), {}, path.stat().st_size
    with open_plain(path) as file, tarfile.open(fileobj=file, mode="r|") as archive:
        for member in archive:
            check_size(member.offset_data + member.size, stored)
            name = member.name.rsplit("/", 1)[-1]
            if name in names and member.isfile() and (content := archive.extractfile(member)):
                found[name] = content.read()
            elif re.fullmatch(r"(data_batch_\d|test_batch)", name):
                raise InputError("it is CIFAR-10's pickled version. Use cifar-10-binary.tar.gz.")
        # gzip checks its CRC only at the end of the stream.
        check_size(file.tell() + len(read_up_to(file, allowance(stored))), stored)
    if missing := [name for name in names if name not in found]:
        raise InputError(f"it lacks {missing[0]}. Unpack an archive that is not CIFAR-10's first.")
    return _cifar({name: found[name] for name in names})


def _batch_names(split: str | None) -> list[str]:
    if split is None or split not in _BATCHES:
        raise InputError("add :train or :test to the path of CIFAR-10, or unpack other archives.")
    return _BATCHES[split]


def _cifar(batches: dict[str, bytes]) -> Stored:
    for name, data in batches.items():
        if not data or len(data) % RECORD:
            raise InputError(
                f"{name} is truncated or not a CIFAR-10 batch: {len(data):,} bytes are not whole "
                f"records of {RECORD:,}."
            )
    records = np.frombuffer(b"".join(batches.values()), np.uint8).reshape(-1, RECORD)
    if records[:, 0].max() > 9:
        raise InputError(f"it has the label {records[:, 0].max()}, so it is not CIFAR-10.")
    x = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return Stored(np.ascontiguousarray(x), records[:, 0], classes=_CIFAR10_CLASSES, settled=True)
