"""CIFAR-10's binary batches, and MATLAB files such as SVHN's."""

import math
import re
import struct
import tarfile
import zlib
from pathlib import Path

import numpy as np

from .._blame import blame, one_line
from .._errors import InputError
from .arrays import choose_arrays
from .dataset import Options, Stored
from .limits import allowance, check_size, open_plain, read_up_to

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
    stored = path.stat().st_size
    with open_plain(path) as file:
        data = read_up_to(file, allowance(stored) + 1)
    check_size(len(data), stored)
    return _cifar({"it": bytes(data)})


def read_cifar_folder(path: Path, split: str | None) -> Stored:
    batches = {}
    for name in _batch_names(split):
        with blame(name):
            check_size(size := (path / name).stat().st_size, size)
            batches[name] = (path / name).read_bytes()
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


def read_mat(path: Path, part: str | None, options: Options) -> Stored:
    """MATLAB stacks images on the last axis, and SVHN calls the digit zero 10."""
    from scipy.io import loadmat, whosmat
    from scipy.io.matlab import MatReadError

    try:
        listed = {name: (shape, kind) for name, shape, kind in whosmat(path)}
        keys = [key for key in choose_arrays(listed, part, options) if key is not None]
        for key in keys:
            shape, kind = listed[key]
            if not re.fullmatch(r"u?int\d+|single|double|logical", kind):
                raise InputError(f"its variable {key} is a {kind} array, and not plain numbers.")
            check_size(math.prod(shape), path.stat().st_size)
        variables = loadmat(path, variable_names=keys)
        x, y = variables[keys[0]], variables[keys[1]] if len(keys) > 1 else None
    except NotImplementedError:
        raise InputError("it is a MATLAB 7.3 file. Save it with -v7, or as .npz.") from None
    except InputError:
        raise
    except (MatReadError, ValueError, TypeError, LookupError, struct.error, zlib.error) as error:
        raise InputError(f"it is damaged or truncated ({one_line(error)}).") from error

    rules = {"inputs": f"the variable {keys[0]}"}
    if x.ndim == 4 and x.shape[2] in (1, 3) and (y is None or y.size == x.shape[3]):
        x, rules["inputs"] = x.transpose(3, 0, 1, 2), f"the variable {keys[0]}, stacked last"
        if x.shape[1:] == (32, 32, 3) and y is not None and np.isin(y, range(1, 11)).all():
            y, rules["labels"] = y % 10, f"the variable {keys[1]}, with 10 read as 0, as in SVHN"
    elif x.ndim > 2:
        raise InputError(f"its variable {keys[0]} has shape {x.shape}, and not H×W×C×N or N×F.")
    return Stored(x, y, rules=rules)
