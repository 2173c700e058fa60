"""A PyTorch module as a classifier: recorded as an ONNX graph, and else run as a black box."""

import contextlib
import copy
import math
from typing import Any

import numpy as np
import torch  # type: ignore[import-not-found,unused-ignore]

from .._base.blame import one_line
from .._base.errors import InputError, Unsupported
from .._formats.data.pixels import show
from .._formats.pytorch import as_numpy, record
from .adapted import Adapted, Choices, count_classes, deferred, pick
from .black_box import BlackBox
from .graphs import adapt_sized
from .layout import Layout, volume_forms
from .outputs import Reading


class _Picked(torch.nn.Module):
    def __init__(self, module: Any, output: str | None) -> None:
        super().__init__()
        self.module, self.output = module, output

    def forward(self, x: Any) -> Any:
        return pick(self.module(x), self.output)


def adapt_module(module: Any, choices: Choices) -> Adapted:
    """It is copied, so the user's own stays in its mode and on its device."""
    try:
        with torch.no_grad():
            ours = copy.deepcopy(module, _cloned_subclasses(module)).cpu()
    except Exception as error:  # The user's code may raise anything.
        raise InputError(
            f"it cannot be copied ({one_line(error)}). Export it with torch.onnx.export, and give "
            "the file."
        ) from error
    return deferred(lambda shape: adapt_shaped(ours, shape, choices))


def _cloned_subclasses(module: Any) -> dict[int, Any]:
    """Copies by `id` of its tensors of a library's own class, which `deepcopy` may refuse."""
    held = [*module.parameters(), *module.buffers()]
    held += [value for part in module.modules() for value in vars(part).values()]
    clones = {}
    for x in held:
        if isinstance(x, torch.Tensor) and type(x) not in (torch.Tensor, torch.nn.Parameter):
            clones[id(x)] = x.detach().clone()
            vars(clones[id(x)]).update(vars(x))
    return clones


def adapt_shaped(module: Any, shape: tuple[int, ...], choices: Choices) -> Adapted:
    """For inputs of this shape, and a module that is Brink's to change."""
    module = _Picked(module, choices.output).eval()
    layout, example, result = _find_input(module, shape, choices.layout)
    assert layout.own is not None
    if choices.layout is None and len(shape) == 3 and layout.own == (1, *shape[:2]):
        _check_channel_axis(module, example)
    order = f" in {layout.order.upper()} order" if len(shape) == 3 else ""
    rules = {"layout": f"{show(layout.own)}{order}, the first form that the module runs on"}

    def run(xs: np.ndarray) -> np.ndarray:
        batch = torch.tensor(xs if example.is_floating_point() else np.rint(xs)).to(example.dtype)
        with torch.no_grad():  # One at a time, as it was recorded.
            return np.stack([as_numpy(module(x[None])).reshape(-1) for x in batch])

    try:
        graph, picked = record(module, example), choices._replace(output=None)
        adapted = adapt_sized(graph, picked, (layout, rules["layout"]), run)
    except Unsupported as refusal:
        if not result.is_floating_point():
            raise InputError("it returns labels. Have it return a score for each class.") from None
        n_classes = count_classes(tuple(result.shape), choices.outputs)
        rules["runtime"] = f"PyTorch: {str(refusal).rstrip('.')}"
        box = BlackBox(run, result.numel(), Reading("values"))
        box.shape = tuple(result.shape[1:] if result.shape[:1] == (1,) else result.shape)
        roles = (("token", example.numel()),) if _embeds_its_input(module, example) else ()
        return Adapted(box, layout, choices.reading, n_classes, rules, roles=roles)
    rules["export"] = "recorded in eval mode, from the operators that the module runs"
    return adapted._replace(layout=layout, rules=rules | adapted.rules)


def _check_channel_axis(module: _Picked, example: Any) -> None:
    """Refuses a module that also runs on grey images with no channel axis, and then differs."""
    x = torch.rand(example.shape, generator=torch.Generator().manual_seed(0)).to(example.dtype)
    try:
        with torch.no_grad():
            ours, again, other = (as_numpy(module(each.clone())) for each in (x, x, x[:, 0]))
    except Exception:  # The user's code may raise anything.
        return
    is_steady = np.array_equal(ours, again) and ours.shape == other.shape
    if is_steady and not np.allclose(ours, other, 1e-2, 1e-2 * np.abs(ours).max()):
        raise InputError(
            f"it gives other outputs for images of {show(x.shape[1:])} than of "
            f"{show(x.shape[2:])}. Give --layout chw if it takes the first. Otherwise export it "
            "with torch.onnx.export, and give the file."
        )


def _embeds_its_input(module: _Picked, example: Any) -> bool:
    """Whether an input of 0s and 1s reaches an embedding as it is, and so holds tokens."""
    probe, seen = torch.arange(example.numel()) % 3 == 0, list[Any]()
    with contextlib.ExitStack() as hooks, contextlib.suppress(Exception), torch.no_grad():
        for part in module.modules():
            if isinstance(part, torch.nn.Embedding | torch.nn.EmbeddingBag):
                hooks.enter_context(part.register_forward_pre_hook(lambda _, x: seen.extend(x[:1])))
        module(probe.reshape(example.shape).to(example.dtype))
    return any(ids.flatten().tolist() == probe.tolist() for ids in seen)


def _find_input(
    module: _Picked, shape: tuple[int, ...], order: str | None
) -> tuple[Layout, Any, Any]:
    """The first form of an input of `shape` that the module runs on, an example and its result."""
    forms, order = volume_forms(shape), order or "chw"
    if len(shape) == 3:
        forms = [(shape[2], *shape[:2]) if order == "chw" else shape]
        if shape[2] == 1:
            forms.append(shape[:2])
    forms += [(math.prod(shape),)] if len(shape) > 1 else [(1, *shape), (*shape, 1)]
    floats = next((p.dtype for p in module.parameters() if p.is_floating_point()), torch.float32)
    errors = []
    for dtype in (floats, torch.int64):
        for form in forms:
            example = torch.zeros((1, *form), dtype=dtype)
            try:
                with torch.no_grad():
                    return Layout(form, order, shape), example, module(example)
            except InputError:
                raise
            except Exception as error:  # The user's code may raise anything.
                errors.append(error)
    raise InputError(
        f"it failed on a batch of {show((1, *forms[0]))} ({type(errors[0]).__name__}: "
        f"{one_line(errors[0])}). Check --shape and --layout. A module has to take one tensor; "
        "export one that takes several with torch.onnx.export, and give the file."
    ) from errors[0]
