"""Names the files that people give in place of a model or data, and that Brink does not read."""

from .._base.errors import InputError

_UNPACK = "Unpack it first; of the compressors, Brink reads only gzip."
_EITHER = {
    b"version https://git-lfs": "it is a Git LFS pointer, and not the file. Run git lfs pull.",
    b"<!doctype html": "it is a web page, as a failed download leaves.",
    b"<html": "it is a web page, as a failed download leaves.",
    b"BZh91AY": f"it is compressed with bzip2. {_UNPACK}",
    b"\xfd7zXZ\0": f"it is compressed with xz. {_UNPACK}",
    b"\x28\xb5\x2f\xfd": f"it is compressed with Zstandard. {_UNPACK}",
    b"7z\xbc\xaf": f"it is a 7-Zip archive. {_UNPACK}",
    b"Rar!\x1a": f"it is a RAR archive. {_UNPACK}",
}
_HDF5 = b"\x89HDF\r\n"
_MODELS = _EITHER | {_HDF5: "it is an HDF5 file, as Keras saves. Export the model to ONNX."}
_PICKLE = (
    "it is a pickle, which could run code. Save its arrays as .npz; of CIFAR-10, get the binary "
    "version."
)
_EXPORTERS = {"sklearn": "skl2onnx", "xgboost": "onnxmltools", "lightgbm": "onnxmltools"}
_DATA = _EITHER | {
    _HDF5: "it is an HDF5 file. Save its arrays as .npz.",
    b"\xd0\xcf\x11\xe0": "it is an old or encrypted spreadsheet. Save it as .xlsx or CSV.",
    **{bytes([0x80, protocol]): _PICKLE for protocol in range(2, 6)},
}


def refuse_foreign_model(head: bytes) -> None:
    """`head` is the start of the file."""
    if head[4:8] == b"TFL3":
        raise InputError("it is a TensorFlow Lite model. Convert it to ONNX.")
    _refuse(head, _MODELS)


def refuse_pickled_estimator(head: bytes) -> None:
    """`head` is the start of a pickle, which names the class of what it holds."""
    for library, exporter in _EXPORTERS.items():
        if f"{library}.".encode() in head[:40]:
            raise InputError(
                f"it is a pickled {library.replace('sklearn', 'scikit-learn')} model, which could "
                f"run code. Export it to ONNX with {exporter}."
            )


def refuse_foreign_data(head: bytes) -> None:
    """`head` is the start of the file."""
    _refuse(head, _DATA)


def _refuse(head: bytes, causes: dict[bytes, str]) -> None:
    for mark, cause in causes.items():
        if head.startswith(mark) or (mark[:1] == b"<" and head.lstrip().lower().startswith(mark)):
            raise InputError(cause)
