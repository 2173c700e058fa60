"""Image files: one, a folder of them, or a folder for each class."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from ..._base.blame import blame
from ..._base.errors import InputError
from ..._base.limits import MAX_BYTES
from .dataset import Options, OwnSize, Stored
from .image_file import MAX_PIXELS, SUFFIXES, read_image

_UNREAD_IMAGES = {".heic", ".heif", ".avif", ".jxl", ".jp2", ".tga", ".svg", ".dcm"}
_SPLIT = re.compile(
    r"(\w+[-_ ])?(train(ing)?|test(ing)?|val(id(ation)?)?|dev|eval)([-_ ]?set|[-_ ]\w+)?"
)


def read_images(path: Path, options: Options) -> Stored:
    root = path if path.is_dir() else path.parent
    files, strays = _list(path) if path.is_dir() else ([path], [])
    if not files:
        inside = (
            f" It holds {strays[0].name}; to read such a file, give its path." if strays else ""
        )
        raise InputError(f"the folder holds no images.{inside}")
    rules = {}
    if strays:
        rules["skipped"] = f"{len(strays)} that are not images, such as {_name(strays[0], root)}"
    classes = None if options.labels == "none" else _classes(files, root)
    if classes is not None:
        rules["labels"] = "the names of the folders"

    size = options.shape[:2] if options.shape and len(options.shape) > 1 else None
    crop = (size or options.fit) if options.resize or not size else None
    images: list[np.ndarray] = []
    resized, rounding, own, scaled = 0, 0.0, options.own_size, 0.0
    for file in files:
        with blame(_name(file, root), ValueError, SyntaxError, EOFError, TypeError):
            image, moved = read_image(file)
            rounding = max(rounding, moved)
            if own is not None:
                image, moved = own.prepare(image)
                image, scaled = image.squeeze(2) if own.channels == 1 else image, max(scaled, moved)
            elif crop is not None and (options.resize or image.shape[:2] != crop):
                if not (options.resize or options.may_crop):
                    raise InputError(
                        f"it is {_size(image)} pixels, but the model takes {crop[0]}×{crop[1]}. "
                        "Give --resize N to scale the shorter side and crop the centre, or "
                        f"--shape {crop[0]},{crop[1]} to stretch the images."
                    )
                resized += 1
                image = _cropped(image, options.resize or _usual_side(crop), crop)
        if size is not None and image.shape[:2] != size:
            resized += 1
            image = np.asarray(
                Image.fromarray(image).resize((size[1], size[0]), Image.Resampling.BILINEAR)
            )
        if not images and image.size * len(files) > MAX_BYTES:
            raise InputError(
                f"its {len(files):,} images would take more than the limit of {MAX_BYTES:,} bytes. "
                "Resize them with --shape H,W."
            )
        if images and image.shape[:2] != images[0].shape[:2]:
            raise InputError(
                f"{_name(file, root)} is {_size(image)} pixels, but {_name(files[0], root)} is "
                f"{_size(images[0])}. Give --shape H,W to resize them all, and --resize N to crop."
            )
        images.append(image)
    if own is not None:
        rules["shape"] = own.rule
    elif resized and crop is not None:
        how = f"to a shorter side of {options.resize or _usual_side(crop)}"
        rules["shape"] = f"{resized} scaled {how}, bilinearly, and cropped to {_size(images[0])}"
    elif resized:
        rules["shape"] = f"{resized} resized to {_size(images[0])}, bilinearly, as given"

    if rounding > 0:
        rules["rounding"] = f"16 bits rounded to 8, by up to {255 * rounding:.2f} of a level"

    wanted = options.shape[2] if options.shape and len(options.shape) == 3 else None
    x, rules["channels"] = _stack(images, own.channels if own else wanted)
    if own is not None:
        del rules["channels"]
    names = tuple(_name(file, root) for file in files)
    y = None if classes is None else np.array(classes, object)
    # A class without images still takes its place in the order.
    known = None
    if classes is not None and not all(name.isdecimal() for name in classes):
        known = tuple(sorted(entry.name.strip() for entry in _visible(root) if entry.is_dir()))
        known = known if set(known) != set(classes) else None
    return Stored(x, y, names, known, rules, settled=True, rounding=rounding + scaled)


def in_own_size(stored: Stored, own: OwnSize | None) -> Stored:
    """Images from an array, as the model's processor gives them. Those of its size are final."""
    if own is None or stored.x.ndim != 4 or stored.x.shape[1:3] == own:
        return stored
    if stored.x.dtype != np.uint8 or stored.x.shape[3] not in (1, 3):
        raise InputError(f"its images are not 8-bit, which the processor of {own.source} needs.")
    if len(stored.x) * math.prod(own) * own.channels > MAX_BYTES:
        raise InputError(
            f"its {len(stored.x):,} images would take more than the limit of {MAX_BYTES:,} bytes "
            "at the model's size. Give fewer."
        )
    images, moved = zip(*map(own.prepare, stored.x), strict=True)
    rounding = float(np.max(stored.rounding)) + max(moved)
    rules = stored.rules | {"resized": own.rule}
    return replace(stored, x=np.stack(images), rules=rules, rounding=rounding)


def _usual_side(crop: tuple[int, ...]) -> int:
    """Models of photos see 224 of 256 pixels, and those of thumbnails all."""
    return round(max(crop) * 256 / 224) if max(crop) >= 128 else max(crop)


def _cropped(image: np.ndarray, side: int, crop: tuple[int, ...]) -> np.ndarray:
    """As torchvision's `Resize(side)` and `CenterCrop(crop)` give it."""
    height, width = (int(side * size / min(image.shape[:2])) for size in image.shape[:2])
    if height < crop[0] or width < crop[1] or height * width > MAX_PIXELS:
        raise InputError(f"at {height}×{width} pixels it cannot be cropped to {crop[0]}×{crop[1]}.")
    top, left = round((height - crop[0]) / 2), round((width - crop[1]) / 2)
    scaled = Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(scaled.crop((left, top, left + crop[1], top + crop[0])))


def _name(file: Path, root: Path) -> str:
    return file.relative_to(root).as_posix().encode(errors="replace").decode()


def _size(image: np.ndarray) -> str:
    return f"{image.shape[0]}×{image.shape[1]}"


def _visible(folder: Path) -> list[Path]:
    """The entries in natural order, so that 2.png precedes 10.png."""

    def order(entry: Path) -> tuple[list[str], str]:
        parts = re.split(r"([0-9]+)", entry.name)
        return [part.zfill(20) if i % 2 else part for i, part in enumerate(parts)], entry.name

    hidden = (".", "__MACOSX", "__pycache__", "@eaDir")
    return sorted((e for e in folder.iterdir() if not e.name.startswith(hidden)), key=order)


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The files at any depth. A link to a folder is followed, unless it leads in a circle."""
    above = (*above, folder.resolve())
    for entry in _visible(folder):
        if not entry.is_dir():
            yield entry
        elif entry.resolve() not in above:
            yield from _walk(entry, above)


def _list(root: Path) -> tuple[list[Path], list[Path]]:
    """The images, and the other files."""
    entries = list(_walk(root))
    for entry in entries:
        if entry.suffix.lower() in _UNREAD_IMAGES:
            raise InputError(f"{_name(entry, root)} is in a format that we do not read. Use PNG.")
    images = [entry for entry in entries if entry.suffix.lower() in SUFFIXES]
    return images, sorted(set(entries) - set(images))


def _classes(files: list[Path], root: Path) -> list[str] | None:
    loose = [file for file in files if file.parent == root]
    if len(loose) == len(files):
        return None
    if loose:
        raise InputError(
            f"{loose[0].name} lies beside the class folders, so it has no label. Move it, or give "
            "--labels none."
        )
    classes = [file.relative_to(root).parts[0] for file in files]
    if all(_SPLIT.fullmatch(name.lower()) for name in classes):
        raise InputError(
            f"its folders are splits, not classes. Give one, such as {root / classes[0]}."
        )
    if len(set(classes)) == 1 and all(file.parent.parent != root for file in files):
        raise InputError(
            f"all its images lie two folders down or more, in {classes[0]}. Give the folder that "
            f"holds one folder for each class, such as {root / classes[0]}."
        )
    return classes


def _stack(images: list[np.ndarray], channels: int | None) -> tuple[np.ndarray, str]:
    if channels not in (None, 1, 3):
        raise InputError(f"image files have 1 or 3 channels, and --shape asks for {channels}.")
    colour = any(image.ndim == 3 and (image != image[..., :1]).any() for image in images)
    if channels == 3 or (channels is None and colour):
        x = np.stack([np.dstack([image] * 3) if image.ndim == 2 else image for image in images])
        return x, "colour, " + ("as given" if channels else "since some pixels are not grey")
    x = np.stack([np.asarray(Image.fromarray(image).convert("L")) for image in images])
    if colour:
        return x[..., None], "grey, as given: 0.299 R + 0.587 G + 0.114 B"
    return x[..., None], "grey, since every pixel is"
