"""The rule that reads a model's input shape, and the way from an image or a volume to it."""

import math
from typing import Any, NamedTuple

from .._base.errors import InputError
from .._formats.data.pixels import show, square_shape

_CHANNELS = (1, 3)


class Layout(NamedTuple):
    """How a model wants its input.

    Attributes:
        own: The model's own input shape, or None if it does not say.
        order: "hwc" or "chw".
        shape: The HWC image, the volume or the features that it takes, or None if that is unknown.
        flat: It takes a row of values, so any input of the right size serves.
        is_bgr: It takes blue first, where the data has red.
    """

    own: tuple[int, ...] | None
    order: str
    shape: tuple[int, ...] | None
    flat: bool = False
    is_bgr: bool = False

    def accepts(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None or shape == self.shape:
            return True
        if self.flat:
            return math.prod(shape) == math.prod(self.shape)
        if len(self.own or ()) == 4:
            return self.own in volume_forms(shape) or shape == (math.prod(self.shape),)
        axes = tuple(size for size in self.own or () if size != 1)
        return len(axes) == 2 and shape in (axes, (math.prod(axes),))

    def arrange(self, x: Any, batch: int = 0) -> Any:
        """An input as the model takes it, after so many axes of a batch."""
        lead, shape = x.shape[:batch], x.shape[batch:]
        order = list(range(len(shape)))
        if self.order == "chw" and len(shape) == 3:
            order = [2, 0, 1]
        if len(shape) == len(self.own or ()) == 4 and self.own and shape != self.own:
            order = _moved(channel_axis(shape), channel_axis(self.own))
        own = [shape[axis] for axis in order] if self.own is None else self.own
        # A lone channel moves without a transposition.
        if (long := [axis for axis in order if shape[axis] != 1]) != sorted(long):
            x = x.transpose(*range(batch), *(batch + axis for axis in order))
        return x.reshape((*lead, *own))

    def in_its_colours(self, x: Any, shape: tuple[int, ...]) -> Any:
        """One input of `shape`, or a batch, with the channels in the model's order."""
        if not self.is_bgr:
            return x
        axis = channel_axis(shape)
        if len(shape) < 3 or shape[axis] != 3:
            raise InputError(
                f"--channels bgr needs colour images, and not inputs of {show(shape)}."
            )
        return x[..., ::-1, *[slice(None)] * (-1 - axis)]


def channel_axis(shape: tuple[int, ...]) -> int:
    """From the end. It is the last, but in a volume or a clip the only one of size 1 or 3."""
    places = [axis - 4 for axis, size in enumerate(shape) if size in _CHANNELS]
    return places[0] if len(shape) == 4 and len(places) == 1 else -1


def along_channels(values: Any, shape: tuple[int, ...]) -> Any:
    """A value for each channel, as an array that broadcasts to `shape`."""
    return values.reshape(-1, *[1] * (-1 - channel_axis(shape)))


def volume_forms(shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    """A volume as it is stored, and then with its channels first, second or last."""
    if len(shape) != 4 or sum(size in _CHANNELS for size in shape) != 1:
        return [shape]
    orders = (_moved(channel_axis(shape), place) for place in (-4, -3, -1))
    return list(dict.fromkeys([shape, *(tuple(shape[i] for i in order) for order in orders)]))


def _moved(axis: int, place: int) -> list[int]:
    order = [i for i in range(4) if i != axis + 4]
    order.insert(place + 4, axis + 4)
    return order


def find_layout(own: tuple[int, ...], given: str | None, producer: str) -> tuple[Layout, str]:
    """The layout of an ONNX model, and the rule that settled it."""
    size = math.prod(own)
    if size == max(own):
        order = given or ("chw" if "torch" in producer.lower() else "hwc")
        origin = "is" if order == "chw" else "is not"
        why = "as given" if given else f"since the file {origin} from PyTorch"
        layout = Layout(own, order, square_shape(size) or (size,), flat=True)
        in_order = f", in {order.upper()} order, {why}" if size % 3 == 0 else ""
        return layout, f"a row of {size} values{in_order}"
    if len(own) == 2 and 3 in own and (square := square_shape(size)):
        order = "chw" if own[0] == 3 else "hwc"
        return Layout(own, order, square), f"{order.upper()}, by the place of the 3 in {show(own)}"
    if len(own) == 2:
        return Layout(own, "hwc", (*own, 1)), f"a grey image of {show(own)}"
    if len(own) == 4:
        return Layout(own, "hwc", own), f"a volume or a clip of {show(own)}"
    if len(own) != 3:
        raise InputError(f"its input of {show(own)} is no image, volume or row of values.")

    shapes = {"hwc": own, "chw": (own[1], own[2], own[0])}
    fits = [order for order, shape in shapes.items() if shape[2] in _CHANNELS]
    if given is None and len(fits) != 1:
        raise InputError(
            f"its input of {show(own)} does not show which axis holds the channels. "
            "Give --layout hwc or chw."
        )
    order = given or fits[0]
    why = "as given" if given else f"by the place of the channel axis in {show(own)}"
    return Layout(own, order, shapes[order]), f"{order.upper()}, {why}"


def fitting_layout(
    sizes: tuple[int | None, ...], shape: tuple[int, ...], order: str | None
) -> Layout:
    """The one way in which inputs of `shape` fill the `sizes` that a file has left open."""
    ways = {"hwc": shape}
    if len(shape) == 3:
        ways = {"hwc": shape, "chw": (shape[2], *shape[:2])}
        ways = {"hwc": shape[:2]} if (len(sizes), shape[2]) == (2, 1) else ways
    fits = [
        Layout(own, way, shape)
        for way, form in ways.items()
        for own in volume_forms(form)
        if (len(ways) == 1 or order in (None, way)) and len(own) == len(sizes)
        if all(size in (None, n) for size, n in zip(sizes, own, strict=True))
    ]
    told = "×".join(str(size or "any") for size in sizes)
    if not fits:
        raise InputError(f"it takes inputs of {told}, and these are {show(shape)}.")
    if len(fits) > 1 and not (len(shape) == 4 and fits[0].own == shape):
        raise InputError(
            f"its input of {told} does not show which axis holds the channels. "
            "Give --layout hwc or chw."
        )
    return fits[0]
